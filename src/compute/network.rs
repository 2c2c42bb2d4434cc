//! A loaded network, and the trait through which a back end loads one.

use super::buffer::{Binding, Input, Output};
use super::device::Device;
use super::graph::{Graph, Precision, Signature};
use crate::Result;

/// Builds a network's graph at the precision that a back end asks for.
pub type GraphFactory<'a> = &'a dyn Fn(Precision) -> Result<Graph>;

/// A [`Device`] that also runs networks, in the same ordered queue as its kernels.
pub trait ComputeStream: Device {
    /// Compiles the network, or loads it from the cache.
    fn load(&self, factory: GraphFactory<'_>) -> Result<Network>;
}

/// Runs one graph. It is a TensorRT engine or an ONNX Runtime session.
pub(super) trait Executor: Send {
    /// Enqueues one run. `profile` is the TensorRT optimisation profile that covers the bindings' shapes.
    ///
    /// # Safety
    /// Each binding must point at memory on the executor's device that is as large as its shape, and nothing else may
    /// use the outputs' memory.
    unsafe fn execute(&mut self, profile: usize, inputs: &[Binding], outputs: &[Binding]) -> Result<()>;
}

/// A loaded graph. It runs on buffers that the caller owns.
pub struct Network {
    key: String,
    signature: Signature,
    executor: Box<dyn Executor>,
    on_gpu: bool,
    bindings: Vec<Binding>,
}

impl Network {
    pub(super) fn new(graph: &Graph, executor: Box<dyn Executor>, on_gpu: bool) -> Self {
        Self { key: graph.key(), signature: graph.signature().clone(), executor, on_gpu, bindings: Vec::new() }
    }

    /// The [`Graph::key`] of the network's graph, for use in the cache keys of its results.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Enqueues one run. `sizes` holds the sizes of the graph's dynamic dimensions, in the order of their declaration.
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
