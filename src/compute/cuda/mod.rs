//! The CUDA driver layer: the context, streams, memory, CUDA graphs and kernel compilation.
//!
//! The context, module, functions, streams, events and graphs are cudarc's safe types. Memory, kernel launches, some
//! event calls and NVRTC use its lower layers, and a comment at each says why.

mod driver;
pub(crate) mod frames;
mod graph_cache;
mod memory;
pub(crate) mod nvmm;
pub mod nvrtc;
mod stream;

pub use driver::Gpu;
pub(super) use driver::Kernels;
pub(super) use graph_cache::GraphCache;
pub(super) use memory::Allocation;
pub(super) use stream::Stream;
