//! Loads a network as a TensorRT engine, or on the CPU if it has no engine that works.

use std::sync::Arc;

use super::engine_cache::{CachedEngine, EngineCache};
use super::fallback::CpuFallback;
use super::platform::TensorRt;
use crate::compute::graph::Precision;
use crate::compute::{ComputeStream, CudaDevice, GraphFactory, Network, Priority, cpu};
use crate::{Error, Result};

/// What a [`CudaDevice`] needs in order to load networks.
pub(in crate::compute) struct Loader {
    pub tensorrt: Arc<TensorRt>,
    pub priority: Priority,
    /// The precision at which a network with no engine runs on the CPU, or `None` if it must not fall back.
    pub fallback: Option<Precision>,
}

impl ComputeStream for CudaDevice<Loader> {
    fn load(&self, factory: GraphFactory<'_>) -> Result<Network> {
        let Loader { tensorrt, priority, fallback } = &self.loader;
        let cache = EngineCache { tensorrt, device: self, stream: &self.stream };
        let fault = match cache.get_or_build(factory)? {
            CachedEngine::Engine(network) => return Ok(network),
            CachedEngine::Fault(fault) => fault,
        };
        let Some(precision) = fallback else {
            return Err(Error::Backend(format!(
                "{fault}; `egosense models` tries again, and `--backend auto` runs it on the CPU"
            )));
        };
        tracing::warn!("{fault}; IT RUNS ON THE CPU until `egosense models` builds it");
        let (graph, session) = cpu::open_session(factory, *precision, *priority)?;
        tensorrt.fallbacks.add(fault);
        Ok(Network::new(&graph, Box::new(CpuFallback::new(session, self.stream.clone())), true))
    }
}
