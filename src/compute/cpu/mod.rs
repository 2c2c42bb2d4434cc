//! The CPU back end: SIMD implementations of the kernels, and ONNX Runtime with custom operators for the networks.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod change;
mod decode;
mod deltas;
mod dispatch;
mod layers;
pub mod onnxruntime;
mod operators;
mod resize;
mod scratch;
mod simd;
mod stream;
mod wide;

pub use change::dot;
pub use dispatch::instruction_set;
pub use stream::CpuStream;
pub(super) use stream::open_session;
