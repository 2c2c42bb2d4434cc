//! Loads and runs TensorRT engines through the C interface in kernels/tensorrt/runtime.cpp.

use std::ffi::{CStr, c_char, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;

use super::shim::Shim;
use crate::compute::buffer::Binding;
use crate::compute::cuda::Stream;
use crate::compute::network::Executor;
use crate::{Error, Result};

/// What each fallible function of the shim returns: null for success, or a C string.
type ErrorMessage = *const c_char;

/// The functions of the shim's runtime library. It is never unloaded, since TensorRT keeps threads and a pointer to its
/// logger.
#[derive(Clone, Copy)]
pub struct Library {
    /// TensorRT's version number, such as 100300 for 10.3.0.
    pub version: i32,
    open: unsafe extern "C" fn(*const u8, usize, *mut c_void, *mut *mut c_void) -> ErrorMessage,
    enqueue: unsafe extern "C" fn(
        *mut c_void,
        usize,
        *const Binding,
        usize,
        *const Binding,
        usize,
        *mut c_void,
    ) -> ErrorMessage,
    close: unsafe extern "C" fn(*mut c_void),
}

/// # Safety
/// `message` must be null or a C string.
unsafe fn check(message: ErrorMessage) -> Result<()> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the caller guarantees it.
    Err(Error::Backend(format!("TensorRT failed: {}", unsafe { CStr::from_ptr(message) }.to_string_lossy())))
}

impl Library {
    /// Loads the shim and with it TensorRT, whose version must be that of the shim's headers.
    pub fn load(shim: &Shim) -> Result<Self> {
        let failed = |error: libloading::Error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            let hint = if cause.contains("libnvdla") { "; apt install nvidia-l4t-dla-compiler" } else { "" };
            Error::Backend(format!("the TensorRT shim did not load: {cause}{hint}"))
        };
        // SAFETY: the library is our own shim, and these are the signatures that it defines.
        unsafe {
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(shim.runtime()).map_err(failed)?);
            let get_version: unsafe extern "C" fn(*mut i32) -> ErrorMessage =
                *library.get(c"egosense_trt_version").map_err(failed)?;
            let mut version = 0;
            check(get_version(&mut version))?;
            Ok(Self {
                version,
                open: *library.get(c"egosense_trt_open").map_err(failed)?,
                enqueue: *library.get(c"egosense_trt_enqueue").map_err(failed)?,
                close: *library.get(c"egosense_trt_close").map_err(failed)?,
            })
        }
    }
}

/// An engine with an execution context for each optimisation profile, tied to one stream.
pub(super) struct Engine {
    library: Library,
    stream: Arc<Stream>,
    handle: *mut c_void,
    /// One for each optimisation profile.
    bindings: [BindingHistory; 2],
}

/// Tracks the bindings of one execution context. A captured CUDA graph becomes invalid once its context has been bound
/// to other tensors, so the number of changes is part of the key under which a run's graph is cached.
#[derive(Default)]
struct BindingHistory {
    last_hash: u64,
    changes: u64,
}

// SAFETY: an execution context may move between threads, and `&mut self` keeps it to one at a time.
unsafe impl Send for Engine {}

impl Engine {
    pub fn open(library: Library, stream: Arc<Stream>, path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path).map_err(Error::at(path))?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: files in the cache are replaced and never rewritten, and TensorRT copies what it keeps.
        unsafe {
            let bytes = memmap2::Mmap::map(&file).map_err(Error::at(path))?;
            check((library.open)(bytes.as_ptr(), bytes.len(), stream.bind()?.cast(), &mut handle))?;
        }
        Ok(Self { library, stream, handle, bindings: Default::default() })
    }
}

impl Executor for Engine {
    unsafe fn execute(&mut self, profile: usize, inputs: &[Binding], outputs: &[Binding]) -> Result<()> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((inputs, outputs));
        let history = &mut self.bindings[profile];
        if history.last_hash != hash {
            history.last_hash = hash;
            history.changes += 1;
        }
        let key = (self.handle, profile, hash, history.changes);
        let Some(stream) = self.stream.begin_operation(key)? else { return Ok(()) };
        // SAFETY: the caller guarantees the bindings, and the shim checks their types and shapes.
        unsafe {
            check((self.library.enqueue)(
                self.handle,
                profile,
                inputs.as_ptr(),
                inputs.len(),
                outputs.as_ptr(),
                outputs.len(),
                stream.cast(),
            ))
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.stream.synchronise();
        // SAFETY: closed once, after its last run has ended.
        unsafe { (self.library.close)(self.handle) }
    }
}
