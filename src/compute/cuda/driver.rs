//! The GPU, its memory and its streams.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUevent_flags};

use crate::compute::Priority;
use crate::{Error, Result};

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Backend(format!("CUDA failed with {:?}", error.0))
    }
}

/// The first GPU, with the kernels loaded. It uses the primary context, as TensorRT does.
pub struct Gpu {
    device: sys::CUdevice,
    context: sys::CUcontext,
    module: sys::CUmodule,
    /// What the driver calls it.
    pub name: String,
    /// Its compute capability: 87 for 8.7.
    pub arch: u32,
}

// SAFETY: the driver's handles may be used from any thread on which `bind` has been called.
unsafe impl Send for Gpu {}
// SAFETY: as above; the driver locks for itself.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Fails with the reason if there is no driver, no GPU or no way to compile the kernels.
    pub fn open() -> Result<Arc<Self>> {
        // SAFETY: this only tries to load the library, without which cudarc's other calls panic.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Backend("no NVIDIA driver (libcuda.so.1) was found".into()));
        }
        result::init()
            .map_err(|error| Error::Backend(format!("the NVIDIA driver has no usable GPU ({:?})", error.0)))?;
        let device = result::device::get(0)?;
        let name = result::device::get_name(device)?;
        // SAFETY: `device` came from the driver, and the kernels are a whole cubin.
        unsafe {
            let major = result::device::get_attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = result::device::get_attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let arch = (10 * major + minor) as u32;
            let kernels = super::nvrtc::kernels(arch)?;
            let mut gpu = Self {
                device,
                context: result::primary_ctx::retain(device)?,
                module: std::ptr::null_mut(),
                name,
                arch,
            };
            gpu.bind()?;
            gpu.module = result::module::load_data(kernels.as_ptr().cast())?;
            Ok(Arc::new(gpu))
        }
    }

    /// Makes this GPU the calling thread's. Lanes move between threads, so every call starts with it.
    pub(crate) fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        Ok(unsafe { result::ctx::set_current(self.context) }?)
    }

    pub(super) fn function(&self, name: &CStr) -> Result<Function> {
        self.bind()?;
        // SAFETY: the module is loaded for as long as `self` lives.
        Ok(Function(unsafe { result::module::get_function(self.module, name.into()) }?))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: buffers, streams and engines each hold an `Arc` of this, so none is left.
        unsafe {
            if self.bind().is_ok() && !self.module.is_null() {
                let _ = result::module::unload(self.module);
            }
            let _ = result::primary_ctx::release(self.device);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Function(sys::CUfunction);

// SAFETY: a function's handle is only a name.
unsafe impl Send for Function {}

/// Memory on the GPU.
pub(crate) struct Allocation {
    gpu: Arc<Gpu>,
    address: sys::CUdeviceptr,
}

impl Allocation {
    pub(super) fn new(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self> {
        gpu.bind()?;
        // SAFETY: the memory is uninitialised, and the one caller clears it.
        Ok(Self { gpu: gpu.clone(), address: unsafe { result::malloc_sync(bytes.max(1)) }? })
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.gpu.bind().is_ok() {
            // SAFETY: freed once. The driver waits for work that still uses it.
            let _ = unsafe { result::free_sync(self.address) };
        }
    }
}

/// A queue of work on the GPU.
pub(crate) struct Stream {
    pub(crate) gpu: Arc<Gpu>,
    handle: sys::CUstream,
    done: sys::CUevent,
}

// SAFETY: see `Gpu`.
unsafe impl Send for Stream {}
// SAFETY: see `Gpu`.
unsafe impl Sync for Stream {}

impl Stream {
    pub(super) fn new(gpu: Arc<Gpu>, priority: Priority) -> Result<Self> {
        gpu.bind()?;
        let (least, greatest) = result::stream::get_priority_range()?;
        // The motion lane spins while it waits, which is quicker; the query lane sleeps.
        let (priority, waiting) = match priority {
            Priority::Motion => (greatest, CUevent_flags::CU_EVENT_DISABLE_TIMING),
            Priority::Query => (least, CUevent_flags::CU_EVENT_BLOCKING_SYNC),
        };
        let handle = result::stream::create_with_priority(result::stream::StreamKind::NonBlocking, priority)?;
        Ok(Self { gpu, handle, done: result::event::create(waiting)? })
    }

    /// The driver's handle, ready for use on this thread.
    pub(crate) fn bound(&self) -> Result<sys::CUstream> {
        self.gpu.bind().map(|()| self.handle)
    }

    pub(crate) fn finish(&self) -> Result<()> {
        // SAFETY: the event and the stream live as long as `self`.
        unsafe {
            result::event::record(self.done, self.bound()?)?;
            Ok(result::event::synchronize(self.done)?)
        }
    }

    /// # Safety
    /// `args` must point at values of the kernel's parameter types, and the kernel must stay
    /// within the memory that they name.
    pub(super) unsafe fn launch(
        &self,
        function: Function,
        grid: [usize; 2],
        block: [usize; 2],
        args: &mut [*mut c_void],
    ) -> Result<()> {
        let dims = |[x, y]: [usize; 2]| (x as u32, y as u32, 1);
        // SAFETY: the caller vouches for the arguments.
        Ok(unsafe { result::launch_kernel(function.0, dims(grid), dims(block), 0, self.bound()?, args) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Ok(handle) = self.bound() {
            // SAFETY: destroyed once. The driver lets queued work finish.
            let _ = unsafe { (result::event::destroy(self.done), result::stream::destroy(handle)) };
        }
    }
}
