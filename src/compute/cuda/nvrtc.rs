//! Compiles the kernels with NVRTC for one GPU architecture. Their source is embedded in the binary.
//!
//! cudarc's safe `compile_ptx_with_opts` is not used because it returns only PTX, and a driver refuses PTX from a newer
//! compiler. No wrapper returns a cubin, so that takes two raw calls.

use std::ffi::{CStr, CString};
use std::path::Path;

use cudarc::nvrtc::{result, sys};

use crate::compute::constants::{
    BLOCK_WARPS, CHANGE_FLOOR, CHANNELS, DAMPING, EVIDENCE, FAR_PENALTY, RADIUS, STEPS, TILE_SAMPLES,
};
use crate::{Error, Result, cache};

const SOURCE: &str = concat!(
    include_str!("../../../kernels/common.cuh"),
    include_str!("../../../kernels/resize.cu"),
    include_str!("../../../kernels/deltas.cu"),
    include_str!("../../../kernels/change.cu"),
    include_str!("../../../kernels/decode.cu"),
    include_str!("../../../kernels/boxes.cu"),
);

/// The `-D` options that give the kernels the same constants as their CPU implementations.
pub fn defines() -> Vec<String> {
    let integers = [
        ("CHANNELS", CHANNELS),
        ("RADIUS", RADIUS),
        ("EVIDENCE", EVIDENCE),
        ("STEPS", STEPS),
        ("BLOCK_WARPS", BLOCK_WARPS),
        ("TILE_SAMPLES", TILE_SAMPLES),
    ];
    let floats = [("FAR_PENALTY", FAR_PENALTY), ("DAMPING", DAMPING), ("CHANGE_FLOOR", CHANGE_FLOOR)];
    let integers = integers.map(|(name, value)| format!("-D{name}={value}"));
    let floats = floats.map(|(name, value)| format!("-D{name}={value:?}f"));
    integers.into_iter().chain(floats).collect()
}

/// The cubin's file name for an architecture such as 87. It includes a hash of the kernels' source.
pub fn file_name(arch: u32) -> String {
    format!("sm_{arch}-{}.cubin", cache::key(&[SOURCE.as_bytes(), defines().concat().as_bytes()]))
}

/// Compiles the kernels to a cubin, which is machine code for one architecture.
pub fn compile(arch: u32) -> Result<Vec<u8>> {
    // SAFETY: this only tries to load the library, without which cudarc's other calls panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Backend(
            "libnvrtc.so was not found; install the CUDA toolkit with cuda-nvrtc-dev (on a Jetson, nvidia-jetpack)"
                .into(),
        ));
    }
    let failed = |error| Error::Backend(format!("NVRTC failed: {error:?}"));
    let source = CString::new(SOURCE).expect("the kernels' source holds no NUL");
    let program = result::create_program(&source, Some(c"kernels.cu")).map_err(failed)?;
    let mut options = defines();
    options.extend([format!("--gpu-architecture=sm_{arch}"), "--std=c++17".into()]);
    // SAFETY: `program` is valid until it is destroyed below, and the buffer has the size that NVRTC gave.
    unsafe {
        let compiled = result::compile_program(program, &options).and_then(|()| {
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            let mut cubin = vec![0_u8; size];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
            Ok(cubin)
        });
        let log = result::get_program_log(program).unwrap_or_default();
        result::destroy_program(program).map_err(failed)?;
        compiled.map_err(|error| {
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default().to_string_lossy();
            Error::Backend(format!("NVRTC cannot compile the kernels for sm_{arch} ({:?}): {}", error.0, log.trim()))
        })
    }
}

/// Reads the cubin from the folder `$EGOSENSE_KERNELS` if it is there, and otherwise from the cache, compiling it if
/// needed.
pub(super) fn cached_cubin(arch: u32) -> Result<Vec<u8>> {
    let name = file_name(arch);
    let prebuilt = std::env::var_os("EGOSENSE_KERNELS").map(|folder| Path::new(&folder).join(&name));
    let path = match prebuilt.filter(|path| path.exists()) {
        Some(path) => path,
        None => cache::entry(&format!("kernels/{name}"), |folder| {
            std::fs::write(folder.join(&name), compile(arch)?).map_err(Error::at(folder))
        })?
        .join(&name),
    };
    std::fs::read(&path).map_err(Error::at(&path))
}
