//! A pool of frames in mapped pinned memory, which the CPU writes and kernels read in place.
//!
//! It has not run on a GPU.

use std::sync::Arc;

use parking_lot::Mutex;

use super::driver::Gpu;
use super::memory::PinnedMemory;
use crate::Result;
use crate::frame::Storage;

/// Enough for the feed's three frames, the 16 keyframes that may wait for the query lane, and a few for the sinks.
const MAX_SLOTS: usize = 24;
/// With fewer slots, the feed alone would hold them all.
const MIN_SLOTS: usize = 4;
/// In NV12, this holds all the slots at 720p, 21 at 1080p and 5 at 4K.
const MAX_BYTES: usize = 64 << 20;
/// The alignment of a slot, which is that of CUDA's own allocations.
const ALIGNMENT: usize = 256;

/// One frame's part of the pool's allocation. It is free while only the pool holds a reference to it.
struct Slot {
    memory: Arc<PinnedMemory>,
    offset: usize,
    capacity: usize,
    /// The number of bytes that have been written.
    size: usize,
}

impl Slot {
    fn write(&mut self, bytes: &[u8]) -> &mut [u8] {
        self.size = bytes.len().min(self.capacity);
        // SAFETY: the range lies within this slot, which is borrowed mutably. No kernel reads it, since a frame is
        // held until its kernels have finished.
        unsafe {
            let start = self.memory.host.add(self.offset);
            start.copy_from_nonoverlapping(bytes.as_ptr(), self.size);
            std::slice::from_raw_parts_mut(start, self.size)
        }
    }
}

impl Storage for Slot {
    fn size(&self) -> usize {
        self.size
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: `write` filled this range, and needs a mutable borrow to change it.
        unsafe { std::slice::from_raw_parts(self.memory.host.add(self.offset), self.size) }
    }

    fn device_address(&self) -> u64 {
        self.memory.device + self.offset as u64
    }
}

#[derive(Default)]
struct Slots {
    all: Vec<Arc<Slot>>,
    /// The largest slot capacity for which an allocation has been attempted.
    max_requested: usize,
}

/// The frame pool of one source. It allocates at the first frame, and again only for a larger one.
pub(crate) struct FramePool {
    gpu: Arc<Gpu>,
    slots: Mutex<Slots>,
}

impl FramePool {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        Self { gpu, slots: Mutex::default() }
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// Copies `bytes` into a free slot and applies `edit` to the copy. It returns `None` if no slot is free or large
    /// enough.
    pub fn copy(&self, bytes: &[u8], edit: impl FnOnce(&mut [u8])) -> Option<Arc<dyn Storage>> {
        let capacity = bytes.len().next_multiple_of(ALIGNMENT);
        let mut slots = self.slots.lock();
        if capacity > slots.max_requested && capacity <= MAX_BYTES / MIN_SLOTS {
            slots.max_requested = capacity;
            match self.allocate(capacity) {
                Ok(larger) => slots.all = larger,
                Err(error) => tracing::warn!("frames are copied to the GPU, since no pinned memory was given: {error}"),
            }
        }
        let is_free = |slot: &&mut Arc<Slot>| slot.capacity >= capacity && Arc::strong_count(slot) == 1;
        let Some(free) = slots.all.iter_mut().find(is_free) else {
            tracing::debug!("the pool has no room for a frame of {} bytes", bytes.len());
            return None;
        };
        edit(Arc::get_mut(free)?.write(bytes));
        Some(free.clone())
    }

    fn allocate(&self, capacity: usize) -> Result<Vec<Arc<Slot>>> {
        let count = (MAX_BYTES / capacity).min(MAX_SLOTS);
        let memory = Arc::new(PinnedMemory::new(&self.gpu, count * capacity)?);
        let slot = |index| Arc::new(Slot { memory: memory.clone(), offset: index * capacity, capacity, size: 0 });
        Ok((0..count).map(slot).collect())
    }
}
