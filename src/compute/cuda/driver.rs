//! Opens the GPU and loads the kernels.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaFunction, CudaModule, DriverError, result};
use cudarc::nvrtc::Ptx;

use super::nvrtc;
use crate::{Error, Result};

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Backend(format!("CUDA failed with {:?}", error.0))
    }
}

/// The first GPU, with the kernels loaded. It uses the device's primary context, as TensorRT does.
pub struct Gpu {
    pub(super) context: Arc<CudaContext>,
    module: Arc<CudaModule>,
    /// The device name that the driver reports.
    pub name: String,
    /// The compute capability, such as 87 for 8.7.
    pub arch: u32,
    /// The number of streaming multiprocessors (SMs). A Jetson's power mode turns some of them off.
    pub multiprocessors: u32,
    /// Whether the GPU shares physical memory with the host, as a Jetson's does.
    pub is_integrated: bool,
}

impl Gpu {
    /// Opens the GPU. It fails with the reason if there is no driver, no GPU or no way to compile the kernels.
    pub fn open() -> Result<Arc<Self>> {
        // SAFETY: this only tries to load the library. It comes first because cudarc's other calls panic without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Backend("no NVIDIA driver (libcuda.so.1) was found".into()));
        }
        // `CudaContext::new` initialises the driver too, but this failure has a message of its own.
        result::init()
            .map_err(|error| Error::Backend(format!("the NVIDIA driver has no usable GPU ({:?})", error.0)))?;
        let context = CudaContext::new(0)?;
        // SAFETY: event tracking only orders the use of `CudaSlice`s, and none is created. Left on, it would make
        // the creation of the first stream wait for the whole context.
        unsafe { context.disable_event_tracking() };
        let (major, minor) = context.compute_capability()?;
        let arch = (10 * major + minor).unsigned_abs();
        let cubin = nvrtc::cached_cubin(arch)?;
        Ok(Arc::new(Self {
            module: context.load_module(Ptx::from_binary(cubin))?,
            name: context.name()?,
            arch,
            multiprocessors: context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.unsigned_abs(),
            is_integrated: context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            context,
        }))
    }

    /// Makes the context current on the calling thread. Streams move between threads, so this precedes every driver
    /// call that does not go through cudarc's safe layer.
    pub(crate) fn bind(&self) -> Result<()> {
        // cudarc's `bind_to_thread` would instead return the error of some earlier destructor, and skip a clean-up.
        // SAFETY: the context lives as long as `self`.
        Ok(unsafe { result::ctx::set_current(self.context.cu_ctx()) }?)
    }

    /// The size of the GPU's memory, in bytes.
    pub(crate) fn total_memory(&self) -> Result<usize> {
        Ok(self.context.total_mem()?)
    }

    pub(crate) fn kernels(&self) -> Result<Kernels> {
        self.bind()?;
        Ok(Kernels {
            resize: self.module.load_function("resize")?,
            match_tokens: self.module.load_function("match_tokens")?,
            token_deltas: self.module.load_function("token_deltas")?,
            token_change: self.module.load_function("token_change")?,
            mean_delta: self.module.load_function("mean_delta")?,
            append_kv: self.module.load_function("append_kv")?,
            pick_token: self.module.load_function("pick_token")?,
            score_tokens: self.module.load_function("score_tokens")?,
            score_boxes: self.module.load_function("score_boxes")?,
        })
    }
}

/// The entry points of the kernels in `kernels/`.
pub(crate) struct Kernels {
    pub resize: CudaFunction,
    pub match_tokens: CudaFunction,
    pub token_deltas: CudaFunction,
    pub token_change: CudaFunction,
    pub mean_delta: CudaFunction,
    pub append_kv: CudaFunction,
    pub pick_token: CudaFunction,
    pub score_tokens: CudaFunction,
    pub score_boxes: CudaFunction,
}
