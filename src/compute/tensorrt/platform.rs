//! The GPU together with the TensorRT installation that runs on it.

use std::sync::Arc;

use super::engine::Library;
use super::fallback::Fallbacks;
use super::shim::Shim;
use crate::Result;
use crate::compute::cuda::Gpu;

/// A GPU and a TensorRT library, both of which have been opened successfully.
pub struct TensorRt {
    pub(in crate::compute) gpu: Arc<Gpu>,
    pub(super) shim: Shim,
    pub(super) library: Library,
    pub(in crate::compute) fallbacks: Fallbacks,
}

impl TensorRt {
    /// Opens the GPU, the shim and TensorRT, and fails with the first that is missing.
    pub fn open() -> Result<Self> {
        let gpu = Gpu::open()?;
        let shim = Shim::get()?;
        Ok(Self { gpu, library: Library::load(&shim)?, shim, fallbacks: Fallbacks::default() })
    }

    /// Names the GPU and the TensorRT version. An engine depends only on these and on its graph, so this is part of its
    /// cache key.
    pub fn describe(&self) -> String {
        let Gpu { name, arch, multiprocessors, .. } = &*self.gpu;
        let version = self.library.version;
        let version = format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        format!("{name} (sm_{arch}, {multiprocessors} SMs) with TensorRT {version}")
    }
}
