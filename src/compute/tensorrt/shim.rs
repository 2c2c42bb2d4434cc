//! Finds TensorRT, and compiles the C++ shim in kernels/tensorrt against its headers.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::compute::graph::Graph;
use crate::{Error, Result, cache};

const SOURCES: [(&str, &str); 3] = [
    ("common.hpp", include_str!("../../../kernels/tensorrt/common.hpp")),
    ("build_engine.cpp", include_str!("../../../kernels/tensorrt/build_engine.cpp")),
    ("runtime.cpp", include_str!("../../../kernels/tensorrt/runtime.cpp")),
];
const BUILDER: &str = "build-engine";
const RUNTIME: &str = "libegosense_trt.so";
/// The builder's workspace limit in its first and second attempts, in MiB.
const WORKSPACE_MIB: [usize; 2] = [1024, 256];

/// The builder's settings and source. They are part of the engine cache's key, so any edit to build_engine.cpp rebuilds
/// every engine.
pub fn build_inputs() -> String {
    format!("{WORKSPACE_MIB:?} {}", SOURCES[1].1)
}

/// The memory limits and the timing cache of one attempt to build an engine.
pub struct Limits {
    workspace_mib: usize,
    /// The total memory that the builder may use on an embedded device, including weights. 0 selects TensorRT's
    /// default.
    tactic_dram_mib: usize,
    timing_cache: Option<PathBuf>,
}

impl Limits {
    /// The limits of the two attempts. `shared_memory` is the size in bytes of an integrated GPU's memory.
    ///
    /// The first attempt leaves a quarter of that to the system, and rounds down because the limit must be a power of
    /// two. The second is for a build that ran out of memory. It has TensorRT's default limit and a smaller workspace,
    /// and does not use the timing cache, which might be corrupt.
    pub fn for_device(shared_memory: Option<usize>, timing_cache: Option<PathBuf>) -> [Self; 2] {
        let tactic_dram_mib =
            shared_memory.and_then(|bytes| ((bytes >> 20) * 3 / 4).checked_ilog2()).map_or(0, |power| 1 << power);
        [
            Self { workspace_mib: WORKSPACE_MIB[0], tactic_dram_mib, timing_cache },
            Self { workspace_mib: WORKSPACE_MIB[1], tactic_dram_mib: 0, timing_cache: None },
        ]
    }
}

/// The folder that holds the compiled builder and runtime.
pub struct Shim(PathBuf);

/// The folders of `$EGOSENSE_TENSORRT_PATH`, then those where JetPack and NVIDIA's packages install.
fn search_path() -> Vec<PathBuf> {
    let named = std::env::var_os("EGOSENSE_TENSORRT_PATH").unwrap_or_default();
    let triple = format!("{}-linux-gnu", std::env::consts::ARCH);
    let usual = [format!("/usr/include/{triple}"), format!("/usr/lib/{triple}")];
    let others = ["/usr/include", "/usr/local/cuda/include", "/usr/local/tensorrt/include", "/usr/local/tensorrt/lib"];
    let named = std::env::split_paths(&named).filter_map(|folder| std::path::absolute(folder).ok());
    named.chain(usual.map(PathBuf::from)).chain(others.map(PathBuf::from)).collect()
}

fn find(names: &[&str]) -> Result<PathBuf> {
    let mut paths = search_path().into_iter().flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    paths.find(|path| path.exists()).ok_or_else(|| {
        Error::Backend(format!(
            "{} was not found; install TensorRT 10 or later with its headers, or name its folders in EGOSENSE_TENSORRT_PATH",
            names[0]
        ))
    })
}

/// Runs a program, and appends its stderr to `log`. If it fails, the error holds its first `error:` line or its exit
/// status.
fn run(command: &mut Command, failure: &str, log: &mut String) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output =
        command.output().map_err(|error| Error::Backend(format!("{failure}: cannot run {program}: {error}")))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    log.push_str(&stderr);
    if output.status.success() {
        return Ok(());
    }
    tracing::debug!("{program} said: {stderr}");
    let cause = stderr.lines().find(|line| line.contains("error: ")).map_or(output.status.to_string(), str::to_owned);
    Err(Error::Backend(format!("{failure}: {}", cause.trim_start_matches("error: "))))
}

impl Shim {
    /// Returns the prebuilt shim in `$EGOSENSE_TENSORRT_SHIM`, for a robot with no compiler. Otherwise it compiles one
    /// into the cache, unless that has it already.
    pub fn get() -> Result<Self> {
        if let Some(folder) = cache::env_var("EGOSENSE_TENSORRT_SHIM") {
            return Ok(Self(folder.into()));
        }
        let version = find(&["NvInferVersion.h"])?;
        let headers = [version.clone(), find(&["NvOnnxParser.h"])?, find(&["cuda_runtime_api.h"])?];
        let infer = find(&["libnvinfer.so", "libnvinfer.so.11", "libnvinfer.so.10", "libtensorrt_rtx.so.1"])?;
        let parser = find(&[
            "libnvonnxparser.so",
            "libnvonnxparser.so.11",
            "libnvonnxparser.so.10",
            "libtensorrt_onnxparser_rtx.so.1",
        ])?;
        let version = std::fs::read(&version).map_err(Error::at(&version))?;
        let key = cache::key(&[&version, format!("{SOURCES:?}{infer:?}{parser:?}").as_bytes()]);
        let folder = cache::entry(&format!("tensorrt/shim-{key}"), |folder| {
            tracing::info!("compiling the TensorRT shim against {}", infer.display());
            for (name, source) in SOURCES {
                std::fs::write(folder.join(name), source).map_err(Error::at(folder))?;
            }
            let compile = |args: &[&str], libraries: &[&PathBuf]| {
                let mut command = Command::new(std::env::var_os("CXX").unwrap_or_else(|| "c++".into()));
                command.current_dir(folder).args(["-std=c++17", "-O1", "-w"]).args(args);
                for folder in headers.iter().filter_map(|header| header.parent()) {
                    command.arg("-I").arg(folder);
                }
                for library in libraries {
                    command.arg(library).args(["-Xlinker", "-rpath", "-Xlinker"]).args(library.parent());
                }
                // A Jetson's libnvinfer needs driver libraries that the linker does not look for.
                run(command.arg("-Wl,--allow-shlib-undefined"), "the TensorRT shim did not compile", &mut String::new())
            };
            compile(&["build_engine.cpp", "-o", BUILDER], &[&parser, &infer])?;
            compile(&["runtime.cpp", "-shared", "-fPIC", "-o", RUNTIME], &[&infer])
        })?;
        Ok(Self(folder))
    }

    pub(super) fn runtime(&self) -> PathBuf {
        self.0.join(RUNTIME)
    }

    /// Builds `graph` into the file `engine` in a child process, with a second attempt if the first fails. TensorRT's
    /// warnings are logged, and saved beside that file.
    pub fn build(&self, graph: &Graph, engine: &Path, attempts: &[Limits; 2]) -> Result<()> {
        let engine_folder = engine.parent().unwrap_or(Path::new("."));
        let scratch = tempfile::tempdir_in(engine_folder).map_err(Error::at(engine_folder))?;
        let model = graph.save(scratch.path())?;
        let signature = graph.signature();
        let mut log = String::new();
        let mut attempt = |limits: &Limits| {
            let mut command = Command::new(self.0.join(BUILDER));
            command.arg(&model).arg(engine);
            command.arg(limits.timing_cache.as_deref().unwrap_or(Path::new("")));
            command.arg(limits.workspace_mib.to_string());
            command.arg(limits.tactic_dram_mib.to_string());
            command.arg(if signature.has_decode_profile { "1" } else { "0" });
            for variable in &signature.variables {
                command.arg(variable.usual.to_string()).arg(variable.max.to_string());
            }
            run(&mut command, "TensorRT did not build it", &mut log)
        };
        let built = attempt(&attempts[0]).or_else(|error| {
            tracing::warn!("{}: {error}; trying with other memory limits", graph.name());
            attempt(&attempts[1])
        });
        let log_file = engine.with_extension("log");
        let warnings = Vec::from_iter(log.lines().filter_map(|line| line.strip_prefix("warning: ")));
        if let Some(first) = warnings.first() {
            tracing::warn!(
                "TensorRT gave {} warning(s) for {}, kept in the engine's folder; the first: {first}",
                warnings.len(),
                graph.name()
            );
        }
        std::fs::write(&log_file, log).map_err(Error::at(&log_file))?;
        if built.is_err() {
            let _ = std::fs::remove_file(engine);
        }
        built
    }
}
