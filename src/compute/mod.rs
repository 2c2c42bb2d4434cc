//! Back ends: where buffers live, and where kernels and networks run.
//!
//! Callers hold a [`ComputeStream`], and do the same on either back end.

mod buffer;
pub mod check;
pub mod cpu;
pub mod cuda;
mod device;
pub mod graph;
pub mod reference;
mod resize;
pub mod tensorrt;

use std::sync::Arc;

pub use buffer::{Access, Binding, Buffer, Bytes, Input, Output, Scalar};
pub use device::{CacheShape, Device, Embeddings, TIMESTAMPS, Transfer, Work};
use graph::{Graph, Precision};
pub use resize::{Filter, Picture, Preprocess, Preprocessor, ResizeParams};
pub use tensorrt::Fallbacks;

use crate::{Error, Result};

/// Channels of a motion token: one for each lane of a warp.
pub const CHANNELS: usize = 32;
/// The patch embedding slides by a quarter of a patch, for a grid four times finer than the encoder's.
pub const STRIDE: usize = 4;
/// The motion head blends the flow of this many cells each way.
pub const NEIGHBOURS: usize = 5;
/// How many tokens are searched in each direction.
pub const RADIUS: usize = 6;
/// Displacements along one axis.
pub const SPAN: usize = 2 * RADIUS + 1;
/// Numbers that [`Device::token_deltas`] gives for each cell.
pub const EVIDENCE: usize = 9;
/// Added to the information that a cell's flow is solved with. The motion heads were trained with
/// this and the next two; see models/training/motion_net.py.
pub const DAMPING: f32 = 0.002;
const FAR_PENALTY: f32 = 0.0005;
const STEPS: usize = 3;
/// Added to the tokens' energy in [`Device::token_change`], so that noise on a blank wall is no change.
const CHANGE_FLOOR: f32 = 0.2;

/// Builds a network's graph at the precision that a back end asks for.
pub type GraphFactory<'a> = &'a dyn Fn(Precision) -> Result<Graph>;

/// A [`Device`] that also runs networks, in the same queue as its kernels.
pub trait ComputeStream: Device {
    /// Compiles the network, or takes it from the cache.
    fn load(&self, factory: GraphFactory<'_>) -> Result<Network>;
}

/// What a back end runs a graph with.
trait Executor: Send {
    /// `profile` is the optimisation profile that serves the bindings' sizes.
    ///
    /// # Safety
    /// Each binding must point at memory of the executor's device that is as large as its shape,
    /// and nothing else may use the outputs' memory.
    unsafe fn execute(&mut self, profile: usize, inputs: &[Binding], outputs: &[Binding]) -> Result<()>;
}

/// A loaded graph. It runs on buffers that the caller owns.
pub struct Network {
    key: String,
    signature: graph::Signature,
    executor: Box<dyn Executor>,
    on_gpu: bool,
    bindings: Vec<Binding>,
}

impl Network {
    fn new(graph: &Graph, executor: Box<dyn Executor>, on_gpu: bool) -> Self {
        Self { key: graph.key(), signature: graph.signature().clone(), executor, on_gpu, bindings: Vec::new() }
    }

    /// Its graph's [`Graph::key`], for caching what it computes.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Enqueues one run. `sizes` gives the graph's variable dimensions, in the order of their declaration.
    pub fn run(&mut self, sizes: &[usize], inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        let signature = &self.signature;
        signature.check(sizes, inputs.len(), outputs.len())?;
        self.bindings.clear();
        for (port, buffer) in signature.inputs.iter().zip(inputs) {
            self.bindings.push(Binding::input(port, sizes, buffer, self.on_gpu)?);
        }
        for (port, buffer) in signature.outputs.iter().zip(outputs) {
            self.bindings.push(Binding::output(port, sizes, buffer, self.on_gpu)?);
        }
        let (inputs, outputs) = self.bindings.split_at(inputs.len());
        // SAFETY: each buffer's device and size were checked above, and the outputs are borrowed mutably.
        unsafe { self.executor.execute(signature.profile(sizes), inputs, outputs) }
    }
}

/// Where networks and kernels run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Backend {
    /// TensorRT where it works, otherwise the CPU.
    #[default]
    Auto,
    /// ONNX Runtime and the kernels' SIMD twins.
    Cpu,
    /// TensorRT and CUDA, or an error that says why not.
    Tensorrt,
}

/// Which of the two lanes some work belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// A deadline on every frame.
    Motion,
    /// Keyframes and queries, in the time that is left.
    Query,
}

/// The back end that was chosen, and why.
#[derive(Clone)]
pub struct Compute {
    gpu: Option<Arc<tensorrt::TensorRt>>,
    cpu_precision: Precision,
    /// Whether a network with no engine runs on the CPU, or is an error.
    falls_back: bool,
    reason: String,
}

impl Compute {
    /// Finds the back end. With `exact`, the CPU keeps every weight in f32.
    pub fn select(backend: Backend, exact: bool) -> Result<Self> {
        let (gpu, reason) = match (backend, (backend != Backend::Cpu).then(tensorrt::TensorRt::open)) {
            (_, None) => (None, "it was asked for".into()),
            (_, Some(Ok(gpu))) => {
                let found = format!("found {}", gpu.describe());
                (Some(Arc::new(gpu)), found)
            }
            (Backend::Auto, Some(Err(error))) => (None, error.to_string()),
            (_, Some(Err(error))) => return Err(Error::Backend(format!("TensorRT cannot be used: {error}"))),
        };
        let cpu_precision = match crate::cache::variable("EGOSENSE_GPU_GRAPHS") {
            // To score the arithmetic of TensorRT's graphs with no GPU.
            Some(_) => Precision::F16,
            None if exact => Precision::F32,
            None => Precision::Int8,
        };
        Ok(Self { gpu, cpu_precision, falls_back: backend == Backend::Auto, reason })
    }

    /// `cpu` or `tensorrt`.
    pub fn name(&self) -> &'static str {
        if self.gpu.is_some() { "tensorrt" } else { "cpu" }
    }

    /// Why this back end was chosen.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The precision at which its lanes build graphs.
    pub fn precision(&self) -> Precision {
        if self.gpu.is_some() { Precision::F16 } else { self.cpu_precision }
    }

    /// The networks that have been loaded on the CPU for want of an engine. It goes on being added to.
    pub fn fallbacks(&self) -> Fallbacks {
        self.gpu.as_ref().map(|tensorrt| tensorrt.fallbacks.clone()).unwrap_or_default()
    }

    /// The engines that the cache holds for this GPU.
    pub fn engines(&self) -> Result<tensorrt::Engines> {
        self.gpu.as_ref().map_or(Ok(Default::default()), |gpu| gpu.engines())
    }

    /// Has those that failed, at either precision, be built again when they are next loaded.
    pub fn forget_faults(&self) -> Result<()> {
        self.gpu.as_ref().map_or(Ok(()), |gpu| gpu.forget_faults())
    }

    /// The GPU, for capture to put frames where it reads them.
    pub(crate) fn cuda(&self) -> Option<Arc<cuda::Gpu>> {
        self.gpu.as_ref().map(|tensorrt| tensorrt.gpu.clone())
    }

    /// A new lane: a CUDA stream, or a share of the CPU.
    pub fn stream(&self, priority: Priority) -> Result<Box<dyn ComputeStream>> {
        Ok(match &self.gpu {
            Some(tensorrt) => {
                let fallback = self.falls_back.then_some(self.cpu_precision);
                let loader = tensorrt::Loader { tensorrt: tensorrt.clone(), priority, fallback };
                Box::new(cuda::CudaDevice::new(tensorrt.gpu.clone(), priority, loader)?)
            }
            None => Box::new(cpu::CpuStream::new(priority, self.cpu_precision)),
        })
    }
}
