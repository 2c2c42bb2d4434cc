//! Chooses between the CPU and TensorRT, and creates compute streams on the back end that was chosen.

use std::sync::Arc;

use super::cpu::CpuStream;
use super::cuda::Gpu;
use super::cuda_device::CudaDevice;
use super::graph::Precision;
use super::network::ComputeStream;
use super::priority::Priority;
use super::tensorrt::{Engines, Fallbacks, Loader, TensorRt};
use crate::{Error, Result};

/// Where networks and kernels run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Backend {
    /// TensorRT where it works, otherwise the CPU.
    #[default]
    Auto,
    /// ONNX Runtime, and SIMD implementations of the kernels.
    Cpu,
    /// TensorRT and CUDA, or an error that says why not.
    Tensorrt,
}

/// The back end that was chosen, and why.
#[derive(Clone)]
pub struct Compute {
    tensorrt: Option<Arc<TensorRt>>,
    cpu_precision: Precision,
    /// Whether a network with no engine falls back to the CPU. Otherwise loading it is an error.
    falls_back: bool,
    reason: String,
}

impl Compute {
    /// Chooses the back end. With `exact`, the CPU keeps every weight in f32 and quantises nothing.
    pub fn select(backend: Backend, exact: bool) -> Result<Self> {
        let (tensorrt, reason) = match backend {
            Backend::Cpu => (None, "it was asked for".into()),
            Backend::Auto | Backend::Tensorrt => match TensorRt::open() {
                Ok(tensorrt) => {
                    let reason = format!("found {}", tensorrt.describe());
                    (Some(Arc::new(tensorrt)), reason)
                }
                Err(error) if backend == Backend::Auto => (None, error.to_string()),
                Err(error) => return Err(Error::Backend(format!("TensorRT cannot be used: {error}"))),
            },
        };
        let cpu_precision = match crate::cache::env_var("EGOSENSE_GPU_GRAPHS") {
            // This runs TensorRT's graphs on the CPU, so that their accuracy can be measured with no GPU.
            Some(_) => Precision::F16,
            None if exact => Precision::F32,
            None => Precision::Int8,
        };
        Ok(Self { tensorrt, cpu_precision, falls_back: backend == Backend::Auto, reason })
    }

    /// The back end's name, which is `cpu` or `tensorrt`.
    pub fn name(&self) -> &'static str {
        if self.tensorrt.is_some() { "tensorrt" } else { "cpu" }
    }

    /// Why this back end was chosen.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The precision at which this back end's streams build graphs.
    pub fn precision(&self) -> Precision {
        if self.tensorrt.is_some() { Precision::F16 } else { self.cpu_precision }
    }

    /// A shared list of the networks that fell back to the CPU. Networks that are loaded later are added to it.
    pub fn fallbacks(&self) -> Fallbacks {
        self.tensorrt.as_ref().map(|tensorrt| tensorrt.fallbacks.clone()).unwrap_or_default()
    }

    /// The engines that the cache holds for this GPU.
    pub fn engines(&self) -> Result<Engines> {
        self.tensorrt.as_ref().map_or(Ok(Default::default()), |tensorrt| tensorrt.engines())
    }

    /// Removes the cache entries of engines that failed at either precision, so that they are rebuilt when next loaded.
    pub fn clear_failed_engines(&self) -> Result<()> {
        self.tensorrt.as_ref().map_or(Ok(()), |tensorrt| tensorrt.clear_failed_engines())
    }

    /// The GPU, if this back end uses one, so that capture can put frames in memory that it reads.
    pub(crate) fn cuda(&self) -> Option<Arc<Gpu>> {
        self.tensorrt.as_ref().map(|tensorrt| tensorrt.gpu.clone())
    }

    /// Creates a compute stream, which is a CUDA stream on a GPU and a set of threads on the CPU.
    pub fn stream(&self, priority: Priority) -> Result<Box<dyn ComputeStream>> {
        Ok(match &self.tensorrt {
            Some(tensorrt) => {
                let fallback = self.falls_back.then_some(self.cpu_precision);
                let loader = Loader { tensorrt: tensorrt.clone(), priority, fallback };
                Box::new(CudaDevice::new(tensorrt.gpu.clone(), priority, loader)?)
            }
            None => Box::new(CpuStream::new(priority, self.cpu_precision)),
        })
    }
}
