//! The CPU's implementation of [`Device`] and [`ComputeStream`].

use std::ops::Range;
use std::time::{Duration, Instant};

use half::f16;

use super::change::{MeanDelta, TokenChange, Tokens};
use super::dispatch::dispatch;
use super::scratch::Scratch;
use super::{decode, deltas, onnxruntime, resize, simd};
use crate::Result;
use crate::compute::graph::{Graph, Precision};
use crate::compute::reference::HostEmbeddings;
use crate::compute::{
    Access, Buffer, Bytes, CHANNELS, ComputeStream, Device, EVIDENCE, Embeddings, GraphFactory, KvCacheShape, Network,
    Picture, Priority, ResizeParams, TIMESTAMPS, Work,
};

/// Builds a graph and opens an ONNX Runtime session for it. The motion lane gets one thread, because waking a second
/// costs as much as it would save.
pub(in crate::compute) fn open_session(
    factory: GraphFactory<'_>,
    precision: Precision,
    priority: Priority,
) -> Result<(Graph, onnxruntime::Session)> {
    let threads = match priority {
        Priority::Motion => 1,
        Priority::Query => std::thread::available_parallelism().map_or(1, usize::from),
    };
    onnxruntime::load()?;
    let mut graph = factory(precision)?;
    graph.cast_quantise_inputs_to_f32();
    let session = onnxruntime::Session::open(&graph.cached()?, threads)?;
    Ok((graph, session))
}

/// A compute stream that runs each operation synchronously, on the calling thread and ONNX Runtime's thread pool.
pub struct CpuStream {
    priority: Priority,
    precision: Precision,
    scratch: Scratch,
    timestamps: [Option<Instant>; TIMESTAMPS],
}

impl CpuStream {
    /// Creates a stream that builds graphs at `precision`.
    pub fn new(priority: Priority, precision: Precision) -> Self {
        Self { priority, precision, scratch: Scratch::default(), timestamps: [None; TIMESTAMPS] }
    }
}

impl ComputeStream for CpuStream {
    fn load(&self, factory: GraphFactory<'_>) -> Result<Network> {
        let (graph, session) = open_session(factory, self.precision, self.priority)?;
        Ok(Network::new(&graph, Box::new(session), false))
    }
}

fn tokens<'a>(
    [count, width]: [usize; 2],
    before: &'a Buffer<f16>,
    after: &'a Buffer<f16>,
    out: &'a mut [f32],
) -> Result<Tokens<'a>> {
    Ok(Tokens { width, before: before.host(count * width)?, after: after.host(count * width)?, out })
}

impl Device for CpuStream {
    fn is_gpu(&self) -> bool {
        false
    }

    fn alloc_bytes(&self, len: usize, _: Access) -> Result<Bytes> {
        Ok(Bytes::on_host(len))
    }

    fn write_bytes(&self, from: &[u8], to: &mut Bytes, offset: usize) -> Result<()> {
        to.host_mut(offset + from.len())?[offset..].copy_from_slice(from);
        Ok(())
    }

    fn read_bytes(&self, from: &Bytes, to: &mut [u8]) -> Result<()> {
        to.copy_from_slice(from.host(to.len())?);
        Ok(())
    }

    fn copy_bytes(&self, from: &Bytes, range: Range<usize>, to: &mut Bytes, offset: usize) -> Result<()> {
        self.write_bytes(&from.host(range.end)?[range], to, offset)
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn replay(&mut self, work: Work<'_>) -> Result<()> {
        work(self)
    }

    fn timestamp(&mut self, slot: usize) -> Result<()> {
        self.timestamps[slot] = Some(Instant::now());
        Ok(())
    }

    fn elapsed(&self, from: usize, to: usize) -> Result<Duration> {
        Ok(self.timestamps[from].zip(self.timestamps[to]).map_or(Duration::ZERO, |(from, to)| to - from))
    }

    fn resize(
        &mut self,
        params: &ResizeParams,
        picture: &Picture,
        taps: &Buffer<f32>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        dispatch(resize::Resize {
            params,
            picture: picture.frame.bytes(),
            table: taps.host(params.table_len as usize)?,
            out: out.host_mut(params.out_len())?,
            scratch: &mut self.scratch,
        });
        Ok(())
    }

    fn token_deltas(
        &mut self,
        grid: usize,
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        dispatch(deltas::TokenDeltas {
            grid,
            before: before.host(grid * grid * CHANNELS)?,
            after: after.host(grid * grid * CHANNELS)?,
            out: out.host_mut(EVIDENCE * (grid / 2).pow(2))?,
            scratch: &mut self.scratch,
        });
        Ok(())
    }

    fn token_change(
        &mut self,
        shape: [usize; 2],
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        simd::dispatch(TokenChange(tokens(shape, before, after, out.host_mut(shape[0])?)?));
        Ok(())
    }

    fn mean_delta(
        &mut self,
        shape: [usize; 2],
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        simd::dispatch(MeanDelta(tokens(shape, before, after, out.host_mut(shape[1])?)?));
        Ok(())
    }

    fn append_kv(
        &mut self,
        shape: KvCacheShape,
        tokens: usize,
        new: &Buffer<f16>,
        start: &Buffer<i32>,
        cache: &mut Buffer<f16>,
    ) -> Result<()> {
        let cache = cache.host_mut(shape.capacity * shape.per_token())?;
        decode::append_kv(shape, new.host(tokens * shape.per_token())?, start.host(1)?[0], cache);
        Ok(())
    }

    fn pick_token(
        &mut self,
        count: usize,
        log_probs: &Buffer<f32>,
        banned: &Buffer<u8>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        out.host_mut(2)?.copy_from_slice(&decode::pick_token(log_probs.host(count)?, banned.host(count)?));
        Ok(())
    }

    fn score_tokens(
        &mut self,
        count: usize,
        log_probs: &Buffer<f32>,
        indices: &Buffer<i32>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        decode::score_tokens(log_probs.host(log_probs.count())?, indices.host(count)?, out.host_mut(count)?);
        Ok(())
    }

    fn score_boxes(
        &mut self,
        width: usize,
        boxes: Embeddings<'_>,
        names: Embeddings<'_>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        let box_count = boxes.count;
        let boxes =
            HostEmbeddings { vectors: boxes.vectors.host(box_count * width)?, terms: boxes.terms.host(2 * box_count)? };
        let names =
            HostEmbeddings { vectors: names.vectors.host(names.count * width)?, terms: names.terms.host(names.count)? };
        decode::score_boxes(width, boxes, names, out.host_mut(box_count)?);
        Ok(())
    }
}
