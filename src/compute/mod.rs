//! Back ends: where buffers live, and where kernels and networks run.
//!
//! Callers hold a [`Lane`] and never learn which back end is behind it.

mod buffer;
pub mod check;
pub mod cpu;
pub mod cuda;
pub mod graph;
pub mod reference;
mod resize;
pub mod tensorrt;

use std::ops::Range;
use std::sync::Arc;

pub use buffer::{Binding, Buffer};
use bytemuck::Pod;
use graph::{Graph, Precision};
pub use resize::{Filter, Preprocess, Preprocessor, ResizeParams};

use crate::{Error, Result};

/// Channels of a motion token: one for each lane of a warp.
pub const CHANNELS: usize = 32;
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

/// Memory and kernels, in one ordered queue. Work may run later; [`Device::read_bytes`] waits for it.
pub trait Device: Send {
    /// A buffer of zeros.
    fn alloc(&self, bytes: usize) -> Result<Buffer>;
    /// Copies `from` to the buffer, `offset` bytes in.
    fn write_bytes(&self, from: &[u8], to: &mut Buffer, offset: usize) -> Result<()>;
    /// Fills `to` from the start of the buffer.
    fn read_bytes(&self, from: &Buffer, to: &mut [u8]) -> Result<()>;
    /// Copies a range of bytes between buffers.
    fn copy(&self, from: &Buffer, range: Range<usize>, to: &mut Buffer, offset: usize) -> Result<()>;
    /// Waits for all queued work.
    fn finish(&self) -> Result<()>;

    /// Converts, resizes and normalises a picture to f32 `[3, size, size]`.
    fn resize(&mut self, params: &ResizeParams, picture: &Buffer, taps: &Buffer, out: &mut Buffer) -> Result<()>;
    /// Compares two f16 `[grid, grid, CHANNELS]` token grids, in cells of 2×2 tokens.
    ///
    /// `out` is f32 `[EVIDENCE, grid / 2, grid / 2]`: flow in tokens (x, y), its information
    /// (xx, xy, yy), and the mean squared delta after the flow, with no flow, at the best match,
    /// and over all matches.
    fn token_deltas(&mut self, grid: usize, before: &Buffer, after: &Buffer, out: &mut Buffer) -> Result<()>;
    /// For f16 `[tokens, width]`: each token's squared delta over its energy, as f32 `[tokens]`.
    fn token_change(&mut self, shape: [usize; 2], before: &Buffer, after: &Buffer, out: &mut Buffer) -> Result<()>;
    /// DeltaDirect's δ. For f16 `[tokens, width]`: the delta's mean over tokens, as f32 `[width]`.
    fn mean_delta(&mut self, shape: [usize; 2], before: &Buffer, after: &Buffer, out: &mut Buffer) -> Result<()>;
}

/// Typed transfers, for any [`Device`].
pub trait Transfer: Device {
    /// Copies `values` to the start of the buffer.
    fn write<T: Pod>(&self, values: &[T], to: &mut Buffer) -> Result<()> {
        self.write_bytes(bytemuck::cast_slice(values), to, 0)
    }

    /// Fills `values` from the start of the buffer.
    fn read<T: Pod>(&self, from: &Buffer, values: &mut [T]) -> Result<()> {
        self.read_bytes(from, bytemuck::cast_slice_mut(values))
    }

    /// A new buffer that holds `values`.
    fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let mut buffer = self.alloc(size_of_val(values))?;
        self.write(values, &mut buffer)?;
        Ok(buffer)
    }

    /// The buffer's first `count` values.
    fn download<T: Pod>(&self, from: &Buffer, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read(from, &mut values)?;
        Ok(values)
    }
}

impl<D: Device + ?Sized> Transfer for D {}

/// Builds a network's graph at the precision that a back end asks for.
pub type Recipe<'a> = &'a dyn Fn(Precision) -> Result<Graph>;

/// A [`Device`] that also runs networks, in the same queue as its kernels.
pub trait Lane: Device {
    /// Compiles the network, or takes it from the cache.
    fn load(&self, recipe: Recipe<'_>) -> Result<Network>;
}

/// What a back end runs a graph with.
trait Executor: Send {
    /// # Safety
    /// Each binding must point at memory of the executor's device that is as large as its shape,
    /// and nothing else may use the outputs' memory.
    unsafe fn execute(&mut self, inputs: &[Binding], outputs: &[Binding]) -> Result<()>;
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
    pub fn run(&mut self, sizes: &[usize], inputs: &[&Buffer], outputs: &mut [&mut Buffer]) -> Result<()> {
        let signature = &self.signature;
        signature.check(sizes, inputs.len(), outputs.len())?;
        self.bindings.clear();
        for (port, buffer) in signature.inputs.iter().zip(inputs) {
            self.bindings.push(Binding::new(port, sizes, buffer.address(self.on_gpu)?, buffer.len())?);
        }
        for (port, buffer) in signature.outputs.iter().zip(outputs) {
            self.bindings.push(Binding::new(port, sizes, buffer.address_mut(self.on_gpu)?, buffer.len())?);
        }
        let (inputs, outputs) = self.bindings.split_at(inputs.len());
        // SAFETY: each buffer's device and size were checked above, and the outputs are borrowed mutably.
        unsafe { self.executor.execute(inputs, outputs) }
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
        Ok(Self { gpu, cpu_precision: if exact { Precision::F32 } else { Precision::Int8 }, reason })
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

    /// A new lane: a CUDA stream, or a share of the CPU.
    pub fn lane(&self, priority: Priority) -> Result<Box<dyn Lane>> {
        Ok(match &self.gpu {
            Some(gpu) => Box::new(tensorrt::GpuLane::new(gpu.clone(), priority)?),
            None => Box::new(cpu::CpuLane::new(priority, self.cpu_precision)),
        })
    }
}
