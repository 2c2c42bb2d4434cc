//! The GPU back end, which runs TensorRT engines on the same buffers and CUDA streams as the kernels.
//!
//! It has not run on a GPU. docs/backends.md says what has been checked without one.

mod engine;
mod engine_cache;
mod fallback;
mod loader;
mod platform;
mod shim;
mod validation;

pub use engine::Library;
pub use engine_cache::Engines;
pub use fallback::Fallbacks;
pub(super) use loader::Loader;
pub use platform::TensorRt;
pub use shim::{Limits, Shim};
