//! The GPU back end: TensorRT engines on the kernels' own buffers and streams.
//!
//! It has not yet run on a GPU; docs/backends.md says what has been checked without one.

mod engine;
mod fallback;
mod shim;
mod store;
mod trust;

use std::sync::Arc;

pub use engine::Library;
pub use fallback::Fallbacks;
use fallback::OnCpu;
pub use shim::{Limits, Shim};
pub use store::Engines;
use store::Stored;

use super::cuda::{CudaDevice, Gpu};
use super::graph::Precision;
use super::{ComputeStream, GraphFactory, Network, Priority, cpu};
use crate::{Error, Result};

/// A GPU and a TensorRT that both work.
pub struct TensorRt {
    pub(super) gpu: Arc<Gpu>,
    shim: Shim,
    library: Library,
    pub(super) fallbacks: Fallbacks,
}

impl TensorRt {
    /// Fails with the first thing that is missing.
    pub fn open() -> Result<Self> {
        let gpu = Gpu::open()?;
        let shim = Shim::get()?;
        Ok(Self { gpu, library: Library::load(&shim)?, shim, fallbacks: Fallbacks::default() })
    }

    /// The GPU and TensorRT's version: all that an engine depends on besides its graph.
    pub fn describe(&self) -> String {
        let Gpu { name, arch, multiprocessors, .. } = &*self.gpu;
        let version = self.library.version;
        let version = format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        format!("{name} (sm_{arch}, {multiprocessors} SMs) with TensorRT {version}")
    }
}

/// What makes a CUDA stream a lane.
pub(super) struct Loader {
    pub tensorrt: Arc<TensorRt>,
    pub priority: Priority,
    /// The precision at which a network with no engine runs on the CPU, if it may.
    pub fallback: Option<Precision>,
}

impl ComputeStream for CudaDevice<Loader> {
    fn load(&self, factory: GraphFactory<'_>) -> Result<Network> {
        let Loader { tensorrt, priority, fallback } = &self.loader;
        let fault = match self.stored(factory)? {
            Stored::Engine(network) => return Ok(network),
            Stored::Fault(fault) => fault,
        };
        let Some(precision) = fallback else {
            return Err(Error::Backend(format!(
                "{fault}; `egosense models` tries again, and `--backend auto` runs it on the CPU"
            )));
        };
        tracing::warn!("{fault}; IT RUNS ON THE CPU until `egosense models` builds it");
        let (graph, session) = cpu::session(factory, *precision, *priority)?;
        tensorrt.fallbacks.add(fault);
        Ok(Network::new(&graph, Box::new(OnCpu::new(session, self.stream.clone())), true))
    }
}
