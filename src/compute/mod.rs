//! The compute back ends, which own buffers and run kernels and networks on the CPU or on a GPU.
//!
//! [`Compute`] chooses a back end and creates a [`ComputeStream`] on it. Callers use that trait alone, so their code is
//! the same on either back end.

mod backend;
mod buffer;
pub mod check;
mod constants;
pub mod cpu;
pub mod cuda;
mod cuda_device;
mod device;
pub mod graph;
mod network;
mod preprocessor;
mod priority;
pub mod reference;
mod resize;
pub mod tensorrt;

pub use backend::{Backend, Compute};
pub use buffer::{Access, Binding, Buffer, Bytes, Input, Output, Scalar};
pub use constants::{CHANNELS, DAMPING, EVIDENCE, NEIGHBOURS, RADIUS, SPAN, STRIDE, TIMESTAMPS};
pub use cuda_device::CudaDevice;
pub use device::{Device, Embeddings, KvCacheShape, Transfer, Work};
pub use network::{ComputeStream, GraphFactory, Network};
pub use preprocessor::Preprocessor;
pub use priority::Priority;
pub use resize::{Filter, Picture, Preprocess, ResizeParams};
pub use tensorrt::Fallbacks;
