//! The interface that each back end implements: memory and kernels, in one ordered queue.

use std::ops::Range;
use std::time::Duration;

use half::f16;

use super::buffer::{Access, Buffer, Bytes, Scalar};
use super::resize::{Picture, ResizeParams};
use crate::Result;

/// A closure that enqueues operations on a device, for [`Device::replay`].
pub type Work<'a> = &'a mut dyn FnMut(&mut dyn Device) -> Result<()>;

/// The shape of a KV cache, which is f16 `[slots, heads, capacity, size]`.
#[derive(Clone, Copy, Debug)]
pub struct KvCacheShape {
    /// Twice the number of layers: each has one slot for its keys and one for its values.
    pub slots: usize,
    /// The number of key-value heads.
    pub heads: usize,
    /// The maximum number of tokens.
    pub capacity: usize,
    /// The head dimension.
    pub head_dim: usize,
}

impl KvCacheShape {
    /// The number of elements that one token occupies.
    pub fn per_token(self) -> usize {
        self.slots * self.heads * self.head_dim
    }
}

/// A batch of embeddings, with the coefficients that turn their dot products into logits.
#[derive(Clone, Copy)]
pub struct Embeddings<'a> {
    /// The number of embeddings.
    pub count: usize,
    /// The embeddings, `[count, width]`.
    pub vectors: &'a Buffer<f16>,
    /// The coefficients. For boxes they are `[count, 2]`, a shift and a scale. For names they are `[count]`, an offset.
    pub terms: &'a Buffer<f32>,
}

/// Memory and kernels, in one ordered queue. Work may run asynchronously, and reading its output waits for it.
pub trait Device: Send {
    /// Whether this device's buffers are in GPU memory.
    fn is_gpu(&self) -> bool;
    /// Allocates zeroed memory.
    fn alloc_bytes(&self, len: usize, access: Access) -> Result<Bytes>;
    /// Copies `from` into `to`, starting at byte `offset`.
    fn write_bytes(&self, from: &[u8], to: &mut Bytes, offset: usize) -> Result<()>;
    /// Fills `to` from the start of `from`.
    fn read_bytes(&self, from: &Bytes, to: &mut [u8]) -> Result<()>;
    /// Copies a range of bytes on the device.
    fn copy_bytes(&self, from: &Bytes, range: Range<usize>, to: &mut Bytes, offset: usize) -> Result<()>;
    /// Synchronises: waits for all the work that has been enqueued.
    fn finish(&self) -> Result<()>;

    /// Enqueues `work`, as one CUDA graph if the same launches on the same memory have been enqueued before.
    ///
    /// `work` may be called twice. It may launch kernels and networks and copy on the device, but it must not transfer
    /// data to or from the host.
    fn replay(&mut self, work: Work<'_>) -> Result<()>;
    /// Records the time at which the queue reaches this point, without waiting. `slot` must be below
    /// [`TIMESTAMPS`](super::TIMESTAMPS).
    fn timestamp(&mut self, slot: usize) -> Result<()>;
    /// The time between two timestamps that the queue has passed.
    fn elapsed(&self, from: usize, to: usize) -> Result<Duration>;

    /// Converts, resizes and normalises a picture to `[3, size, size]`.
    fn resize(
        &mut self,
        params: &ResizeParams,
        picture: &Picture,
        taps: &Buffer<f32>,
        out: &mut Buffer<f32>,
    ) -> Result<()>;
    /// Estimates optical flow between two `[grid, grid, CHANNELS]` token grids, for each cell of 2×2 tokens.
    ///
    /// `out` is `[EVIDENCE, grid / 2, grid / 2]`. Its planes are the flow in tokens (x, y), the flow's information
    /// matrix (xx, xy, yy), and four mean squared deltas: after warping by the flow, with no displacement, at the best
    /// match, and averaged over all displacements.
    fn token_deltas(
        &mut self,
        grid: usize,
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()>;
    /// For two `[tokens, width]` tensors, computes each token's squared delta divided by the sum of its two squared
    /// norms.
    fn token_change(
        &mut self,
        shape: [usize; 2],
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()>;
    /// For two `[tokens, width]` tensors, computes the mean of `after - before` over the tokens. This is DeltaDirect's
    /// δ.
    fn mean_delta(
        &mut self,
        shape: [usize; 2],
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()>;

    /// Appends `new`, which is `[tokens, slots, heads, size]`, to the KV cache at the position that `start` holds.
    /// Tokens beyond the capacity are dropped, and values that are not finite are stored as 0.
    fn append_kv(
        &mut self,
        shape: KvCacheShape,
        tokens: usize,
        new: &Buffer<f16>,
        start: &Buffer<i32>,
        cache: &mut Buffer<f16>,
    ) -> Result<()>;
    /// Greedy decoding: an argmax over `count` log-probabilities, in which the lowest token wins a tie.
    ///
    /// `out` receives the token and its log-probability. A token whose byte in `banned` is not zero is skipped, and if
    /// none is left the token is -1.
    fn pick_token(
        &mut self,
        count: usize,
        log_probs: &Buffer<f32>,
        banned: &Buffer<u8>,
        out: &mut Buffer<f32>,
    ) -> Result<()>;
    /// Gathers the log-probabilities at `count` indices, such as those of names' tokens. An index that is out of range
    /// gives `f32::MIN`.
    fn score_tokens(
        &mut self,
        count: usize,
        log_probs: &Buffer<f32>,
        indices: &Buffer<i32>,
        out: &mut Buffer<f32>,
    ) -> Result<()>;
    /// For each box, computes the maximum over the names of the logit `(box · name + shift) * scale + offset`.
    fn score_boxes(
        &mut self,
        width: usize,
        boxes: Embeddings<'_>,
        names: Embeddings<'_>,
        out: &mut Buffer<f32>,
    ) -> Result<()>;
}

/// Typed allocation and copying, for any [`Device`].
pub trait Transfer: Device {
    /// Allocates `count` zeros, for kernels and networks.
    fn alloc<T: Scalar>(&self, count: usize) -> Result<Buffer<T>> {
        self.alloc_bytes(count * size_of::<T>(), Access::Device).map(Buffer::new)
    }

    /// Allocates `count` zeros that the host also reads or writes in every run. See [`Access::Shared`].
    fn alloc_shared<T: Scalar>(&self, count: usize) -> Result<Buffer<T>> {
        self.alloc_bytes(count * size_of::<T>(), Access::Shared).map(Buffer::new)
    }

    /// Copies `values` to the start of the buffer.
    fn write<T: Scalar>(&self, values: &[T], to: &mut Buffer<T>) -> Result<()> {
        self.write_at(values, to, 0)
    }

    /// Copies `values` into the buffer, starting at element `offset`.
    fn write_at<T: Scalar>(&self, values: &[T], to: &mut Buffer<T>, offset: usize) -> Result<()> {
        self.write_bytes(bytemuck::cast_slice(values), &mut to.bytes, offset * size_of::<T>())
    }

    /// Fills `values` from the start of the buffer.
    fn read<T: Scalar>(&self, from: &Buffer<T>, values: &mut [T]) -> Result<()> {
        self.read_bytes(&from.bytes, bytemuck::cast_slice_mut(values))
    }

    /// Copies a range of values between buffers.
    fn copy<T: Scalar>(&self, from: &Buffer<T>, range: Range<usize>, to: &mut Buffer<T>, offset: usize) -> Result<()> {
        let size = size_of::<T>();
        self.copy_bytes(&from.bytes, range.start * size..range.end * size, &mut to.bytes, offset * size)
    }

    /// Allocates a buffer and copies `values` into it.
    fn upload<T: Scalar>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(values.len())?;
        self.write(values, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies the buffer's first `count` values to the host.
    fn download<T: Scalar>(&self, from: &Buffer<T>, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read(from, &mut values)?;
        Ok(values)
    }
}

impl<D: Device + ?Sized> Transfer for D {}
