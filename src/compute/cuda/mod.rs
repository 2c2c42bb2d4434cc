//! Launches the kernels of `kernels/`.

mod driver;
pub mod nvrtc;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::result;
use driver::Function;
pub use driver::Gpu;
pub(super) use driver::{Allocation, Stream};

use super::{Buffer, CHANNELS, Device, EVIDENCE, Priority, ResizeParams, SPAN};
use crate::{Error, Result};

const WARP: usize = 32;
/// Warps in a block of the kernels of change.cu.
const ROWS: usize = 8;
const RESIZE_THREADS: usize = 128;

/// The driver takes a kernel's arguments as a list of pointers to them, and only reads them.
fn arg<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// The kernels, on one stream.
pub struct CudaDevice {
    pub(super) stream: Arc<Stream>,
    resize: Function,
    match_tokens: Function,
    token_deltas: Function,
    token_change: Function,
    mean_delta: Function,
    costs: Buffer,
}

impl CudaDevice {
    /// A new stream on `gpu`.
    pub fn new(gpu: Arc<Gpu>, priority: Priority) -> Result<Self> {
        Ok(Self {
            resize: gpu.function(c"resize")?,
            match_tokens: gpu.function(c"match_tokens")?,
            token_deltas: gpu.function(c"token_deltas")?,
            token_change: gpu.function(c"token_change")?,
            mean_delta: gpu.function(c"mean_delta")?,
            costs: Buffer::on_host(0),
            stream: Arc::new(Stream::new(gpu, priority)?),
        })
    }

    /// The two kernels of change.cu have the same parameters.
    fn compare(
        &self,
        function: Function,
        blocks: usize,
        [tokens, width]: [usize; 2],
        pair: [&Buffer; 2],
        out: u64,
    ) -> Result<()> {
        let (before, after) = (pair[0].gpu(2 * tokens * width)?, pair[1].gpu(2 * tokens * width)?);
        let (tokens, width) = (tokens as i32, width as i32);
        let mut args = [arg(&tokens), arg(&width), arg(&before), arg(&after), arg(&out)];
        // SAFETY: the types are the kernels', and each buffer's size has been checked.
        unsafe { self.stream.launch(function, [blocks, 1], [WARP, ROWS], &mut args) }
    }
}

impl Device for CudaDevice {
    fn alloc(&self, bytes: usize) -> Result<Buffer> {
        let allocation = Allocation::new(&self.stream.gpu, bytes)?;
        // SAFETY: the allocation has that size.
        unsafe { result::memset_d8_async(allocation.address(), 0, bytes, self.stream.bound()?) }?;
        Ok(Buffer::on_gpu(allocation, bytes))
    }

    fn write_bytes(&self, from: &[u8], to: &mut Buffer, offset: usize) -> Result<()> {
        let to = to.gpu(offset + from.len())? + offset as u64;
        // SAFETY: the size is checked. `from` is pageable, so the driver has taken it when this returns.
        Ok(unsafe { result::memcpy_htod_async(to, from, self.stream.bound()?) }?)
    }

    fn read_bytes(&self, from: &Buffer, to: &mut [u8]) -> Result<()> {
        // A copy to pageable memory spins until the stream is idle, so wait in the lane's own way first.
        self.finish()?;
        // SAFETY: the size is checked, and `to` is borrowed until the copy has finished.
        unsafe { result::memcpy_dtoh_async(to, from.gpu(to.len())?, self.stream.bound()?) }?;
        self.finish()
    }

    fn copy(&self, from: &Buffer, range: Range<usize>, to: &mut Buffer, offset: usize) -> Result<()> {
        let from = from.gpu(range.end)? + range.start as u64;
        let to = to.gpu(offset + range.len())? + offset as u64;
        // SAFETY: both sizes are checked, and the borrows show that the buffers differ.
        Ok(unsafe { result::memcpy_dtod_async(to, from, range.len(), self.stream.bound()?) }?)
    }

    fn finish(&self) -> Result<()> {
        self.stream.finish()
    }

    fn resize(&mut self, params: &ResizeParams, picture: &Buffer, taps: &Buffer, out: &mut Buffer) -> Result<()> {
        if params.tile == 0 {
            return Err(Error::Source("the picture is too large to resize on the GPU".into()));
        }
        let (picture, taps) = (picture.gpu(params.picture_bytes as usize)?, taps.gpu(4 * params.table_len as usize)?);
        let (out, size) = (out.gpu(4 * params.out_len())?, params.size as usize);
        let grid = [size.div_ceil(params.tile as usize), size];
        let mut args = [arg(params), arg(&picture), arg(&taps), arg(&out)];
        // SAFETY: the types are the kernel's, and the buffers hold what `params` was planned for.
        unsafe { self.stream.launch(self.resize, grid, [RESIZE_THREADS, 1], &mut args) }
    }

    fn token_deltas(&mut self, grid: usize, before: &Buffer, after: &Buffer, out: &mut Buffer) -> Result<()> {
        let side = grid / 2;
        let (token_bytes, cost_bytes) = (2 * grid * grid * CHANNELS, 4 * side * side * SPAN * SPAN);
        if self.costs.len() < cost_bytes {
            self.costs = self.alloc(cost_bytes)?;
        }
        let (before, after) = (before.gpu(token_bytes)?, after.gpu(token_bytes)?);
        let (costs, out, grid) = (self.costs.gpu(cost_bytes)?, out.gpu(4 * EVIDENCE * side * side)?, grid as i32);
        let mut args = [arg(&grid), arg(&before), arg(&after), arg(&costs), arg(&out)];
        let threads = (SPAN * SPAN).next_multiple_of(WARP);
        // SAFETY: the types are the kernels', and each buffer's size has been checked.
        unsafe {
            self.stream.launch(self.match_tokens, [side; 2], [threads, 1], &mut args[..4])?;
            self.stream.launch(self.token_deltas, [side; 2], [WARP, 1], &mut args)
        }
    }

    fn token_change(&mut self, shape: [usize; 2], before: &Buffer, after: &Buffer, out: &mut Buffer) -> Result<()> {
        self.compare(self.token_change, shape[0].div_ceil(ROWS), shape, [before, after], out.gpu(4 * shape[0])?)
    }

    fn mean_delta(&mut self, shape: [usize; 2], before: &Buffer, after: &Buffer, out: &mut Buffer) -> Result<()> {
        self.compare(self.mean_delta, shape[1].div_ceil(WARP), shape, [before, after], out.gpu(4 * shape[1])?)
    }
}
