//! Stands in for kernels/tensorrt/runtime.cpp where there is no GPU.
//!
//! With the driver in tests/host_cuda, whose GPU memory is host memory, it lets the whole GPU back end run. An "engine"
//! file holds the path of the ONNX graph that TensorRT would have built, and ONNX Runtime runs that graph. An empty
//! file simulates an engine with wrong outputs.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null;
use std::slice::from_raw_parts;

use egosense::compute::Binding;
use egosense::compute::cpu::onnxruntime::Session;

fn error_message(result: egosense::Result<()>) -> *const c_char {
    result.map_or_else(|error| CString::new(error.to_string()).unwrap().into_raw().cast_const(), |()| null())
}

#[unsafe(no_mangle)]
extern "C" fn egosense_trt_version(version: &mut i32) -> *const c_char {
    *version = std::env::var("STAND_IN_VERSION").map_or(100_300, |text| text.parse().unwrap());
    null()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn egosense_trt_open(
    bytes: *const u8,
    size: usize,
    _stream: *mut c_void,
    out: &mut *mut Session,
) -> *const c_char {
    // SAFETY: the caller passes a whole file.
    let path = String::from_utf8_lossy(unsafe { from_raw_parts(bytes, size) });
    if path.trim().is_empty() {
        return null();
    }
    error_message(Session::open(path.trim().as_ref(), 0).map(|session| *out = Box::into_raw(Box::new(session))))
}

/// One run of an engine, which the driver executes at once or captures in a CUDA graph.
struct Run {
    session: *mut Session,
    inputs: Vec<Binding>,
    outputs: Vec<Binding>,
}

/// Executes a run, and returns a CUDA status code.
extern "C" fn run(run: &mut Run) -> c_int {
    const ILLEGAL_ADDRESS: c_int = 700;
    // A test creates this file to make the GPU fail, or writes `hang` in it to make the GPU hang.
    match std::env::var_os("STAND_IN_FAULT").and_then(|path| std::fs::read_to_string(path).ok()).as_deref() {
        Some("hang") => loop {
            std::thread::park();
        },
        Some(_) => return ILLEGAL_ADDRESS,
        None => {}
    }
    // SAFETY: the engine outlives its graphs' launches, its bindings were checked, and the emulated GPU's memory is the host's.
    match unsafe { (*run.session).run(&run.inputs, &run.outputs) } {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("{error}");
            ILLEGAL_ADDRESS
        }
    }
}

extern "C" fn free_run(_: Box<Run>) {}

type EnqueueEngine =
    unsafe extern "C" fn(*mut c_void, extern "C" fn(&mut Run) -> c_int, extern "C" fn(Box<Run>), Box<Run>) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn egosense_trt_enqueue(
    session: *mut Session,
    _profile: usize,
    inputs: *const Binding,
    input_count: usize,
    outputs: *const Binding,
    output_count: usize,
    stream: *mut c_void,
) -> *const c_char {
    // This is the wrong engine, which succeeds without writing its outputs.
    if session.is_null() {
        return null();
    }
    // SAFETY: the caller passes whole lists, and the driver is that of tests/host_cuda, which has this function.
    let status = unsafe {
        let inputs = from_raw_parts(inputs, input_count).into();
        let outputs = from_raw_parts(outputs, output_count).into();
        let driver = libloading::Library::new("libcuda.so").unwrap();
        let enqueue = driver.get::<EnqueueEngine>(c"hostQueueEngine").unwrap();
        enqueue(stream, run, free_run, Box::new(Run { session, inputs, outputs }))
    };
    if status == 0 { null() } else { c"an illegal memory access was encountered".as_ptr() }
}

#[unsafe(no_mangle)]
extern "C" fn egosense_trt_close(_session: Option<Box<Session>>) {}
