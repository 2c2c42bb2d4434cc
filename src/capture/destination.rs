//! Where a stream's pixels go: into a frame's `data`, or where the GPU reads them in place.

use std::sync::Arc;

use parking_lot::Mutex;

use super::nvmm::Importer;
use crate::Frame;
use crate::compute::Compute;
use crate::compute::cuda::frames::FramePool;
use crate::frame::Layout;

/// The state of zero-copy capture from a source's NVMM buffers.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum NvmmState {
    #[default]
    Unused,
    /// No frame has come yet.
    Trying,
    Working,
    Failed,
}

/// Where captured pixels are put. The default is the frame's `data`. Clones share one pool, which survives a reconnect.
#[derive(Clone, Default)]
pub struct Destination {
    pool: Option<Arc<FramePool>>,
    nvmm: Arc<Mutex<NvmmState>>,
}

impl Destination {
    /// The destination for frames that `compute` will read: a frame pool on a GPU, or else `data`.
    pub fn on(compute: &Compute) -> Self {
        Self { pool: compute.cuda().map(|gpu| Arc::new(FramePool::new(gpu))), ..Self::default() }
    }

    /// As [`Frame::fill`], with the one copy going into the pool if that has room. `edit` may change the copy.
    pub fn fill(&self, frame: &mut Frame, layout: Layout, bytes: &[u8], t: f64, edit: impl Fn(&mut [u8])) {
        // This frees the frame's slot in the pool, and takes the time of capture before the copy.
        frame.fill(layout, &[], t);
        match self.pool.as_ref().and_then(|pool| pool.copy(bytes, &edit)) {
            Some(storage) => frame.store(storage),
            None => {
                frame.data.extend_from_slice(bytes);
                edit(&mut frame.data);
            }
        }
    }

    /// Moves a frame that was decoded or rotated into the pool, which spares the motion lane an upload.
    pub fn adopt(&self, frame: &mut Frame) {
        let pool = self.pool.as_ref().filter(|_| frame.device_address().is_none());
        if let Some(storage) = pool.and_then(|pool| pool.copy(&frame.data, |_| {})) {
            frame.store(storage);
        }
    }

    /// An importer for zero-copy capture. Returns `None` without a GPU, or once NVMM has failed.
    pub fn importer(&self) -> Option<Importer> {
        let pool = self.pool.clone().filter(|_| self.nvmm() != NvmmState::Failed)?;
        if self.nvmm() == NvmmState::Unused {
            *self.nvmm.lock() = NvmmState::Trying;
        }
        Importer::new(pool).inspect_err(|error| self.give_up_nvmm(error)).ok()
    }

    /// Disables zero-copy capture, so that the source is reopened with the pipeline that copies.
    pub fn give_up_nvmm(&self, why: &crate::Error) {
        if std::mem::replace(&mut *self.nvmm.lock(), NvmmState::Failed) != NvmmState::Failed {
            tracing::warn!("frames are copied out of NVMM, since they cannot be read in place: {why}");
        }
    }

    /// As [`Self::give_up_nvmm`], for a fault that may be the source's own. It counts only if NVMM has never worked.
    pub fn suspect_nvmm(&self, why: &crate::Error) {
        if self.nvmm() == NvmmState::Trying {
            self.give_up_nvmm(why);
        }
    }

    pub fn mark_nvmm_working(&self) {
        *self.nvmm.lock() = NvmmState::Working;
    }

    pub fn nvmm(&self) -> NvmmState {
        *self.nvmm.lock()
    }
}
