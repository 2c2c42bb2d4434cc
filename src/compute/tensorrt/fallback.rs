//! Runs a network that has no engine on the CPU, copying its inputs from the GPU and its outputs back.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudarc::driver::result;
use parking_lot::Mutex;

use crate::Result;
use crate::compute::cpu::onnxruntime::Session;
use crate::compute::cuda::Stream;
use crate::compute::network::Executor;
use crate::compute::{Binding, Bytes};

/// For each network that fell back to the CPU, the reason that it has no engine. Clones share one set.
#[derive(Clone, Default)]
pub struct Fallbacks(Arc<Mutex<BTreeSet<String>>>);

impl Fallbacks {
    pub(super) fn add(&self, fault: String) {
        self.0.lock().insert(fault);
    }

    /// One sentence that lists the reasons, or `None` if no network fell back.
    pub fn describe(&self) -> Option<String> {
        let faults = Vec::from_iter(self.0.lock().iter().cloned());
        (!faults.is_empty()).then(|| format!("part of it runs on the CPU, because {}", faults.join("; ")))
    }
}

pub(super) struct CpuFallback {
    session: Session,
    stream: Arc<Stream>,
    /// The host's copy of each input and then of each output, and their bindings.
    copies: Vec<Bytes>,
    bindings: Vec<Binding>,
}

impl CpuFallback {
    pub fn new(session: Session, stream: Arc<Stream>) -> Self {
        Self { session, stream, copies: Vec::new(), bindings: Vec::new() }
    }
}

impl Executor for CpuFallback {
    unsafe fn execute(&mut self, _: usize, inputs: &[Binding], outputs: &[Binding]) -> Result<()> {
        let Some(handle) = self.stream.begin_host_operation()? else { return Ok(()) };
        self.copies.resize_with(inputs.len() + outputs.len(), || Bytes::on_host(0));
        self.bindings.clear();
        for (index, (binding, copy)) in inputs.iter().chain(outputs).zip(&mut self.copies).enumerate() {
            let len = binding.bytes as usize;
            if copy.host::<u8>(len).is_err() {
                *copy = Bytes::on_host(len);
            }
            let bytes = copy.host_mut::<u8>(len)?;
            if index < inputs.len() {
                // SAFETY: the caller guarantees the binding, and the copy ends before `bytes` is used.
                unsafe { result::memcpy_dtoh_async(bytes, binding.address, handle) }?;
            }
            self.bindings.push(Binding { address: bytes.as_mut_ptr() as u64, ..*binding });
        }
        self.stream.synchronise()?;
        let (on_host, results) = self.bindings.split_at(inputs.len());
        // SAFETY: each binding points at its own copy, which is large enough.
        unsafe { self.session.run(on_host, results) }?;
        for (binding, copy) in outputs.iter().zip(&self.copies[inputs.len()..]) {
            // SAFETY: the caller guarantees the binding.
            unsafe { result::memcpy_htod_async(binding.address, copy.host::<u8>(binding.bytes as usize)?, handle) }?;
        }
        // A mapped output was marked as in use before the wait above, so a host read would not wait for these copies.
        self.stream.synchronise()
    }
}
