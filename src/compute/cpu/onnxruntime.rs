//! ONNX Runtime, loaded at run time and bound to the caller's buffers.

use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::OnceLock;

use ort::AsPointer;
use ort::environment::Environment;
use ort::memory::MemoryInfo;
use ort::sys::{ONNXTensorElementDataType as Type, OrtValue};

use super::operators::Domain;
use crate::compute::Binding;
use crate::compute::graph::Element;
use crate::compute::network::Executor;
use crate::{Error, Result, cache};

/// The pinned release. Versions up to 1.26 abort while loading on an ARM machine with cores offline, such as an AGX
/// Orin as it ships. Versions later than this one have telemetry that is on by default.
/// tests/python/test_onnxruntime.py checks both.
const VERSION: &str = "1.28.0";

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Backend(format!("ONNX Runtime failed: {error}"))
}

/// The library's path: `$ORT_DYLIB_PATH`, or where [`install`] puts it.
pub fn library() -> Result<PathBuf> {
    match cache::env_var("ORT_DYLIB_PATH") {
        Some(path) => Ok(path.into()),
        None => Ok(cache::root()?.join(format!("onnxruntime-{VERSION}/libonnxruntime.so"))),
    }
}

/// Installs the library from Microsoft's Python wheel, unless it is present already. This needs `pip`.
pub fn install() -> Result<()> {
    if cache::env_var("ORT_DYLIB_PATH").is_some() {
        return Ok(());
    }
    fetch(None).map(drop)
}

/// Downloads the library into the cache, and returns its path. `machine` names another architecture, such as `aarch64`.
pub fn fetch(machine: Option<&str>) -> Result<PathBuf> {
    let name = machine.map_or(format!("onnxruntime-{VERSION}"), |machine| format!("onnxruntime-{VERSION}-{machine}"));
    let folder = cache::entry(&name, |folder| {
        tracing::info!("downloading ONNX Runtime {VERSION}");
        let wheel = tempfile::tempdir_in(folder).map_err(Error::at(folder))?;
        // The wheels for all Python versions hold the same library, so this names a version that has one.
        let status = std::process::Command::new("python3")
            .args(["-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:", "--python-version=3.12"])
            .args(machine.map(|machine| format!("--platform=manylinux_2_28_{machine}")))
            .args([&format!("onnxruntime=={VERSION}"), "--target"])
            .arg(wheel.path())
            .env("PIP_ROOT_USER_ACTION", "ignore")
            .stdout(std::io::stderr())
            .status();
        let message = format!(
            "pip could not download ONNX Runtime {VERSION}; install python3-pip, or set ORT_DYLIB_PATH to the library"
        );
        match status {
            Ok(status) if status.success() => {}
            // pip has printed the cause.
            Ok(_) => return Err(Error::Backend(message)),
            Err(error) => return Err(Error::Backend(format!("{message} (cannot run python3: {error})"))),
        }
        let found = wheel.path().join(format!("onnxruntime/capi/libonnxruntime.so.{VERSION}"));
        std::fs::rename(&found, folder.join("libonnxruntime.so")).map_err(Error::at(&found))
    })?;
    Ok(folder.join("libonnxruntime.so"))
}

fn environment() -> Result<&'static (Environment, Domain)> {
    static ENVIRONMENT: OnceLock<(Environment, Domain)> = OnceLock::new();
    static LOADING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _one_at_a_time = LOADING.lock();
    if let Some(environment) = ENVIRONMENT.get() {
        return Ok(environment);
    }
    let path = library()?;
    if !path.exists() {
        return Err(Error::Backend(format!("ONNX Runtime is not at {}; run `egosense models`", path.display())));
    }
    let builder = ort::init_from(&path).map_err(failed)?;
    let environment = builder.with_telemetry(false).build().map_err(failed)?;
    environment.set_log_level(ort::logging::LogLevel::Error);
    let operators = Domain::new().map_err(failed)?;
    Ok(ENVIRONMENT.get_or_init(|| (environment, operators)))
}

/// Loads the library, or says why it cannot.
pub fn load() -> Result<()> {
    environment().map(drop)
}

/// The release that set-up installs, or the path of the user's own.
pub fn version() -> Option<String> {
    let path = library().ok()?;
    Some(if path.starts_with(cache::root().ok()?) { VERSION.into() } else { path.display().to_string() })
}

/// An ONNX Runtime session for one graph.
pub struct Session {
    session: ort::session::Session,
    memory: MemoryInfo<'static>,
    tensors: Tensors,
}

/// The names and tensors of one run, which wrap the caller's memory. The vectors are reused, so that our code does not
/// allocate in a run.
#[derive(Default)]
struct Tensors {
    names: Vec<*const c_char>,
    values: Vec<*mut OrtValue>,
}

// SAFETY: the lists are empty between runs.
unsafe impl Send for Tensors {}
// SAFETY: the lists are used only through `&mut`. The public `TextToSpeech` holds a session, and must be `Sync`.
unsafe impl Sync for Tensors {}

impl Tensors {
    fn release(&mut self) {
        self.names.clear();
        for value in self.values.drain(..) {
            // SAFETY: `wrap` made the value, and it is released once.
            unsafe { (ort::api().ReleaseValue)(value) }
        }
    }
}

impl Session {
    /// Loads an ONNX file.
    ///
    /// The intra-op threads inherit the calling thread's priority. They sleep between runs, but spin between the nodes
    /// of a run, because a token has hundreds of nodes that each take less time than waking a thread.
    pub fn open(path: &Path, threads: usize) -> Result<Self> {
        let (environment, operators) = environment()?;
        let builder = ort::session::Session::builder(environment).map_err(failed)?;
        let builder = builder.with_intra_threads(threads).map_err(failed)?;
        let builder = builder.with_config_entry("session.force_spinning_stop", "1").map_err(failed)?;
        // Only TensorRT's graphs have Q/DQ nodes. They are run as they are written, to check their arithmetic.
        let builder = builder.with_config_entry("session.disable_quant_qdq", "1").map_err(failed)?;
        let mut builder = builder.with_memory_pattern(false).map_err(failed)?;
        operators.add_to(&mut builder).map_err(failed)?;
        let session = builder.commit_from_file(path).map_err(failed)?;
        Ok(Self { session, memory: MemoryInfo::default(), tensors: Tensors::default() })
    }

    /// The underlying `ort` session, for a third-party graph whose output size is not known in advance.
    pub fn inner(&mut self) -> &mut ort::session::Session {
        &mut self.session
    }

    /// Wraps a binding's memory in an ONNX Runtime tensor, and adds it to `self.tensors`.
    ///
    /// # Safety
    /// The requirements of [`Self::run`] apply until the tensors are released.
    unsafe fn wrap(&mut self, binding: &Binding) -> Result<()> {
        let element = match binding.element {
            code if code == Element::F16 as i32 => Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
            code if code == Element::I32 as i32 => Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
            _ => Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        };
        let mut value = null_mut();
        // SAFETY: the caller guarantees the memory, and `dims` holds `rank` sizes.
        unsafe {
            ort::Error::result_from_status((ort::api().CreateTensorWithDataAsOrtValue)(
                self.memory.ptr(),
                binding.address as *mut c_void,
                binding.bytes as usize,
                binding.dims.as_ptr(),
                binding.rank as usize,
                element,
                &mut value,
            ))
        }
        .map_err(failed)?;
        self.tensors.names.push(binding.name);
        self.tensors.values.push(value);
        Ok(())
    }

    /// Runs the graph synchronously.
    ///
    /// # Safety
    /// Each binding must point at host memory as large as its shape, and nothing else may use the outputs' memory.
    pub unsafe fn run(&mut self, inputs: &[Binding], outputs: &[Binding]) -> Result<()> {
        // SAFETY: the caller guarantees the memory.
        let wrapped = inputs.iter().chain(outputs).try_for_each(|binding| unsafe { self.wrap(binding) });
        let outcome = wrapped.and_then(|()| self.run_wrapped(inputs.len()));
        self.tensors.release();
        outcome
    }

    /// Runs on `self.tensors`, of which the first `input_count` are the inputs and the rest are the outputs.
    fn run_wrapped(&mut self, input_count: usize) -> Result<()> {
        let (input_names, output_names) = self.tensors.names.split_at(input_count);
        let (inputs, outputs) = self.tensors.values.split_at_mut(input_count);
        // SAFETY: `wrap` gave each tensor a name, and its caller guarantees the memory until they are released.
        unsafe {
            let status = (ort::api().Run)(
                self.session.ptr_mut(),
                std::ptr::null(),
                input_names.as_ptr(),
                inputs.as_ptr().cast(),
                inputs.len(),
                output_names.as_ptr(),
                outputs.len(),
                outputs.as_mut_ptr(),
            );
            ort::Error::result_from_status(status).map_err(failed)
        }
    }
}

impl Executor for Session {
    unsafe fn execute(&mut self, _: usize, inputs: &[Binding], outputs: &[Binding]) -> Result<()> {
        // SAFETY: the two functions have the same requirements.
        unsafe { self.run(inputs, outputs) }
    }
}
