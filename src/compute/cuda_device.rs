//! The [`Device`] implementation for a GPU, which launches the kernels in `kernels/`.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::bytes_of as arg;
use cudarc::driver::{CudaFunction, result};
use half::f16;

use super::buffer::{Access, Buffer, Bytes};
use super::constants::{BLOCK_WARPS, CHANNELS, EVIDENCE, SPAN, WARP_SIZE};
use super::cuda::{Allocation, Gpu, GraphCache, Kernels, Stream};
use super::device::{Device, Embeddings, KvCacheShape, Transfer, Work};
use super::priority::Priority;
use super::resize::{Picture, ResizeParams};
use crate::{Error, Result};

/// The thread block of the kernels in change.cu, decode.cu and boxes.cu.
const BLOCK: [usize; 2] = [WARP_SIZE, BLOCK_WARPS];
const RESIZE_THREADS: usize = 128;

/// Runs the kernels on one CUDA stream. With TensorRT's `Loader` it also loads networks, which makes it a
/// [`ComputeStream`](super::ComputeStream).
pub struct CudaDevice<Loader = ()> {
    pub(super) loader: Loader,
    pub(super) stream: Arc<Stream>,
    kernels: Kernels,
    graphs: GraphCache,
    /// The cost volume that `match_tokens` passes to `token_deltas`.
    costs: Buffer<f32>,
}

impl<Loader> CudaDevice<Loader> {
    /// Creates a CUDA stream on `gpu`.
    pub fn new(gpu: Arc<Gpu>, priority: Priority, loader: Loader) -> Result<Self> {
        Ok(Self {
            loader,
            kernels: gpu.kernels()?,
            graphs: GraphCache::preallocated(),
            costs: Buffer::new(Bytes::on_host(0)),
            stream: Arc::new(Stream::new(gpu, priority)?),
        })
    }

    /// Launches one of the two kernels in change.cu, which take the same parameters.
    fn launch_comparison(
        &self,
        function: &CudaFunction,
        blocks: usize,
        [tokens, width]: [usize; 2],
        [before, after]: [&Buffer<f16>; 2],
        out: u64,
    ) -> Result<()> {
        let before = before.gpu(tokens * width)?;
        let after = after.gpu(tokens * width)?;
        let tokens = tokens as i32;
        let width = width as i32;
        let args = [arg(&tokens), arg(&width), arg(&before), arg(&after), arg(&out)];
        // SAFETY: the types are the kernels', and each buffer's size has been checked.
        unsafe { self.stream.launch(function, [blocks, 1], BLOCK, &args) }
    }
}

impl<Loader: Send> Device for CudaDevice<Loader> {
    fn is_gpu(&self) -> bool {
        true
    }

    fn alloc_bytes(&self, len: usize, access: Access) -> Result<Bytes> {
        let allocation = match access {
            Access::Device => Allocation::on_device(&self.stream, len)?,
            Access::Shared => Allocation::mapped(&self.stream, len)?,
        };
        Ok(Bytes::on_gpu(allocation, len))
    }

    fn write_bytes(&self, from: &[u8], to: &mut Bytes, offset: usize) -> Result<()> {
        let to = to.gpu(offset + from.len())?;
        // SAFETY: the size is checked. `from` is pageable, so the driver has staged it by the time that the call
        // returns.
        unsafe {
            match to.host_pointer()? {
                Some(host) => host.add(offset).copy_from_nonoverlapping(from.as_ptr(), from.len()),
                None => result::memcpy_htod_async(to.address() + offset as u64, from, self.stream.bind()?)?,
            }
        }
        Ok(())
    }

    fn read_bytes(&self, from: &Bytes, to: &mut [u8]) -> Result<()> {
        let from = from.gpu(to.len())?;
        if let Some(host) = from.host_pointer()? {
            // SAFETY: the size is checked, and no queued work uses it.
            to.copy_from_slice(unsafe { std::slice::from_raw_parts(host, to.len()) });
            return Ok(());
        }
        // A copy to pageable memory spins until the stream is idle, so first wait on the stream's event, which can
        // block.
        self.finish()?;
        // SAFETY: the size is checked, and `to` is borrowed until the copy has finished.
        unsafe { result::memcpy_dtoh_async(to, from.address(), self.stream.bind()?) }?;
        self.finish()
    }

    fn copy_bytes(&self, from: &Bytes, range: Range<usize>, to: &mut Bytes, offset: usize) -> Result<()> {
        let from = from.gpu(range.end)?.mark_in_use() + range.start as u64;
        let to = to.gpu(offset + range.len())?.mark_in_use() + offset as u64;
        let Some(handle) = self.stream.begin_operation((from, to, range.len()))? else { return Ok(()) };
        // SAFETY: both sizes are checked, and the borrows show that the buffers differ.
        Ok(unsafe { result::memcpy_dtod_async(to, from, range.len(), handle) }?)
    }

    fn finish(&self) -> Result<()> {
        self.stream.synchronise()
    }

    fn replay(&mut self, work: Work<'_>) -> Result<()> {
        // The cache is moved out for the call, because `work` borrows the whole device.
        let mut graphs = std::mem::take(&mut self.graphs);
        let stream = self.stream.clone();
        let outcome = graphs.replay_or_run(&stream, &mut || work(self));
        self.graphs = graphs;
        outcome
    }

    fn timestamp(&mut self, slot: usize) -> Result<()> {
        self.stream.timestamp(slot)
    }

    fn elapsed(&self, from: usize, to: usize) -> Result<Duration> {
        self.stream.elapsed(from, to)
    }

    fn resize(
        &mut self,
        params: &ResizeParams,
        picture: &Picture,
        taps: &Buffer<f32>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        if params.tile == 0 {
            return Err(Error::Source("the picture is too large to resize on the GPU".into()));
        }
        // The kernel may read the staging buffer through `address`, so mark that as in use too.
        picture.pixels.gpu(0)?;
        let address = picture.address.gpu(1)?;
        let taps = taps.gpu(params.table_len as usize)?;
        let out = out.gpu(params.out_len())?;
        let size = params.size as usize;
        let grid = [size.div_ceil(params.tile as usize), size];
        let args = [arg(params), arg(&address), arg(&taps), arg(&out)];
        // SAFETY: the types are the kernel's, and the picture and the buffers hold what `params` was planned for.
        unsafe { self.stream.launch(&self.kernels.resize, grid, [RESIZE_THREADS, 1], &args) }
    }

    fn token_deltas(
        &mut self,
        grid: usize,
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        let side = grid / 2;
        let cost_count = side * side * SPAN * SPAN;
        if self.costs.count() < cost_count {
            self.costs = self.alloc(cost_count)?;
        }
        let before = before.gpu(grid * grid * CHANNELS)?;
        let after = after.gpu(grid * grid * CHANNELS)?;
        let costs = self.costs.gpu(cost_count)?;
        let out = out.gpu(EVIDENCE * side * side)?;
        let grid = grid as i32;
        let args = [arg(&grid), arg(&before), arg(&after), arg(&costs), arg(&out)];
        let threads = (SPAN * SPAN).next_multiple_of(WARP_SIZE);
        // SAFETY: the types are the kernels', and each buffer's size has been checked.
        unsafe {
            self.stream.launch(&self.kernels.match_tokens, [side; 2], [threads, 1], &args[..4])?;
            self.stream.launch(&self.kernels.token_deltas, [side; 2], [WARP_SIZE, 1], &args)
        }
    }

    fn token_change(
        &mut self,
        shape: [usize; 2],
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        let [tokens, _] = shape;
        self.launch_comparison(
            &self.kernels.token_change,
            tokens.div_ceil(BLOCK_WARPS),
            shape,
            [before, after],
            out.gpu(tokens)?,
        )
    }

    fn mean_delta(
        &mut self,
        shape: [usize; 2],
        before: &Buffer<f16>,
        after: &Buffer<f16>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        let [_, width] = shape;
        self.launch_comparison(
            &self.kernels.mean_delta,
            width.div_ceil(WARP_SIZE),
            shape,
            [before, after],
            out.gpu(width)?,
        )
    }

    fn append_kv(
        &mut self,
        shape: KvCacheShape,
        tokens: usize,
        new: &Buffer<f16>,
        start: &Buffer<i32>,
        cache: &mut Buffer<f16>,
    ) -> Result<()> {
        let heads = shape.heads as i32;
        let capacity = shape.capacity as i32;
        let head_dim = shape.head_dim as i32;
        let new = new.gpu(tokens * shape.per_token())?;
        let start = start.gpu(1)?;
        let cache = cache.gpu(shape.capacity * shape.per_token())?;
        let args = [arg(&heads), arg(&capacity), arg(&head_dim), arg(&new), arg(&start), arg(&cache)];
        // SAFETY: the types are the kernel's, each buffer's size has been checked, and the kernel checks the position.
        unsafe { self.stream.launch(&self.kernels.append_kv, [tokens, shape.slots], BLOCK, &args) }
    }

    fn pick_token(
        &mut self,
        count: usize,
        log_probs: &Buffer<f32>,
        banned: &Buffer<u8>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        let log_probs = log_probs.gpu(count)?;
        let banned = banned.gpu(count)?;
        let out = out.gpu(2)?;
        let count = count as i32;
        let args = [arg(&count), arg(&log_probs), arg(&banned), arg(&out)];
        // SAFETY: the types are the kernel's, and each buffer's size has been checked.
        unsafe { self.stream.launch(&self.kernels.pick_token, [1, 1], BLOCK, &args) }
    }

    fn score_tokens(
        &mut self,
        count: usize,
        log_probs: &Buffer<f32>,
        indices: &Buffer<i32>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        let blocks = count.div_ceil(WARP_SIZE * BLOCK_WARPS);
        let available = log_probs.count() as i32;
        let log_probs = log_probs.gpu(0)?;
        let indices = indices.gpu(count)?;
        let out = out.gpu(count)?;
        let count = count as i32;
        let args = [arg(&count), arg(&available), arg(&log_probs), arg(&indices), arg(&out)];
        // SAFETY: the types are the kernel's, each buffer's size has been checked, and the kernel checks each index.
        unsafe { self.stream.launch(&self.kernels.score_tokens, [blocks, 1], BLOCK, &args) }
    }

    fn score_boxes(
        &mut self,
        width: usize,
        boxes: Embeddings<'_>,
        names: Embeddings<'_>,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        let box_vectors = boxes.vectors.gpu(boxes.count * width)?;
        let box_terms = boxes.terms.gpu(2 * boxes.count)?;
        let name_vectors = names.vectors.gpu(names.count * width)?;
        let name_offsets = names.terms.gpu(names.count)?;
        let out = out.gpu(boxes.count)?;
        let width = width as i32;
        let box_count = boxes.count as i32;
        let name_count = names.count as i32;
        let args = [
            arg(&width),
            arg(&box_count),
            arg(&name_count),
            arg(&box_vectors),
            arg(&box_terms),
            arg(&name_vectors),
            arg(&name_offsets),
            arg(&out),
        ];
        // SAFETY: the types are the kernel's, and each buffer's size has been checked.
        unsafe { self.stream.launch(&self.kernels.score_boxes, [boxes.count.div_ceil(BLOCK_WARPS), 1], BLOCK, &args) }
    }
}
