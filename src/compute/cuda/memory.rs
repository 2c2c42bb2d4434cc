//! GPU memory. Small allocations are cached for reuse, because freeing one waits for every stream, including the
//! motion lane's.
//!
//! cudarc's safe memory types do not fit. A `CudaSlice` is freed when it is dropped, so it would bypass this cache, and
//! a `PinnedHostSlice` has no device address and waits on an event at each access.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::driver::{result, sys};

use super::driver::Gpu;
use super::stream::Stream;
use crate::Result;

/// The largest allocation that is cached. An encoded picture is smaller than this, and a KV cache is larger.
const MAX_CACHED_BYTES: usize = 1 << 20;

/// Pinned host memory that is mapped into the GPU's address space. It starts uninitialised.
pub(super) struct PinnedMemory {
    gpu: Arc<Gpu>,
    pub host: *mut u8,
    pub device: sys::CUdeviceptr,
}

// SAFETY: it is plain memory that this value owns. Code that dereferences `host` must rule out data races.
unsafe impl Send for PinnedMemory {}
// SAFETY: as above.
unsafe impl Sync for PinnedMemory {}

impl PinnedMemory {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        gpu.bind()?;
        // SAFETY: the memory is uninitialised, and is exposed only as a raw pointer.
        let host = unsafe { result::malloc_host(len, sys::CU_MEMHOSTALLOC_DEVICEMAP) }?;
        let mut pinned = Self { gpu: gpu.clone(), host: host.cast(), device: 0 };
        // SAFETY: `host` is the start of a mapped allocation.
        unsafe { sys::cuMemHostGetDevicePointer_v2(&mut pinned.device, host, 0) }.result()?;
        Ok(pinned)
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        if self.gpu.bind().is_ok() {
            // SAFETY: it is freed once, and its owner has waited for the work that uses it.
            let _ = unsafe { result::free_host(self.host.cast()) };
        }
    }
}

/// Memory that the work of one stream uses.
pub(crate) struct Allocation {
    stream: Arc<Stream>,
    address: sys::CUdeviceptr,
    len: usize,
    /// The host memory behind `address`, if the allocation is mapped.
    pinned: Option<PinnedMemory>,
    /// The [`Stream::epoch`] in which enqueued work last used the memory.
    last_used_epoch: AtomicU64,
}

impl Allocation {
    /// Allocates `len` bytes of zeroed device memory.
    pub(crate) fn on_device(stream: &Arc<Stream>, len: usize) -> Result<Self> {
        let handle = stream.bind()?;
        let len = len.max(1);
        let cached = stream.free_list.lock().get_mut(&len).and_then(Vec::pop);
        let address = match cached {
            Some(address) => address,
            // SAFETY: the memory is zeroed below, before anything reads it.
            None => unsafe { result::malloc_sync(len) }?,
        };
        let allocation = Self { stream: stream.clone(), address, len, pinned: None, last_used_epoch: 0.into() };
        // SAFETY: the allocation has `len` bytes.
        unsafe { result::memset_d8_async(address, 0, len, handle) }?;
        Ok(allocation)
    }

    /// Allocates `len` bytes of zeroed, mapped, pinned memory.
    pub(crate) fn mapped(stream: &Arc<Stream>, len: usize) -> Result<Self> {
        let len = len.max(1);
        let pinned = PinnedMemory::new(&stream.gpu, len)?;
        // SAFETY: the allocation has `len` bytes, and nothing else refers to it yet.
        unsafe { pinned.host.write_bytes(0, len) };
        Ok(Self {
            stream: stream.clone(),
            address: pinned.device,
            len,
            pinned: Some(pinned),
            last_used_epoch: 0.into(),
        })
    }

    /// Marks the memory as in use by work that is about to be enqueued, and returns its device address.
    pub(crate) fn mark_in_use(&self) -> u64 {
        self.last_used_epoch.store(self.stream.epoch(), Relaxed);
        self.address
    }

    /// The device address, for a copy to or from the host.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// The host pointer, if the memory is mapped. This waits for the stream only if enqueued work may still use it.
    pub(crate) fn host_pointer(&self) -> Result<Option<*mut u8>> {
        let Some(pinned) = &self.pinned else { return Ok(None) };
        self.wait_until_unused()?;
        Ok(Some(pinned.host))
    }

    fn wait_until_unused(&self) -> Result<()> {
        if self.last_used_epoch.load(Relaxed) == self.stream.epoch() {
            self.stream.synchronise()?;
        }
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.pinned.is_some() {
            // The field frees the memory afterwards.
            let _ = self.wait_until_unused();
        } else if self.len <= MAX_CACHED_BYTES {
            self.stream.free_list.lock().entry(self.len).or_default().push(self.address);
        } else if self.stream.bind().is_ok() {
            // SAFETY: it is freed once. The driver waits for work that still uses it.
            let _ = unsafe { result::free_sync(self.address) };
        }
    }
}
