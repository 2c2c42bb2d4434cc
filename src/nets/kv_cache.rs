//! The KV cache of a decoder. It is f16, is appended to in place, and stays on the device.

use half::f16;

use crate::Result;
use crate::compute::graph::{Dim, Dim::Fixed, Element, Graph, Heads, PastKv, Value};
use crate::compute::{Buffer, Device, Input, KvCacheShape, Transfer};

/// The shape of a KV cache for `layers` attention layers. With grouped-query attention it holds only the key and value
/// heads.
pub fn shape(layers: usize, heads: Heads, capacity: usize) -> KvCacheShape {
    KvCacheShape { slots: 2 * layers, heads: heads.kv_heads, capacity, head_dim: heads.head_dim }
}

/// Declares the graph inputs that [`KvCache::inputs`] binds, and returns them layer by layer.
///
/// Each layer's keys and values are separate inputs, so that an engine slices nothing. Their shapes are fixed, so that
/// one CUDA graph serves every decode step.
pub fn declare_inputs(graph: &mut Graph, shape: KvCacheShape) -> Vec<PastKv> {
    let capacity = shape.capacity;
    let len = graph.input(Element::I32, &[Fixed(1)], move |_, _| (capacity / 8) as f32);
    let mut slot =
        || graph.input(Element::F16, &[1, shape.heads, capacity, shape.head_dim].map(Fixed), |_, noise| 0.5 * noise);
    (0..shape.slots / 2).map(|_| PastKv { keys: slot(), values: slot(), len, capacity }).collect()
}

/// Declares the graph output that [`KvCache::append`] takes: every layer's new keys and values, concatenated.
pub fn declare_output(graph: &mut Graph, shape: KvCacheShape, tokens: Dim, slots: &[Value]) {
    let joined = graph.concat(slots, 1);
    graph.output(joined, Element::F16, &[tokens, Fixed(shape.per_token())]);
}

/// The attention keys and values of the tokens that a decoder has processed.
pub struct KvCache {
    shape: KvCacheShape,
    buffer: Buffer<f16>,
    len: usize,
    /// The device's copy of `len`.
    device_len: Buffer<i32>,
}

impl KvCache {
    /// Allocates an empty cache.
    pub fn new(device: &dyn Device, shape: KvCacheShape) -> Result<Self> {
        Ok(Self {
            shape,
            buffer: device.alloc(shape.capacity * shape.per_token())?,
            len: 0,
            device_len: device.alloc_shared(1)?,
        })
    }

    /// How many tokens it holds.
    pub fn tokens(&self) -> usize {
        self.len
    }

    /// Sets the length: lower, to truncate the cache, or higher, once [`Self::append`] has been queued for the new
    /// tokens. The device sees it after [`Self::upload_len`].
    pub fn set_tokens(&mut self, tokens: usize) {
        self.len = tokens.min(self.shape.capacity);
    }

    /// Copies the length to the device. Call it before a run.
    pub fn upload_len(&mut self, device: &dyn Device) -> Result<()> {
        device.write(&[self.len as i32], &mut self.device_len)
    }

    /// The graph inputs: the length, and then each layer's keys and values.
    pub fn inputs(&self) -> impl Iterator<Item = Input<'_>> {
        let slot = self.buffer.count() / self.shape.slots;
        let slots = (0..self.shape.slots).map(move |index| self.buffer.part(index * slot..(index + 1) * slot));
        std::iter::once(self.device_len.input()).chain(slots)
    }

    /// Queues a write of the `new` keys and values of this many `tokens`, at the length that was last uploaded.
    pub fn append(&mut self, device: &mut dyn Device, tokens: usize, new: &Buffer<f16>) -> Result<()> {
        device.append_kv(self.shape, tokens, new, &self.device_len, &mut self.buffer)
    }
}
