//! A CUDA stream with its events, and the operations that are enqueued on it.

use std::collections::HashMap;
use std::ffi::c_void;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags, CUevent_record_flags};
use cudarc::driver::{CudaEvent, CudaFunction, CudaStream, result};
use parking_lot::Mutex;

use super::driver::Gpu;
use crate::compute::constants::TIMESTAMPS;
use crate::compute::priority::Priority;
use crate::{Error, Result};

const MAX_KERNEL_ARGUMENTS: usize = 8;

/// What a stream does with the work that it is given.
#[derive(Default)]
pub(super) enum Mode {
    /// The work is enqueued.
    #[default]
    Run,
    /// The work is only hashed, to look up its CUDA graph. The hasher becomes `None` if the work cannot be captured.
    DryRun(Option<DefaultHasher>),
    /// The work is captured into a CUDA graph.
    Capture,
}

/// An ordered queue of work on the GPU.
pub(crate) struct Stream {
    pub(super) gpu: Arc<Gpu>,
    pub(super) cuda: Arc<CudaStream>,
    /// The event that [`Self::synchronise`] waits on.
    done: CudaEvent,
    timestamps: Vec<CudaEvent>,
    epoch: AtomicU64,
    mode: Mutex<Mode>,
    /// Device allocations that no buffer holds, by size. They stay with one stream, whose order makes reuse safe.
    pub(super) free_list: Mutex<HashMap<usize, Vec<sys::CUdeviceptr>>>,
}

impl Stream {
    pub(crate) fn new(gpu: Arc<Gpu>, priority: Priority) -> Result<Self> {
        gpu.bind()?;
        let (lowest, highest) = result::stream::get_priority_range()?;
        // The motion lane spin-waits, which has lower latency. The query lane blocks.
        let (priority, wait_flags) = match priority {
            Priority::Motion => (highest, CUevent_flags::CU_EVENT_DISABLE_TIMING),
            Priority::Query => (lowest, CUevent_flags::CU_EVENT_BLOCKING_SYNC),
        };
        let timestamps = (0..TIMESTAMPS).map(|_| gpu.context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT)));
        Ok(Self {
            timestamps: timestamps.collect::<Result<_, _>>()?,
            cuda: gpu.context.new_stream_with_priority(priority)?,
            done: gpu.context.new_event(Some(wait_flags))?,
            epoch: AtomicU64::new(1),
            mode: Mutex::default(),
            free_list: Mutex::default(),
            gpu,
        })
    }

    /// Makes the context current on this thread, and returns the driver's handle of the stream.
    pub(crate) fn bind(&self) -> Result<sys::CUstream> {
        self.gpu.bind()?;
        Ok(self.cuda.cu_stream())
    }

    /// A counter that each synchronisation increments. All work from an earlier epoch has completed.
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// Waits for all the work that has been enqueued.
    pub(crate) fn synchronise(&self) -> Result<()> {
        if !matches!(*self.mode.lock(), Mode::Run) {
            return Err(Error::Backend("work that is replayed cannot wait for the GPU".into()));
        }
        self.done.record(&self.cuda)?;
        // `CudaEvent::synchronize` would bind the context again, which is one more driver call in each frame.
        // SAFETY: the event lives as long as `self`, and `record` has bound the context.
        unsafe { result::event::synchronize(self.done.cu_event()) }?;
        self.epoch.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Returns the handle on which to enqueue an operation. In a dry run it hashes `key`, which identifies the
    /// operation and its arguments, and returns `None`.
    pub(crate) fn begin_operation(&self, key: impl Hash) -> Result<Option<sys::CUstream>> {
        if let Mode::DryRun(hasher) = &mut *self.mode.lock() {
            if let Some(hasher) = hasher {
                key.hash(hasher);
            }
            return Ok(None);
        }
        self.bind().map(Some)
    }

    /// Like [`Self::begin_operation`], for an operation that runs partly on the host, and so cannot be captured.
    pub(crate) fn begin_host_operation(&self) -> Result<Option<sys::CUstream>> {
        if let Mode::DryRun(hasher) = &mut *self.mode.lock() {
            *hasher = None;
        }
        self.begin_operation(())
    }

    /// Calls `work` with the stream in `mode`. After a dry run it returns the work's hash, if that can be captured.
    pub(super) fn in_mode(&self, mode: Mode, work: impl FnOnce() -> Result<()>) -> Result<Option<u64>> {
        *self.mode.lock() = mode;
        let outcome = work();
        let mode = std::mem::take(&mut *self.mode.lock());
        outcome?;
        match mode {
            Mode::DryRun(Some(hasher)) => Ok(Some(hasher.finish())),
            _ => Ok(None),
        }
    }

    /// Launches a kernel. cudarc's `launch_builder` is not used, because it allocates for each launch.
    ///
    /// # Safety
    /// `args` must be the bytes of values of the kernel's parameter types, and the kernel must stay
    /// within the memory that they point to.
    pub(crate) unsafe fn launch(
        &self,
        function: &CudaFunction,
        grid: [usize; 2],
        block: [usize; 2],
        args: &[&[u8]],
    ) -> Result<()> {
        let function = function.cu_function();
        let Some(handle) = self.begin_operation((function, grid, block, args))? else { return Ok(()) };
        let mut pointers = [std::ptr::null_mut::<c_void>(); MAX_KERNEL_ARGUMENTS];
        for (index, arg) in args.iter().enumerate() {
            pointers[index] = arg.as_ptr().cast_mut().cast();
        }
        let dims = |[x, y]: [usize; 2]| (x as u32, y as u32, 1);
        // SAFETY: the caller guarantees the arguments, and the driver only reads them.
        Ok(unsafe { result::launch_kernel(function, dims(grid), dims(block), 0, handle, &mut pointers) }?)
    }

    /// Records the timing event in `slot`.
    pub(crate) fn timestamp(&self, slot: usize) -> Result<()> {
        let Some(handle) = self.begin_operation(slot)? else { return Ok(()) };
        // Without the external flag, a captured event only orders the graph's nodes. No cudarc wrapper takes flags.
        let flags = match *self.mode.lock() {
            Mode::Capture => CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL,
            _ => CUevent_record_flags::CU_EVENT_RECORD_DEFAULT,
        };
        // SAFETY: the event and the stream live as long as `self`.
        unsafe { sys::cuEventRecordWithFlags(self.timestamps[slot].cu_event(), handle, flags as u32) }.result()?;
        Ok(())
    }

    /// The time between two events that have completed. `CudaEvent::elapsed_ms` would add a wait for each.
    pub(crate) fn elapsed(&self, from: usize, to: usize) -> Result<Duration> {
        self.gpu.bind()?;
        let start = self.timestamps[from].cu_event();
        let end = self.timestamps[to].cu_event();
        // SAFETY: the events live as long as `self`.
        let milliseconds = unsafe { result::event::elapsed(start, end) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.gpu.bind().is_err() {
            return;
        }
        for &address in self.free_list.get_mut().values().flatten() {
            // SAFETY: each address is freed once. The driver waits for work that still uses it.
            let _ = unsafe { result::free_sync(address) };
        }
    }
}
