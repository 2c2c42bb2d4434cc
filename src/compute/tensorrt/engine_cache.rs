//! The on-disk cache of TensorRT engines.
//!
//! An engine that fails to build or to validate is built once more, at a safer precision. If that fails too, the cause
//! is cached in its place, so that a restart does not spend minutes on it again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::engine::Engine;
use super::platform::TensorRt;
use super::shim::{self, Limits};
use super::validation;
use crate::compute::cpu::{CpuStream, onnxruntime};
use crate::compute::cuda::Stream;
use crate::compute::graph::{Graph, Precision};
use crate::compute::{Device, GraphFactory, Network, Priority};
use crate::{Error, Result, cache};

/// The precisions that are tried, the fastest first.
const PRECISIONS: [Precision; 2] = [Precision::F16, Precision::Mixed];
/// The file in a cache entry that says why it has no working engine.
const FAULT_FILE: &str = "fault.txt";
/// The file in a cache entry that says why its engine is not at the fastest precision.
const DEMOTION_FILE: &str = "demotion.txt";

/// A summary of the cached engines for one GPU, whichever process built them.
#[derive(Default)]
pub struct Engines {
    /// How many networks have an engine.
    pub working: usize,
    /// For each engine that was built at the safer precision, the reason.
    pub demotions: Vec<String>,
    /// For each network with no engine, the reason.
    pub faults: Vec<String>,
}

pub(super) enum CachedEngine {
    Engine(Network),
    /// The reason that the network has no engine.
    Fault(String),
}

fn engine_file(folder: &Path, precision: Precision) -> PathBuf {
    folder.join(format!("{precision:?}.engine"))
}

impl TensorRt {
    /// The part of the cache that is for this GPU, in this power mode, with this TensorRT.
    fn folder(&self) -> String {
        format!("engines/{}", cache::key(&[self.describe().as_bytes(), shim::build_inputs().as_bytes()]))
    }

    fn entries(&self) -> Result<Vec<PathBuf>> {
        let found = std::fs::read_dir(cache::root()?.join(self.folder())).into_iter().flatten().flatten();
        let mut entries =
            Vec::from_iter(found.map(|entry| entry.path()).filter(|path| path.is_dir() && path.extension().is_none()));
        entries.sort();
        Ok(entries)
    }

    pub(in crate::compute) fn engines(&self) -> Result<Engines> {
        let mut engines = Engines::default();
        for entry in self.entries()? {
            match std::fs::read_to_string(entry.join(FAULT_FILE)) {
                Ok(fault) => engines.faults.push(fault),
                Err(_) => engines.working += 1,
            }
            engines.demotions.extend(std::fs::read_to_string(entry.join(DEMOTION_FILE)));
        }
        Ok(engines)
    }

    /// Removes each entry with a fault or a demotion, so that it is built again. The cause may have been temporary.
    pub(in crate::compute) fn clear_failed_engines(&self) -> Result<()> {
        let is_faulty = |entry: &PathBuf| [FAULT_FILE, DEMOTION_FILE].iter().any(|file| entry.join(file).exists());
        for entry in self.entries()?.into_iter().filter(is_faulty) {
            std::fs::remove_dir_all(&entry).map_err(Error::at(&entry))?;
        }
        Ok(())
    }
}

/// Builds, validates and loads engines for one CUDA stream.
pub(super) struct EngineCache<'a> {
    pub tensorrt: &'a TensorRt,
    /// The device that owns `stream`, on which new engines are validated.
    pub device: &'a dyn Device,
    pub stream: &'a Arc<Stream>,
}

impl EngineCache<'_> {
    fn open(&self, graph: &Graph, folder: &Path) -> Result<Network> {
        let file = engine_file(folder, graph.precision());
        let engine = Engine::open(self.tensorrt.library, self.stream.clone(), &file)?;
        Ok(Network::new(graph, Box::new(engine), true))
    }

    fn validate(&self, graph: &Graph, expected: &[Vec<f32>], folder: &Path) -> Result<()> {
        let mut network = self.open(graph, folder)?;
        let found = validation::run_test_inputs(self.device, graph, &mut network)?;
        validation::compare(expected, &found)
    }

    fn build_and_validate(&self, graph: &Graph, expected: &[Vec<f32>], folder: &Path) -> Result<()> {
        let tensorrt = self.tensorrt;
        let file = engine_file(folder, graph.precision());
        let shared_memory = tensorrt.gpu.is_integrated.then(|| tensorrt.gpu.total_memory()).transpose()?;
        let timing_cache = cache::root()?.join(tensorrt.folder()).join("timing.cache");
        tensorrt.shim.build(graph, &file, &Limits::for_device(shared_memory, Some(timing_cache)))?;
        let validated = self.validate(graph, expected, folder);
        if validated.is_err() {
            let _ = std::fs::remove_file(&file);
        }
        validated
    }

    /// Fills a new cache entry. An 8 GB Jetson cannot hold the CPU's reference network and the builder together, so the
    /// reference is dropped first, and only one entry is built at a time.
    fn build_entry(&self, factory: GraphFactory<'_>, name: &str, folder: &Path) -> Result<()> {
        static BUILD_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _guard = BUILD_LOCK.lock();
        tracing::info!("building and checking the engine for {name}, once; it can take minutes");
        let expected = {
            let reference = factory(Precision::F32)?;
            let scratch = tempfile::tempdir_in(folder).map_err(Error::at(folder))?;
            let session = onnxruntime::Session::open(&reference.save(scratch.path())?, 0)?;
            let cpu = CpuStream::new(Priority::Query, Precision::F32);
            validation::run_test_inputs(&cpu, &reference, &mut Network::new(&reference, Box::new(session), false))?
        };
        let mut causes = Vec::new();
        for precision in PRECISIONS {
            if let Some(cause) = causes.last() {
                tracing::warn!("the engine for {name} {cause}; building it again at a safer precision");
            }
            match self.build_and_validate(&factory(precision)?, &expected, folder) {
                Err(Error::Backend(cause)) => causes.push(format!("failed in {precision:?} ({cause})")),
                Ok(()) if !causes.is_empty() => {
                    let demotion =
                        format!("the engine for {name} is at a safer precision, as it {}", causes.join(" and "));
                    return std::fs::write(folder.join(DEMOTION_FILE), demotion).map_err(Error::at(folder));
                }
                done => return done,
            }
        }
        let fault = format!("the TensorRT engine for {name} {}", causes.join(" and "));
        std::fs::write(folder.join(FAULT_FILE), fault).map_err(Error::at(folder))
    }

    /// Loads the network's engine, first building it if the cache has no entry for it.
    pub(super) fn get_or_build(&self, factory: GraphFactory<'_>) -> Result<CachedEngine> {
        let fastest = factory(PRECISIONS[0])?;
        let entry = format!("{}/{}", self.tensorrt.folder(), fastest.key());
        let folder = cache::entry(&entry, |folder| self.build_entry(factory, fastest.name(), folder))?;
        let graph = match PRECISIONS.iter().position(|&precision| engine_file(&folder, precision).exists()) {
            Some(0) => fastest,
            Some(safer) => factory(PRECISIONS[safer])?,
            None => {
                return std::fs::read_to_string(folder.join(FAULT_FILE))
                    .map(CachedEngine::Fault)
                    .map_err(Error::at(&folder));
            }
        };
        // The fault file is for `doctor` and `models`. The cache may be read-only, so failing to update it is ignored.
        let fault_file = folder.join(FAULT_FILE);
        match self.open(&graph, &folder) {
            Err(Error::Backend(cause)) => {
                let fault = format!("the TensorRT engine for {} did not load ({cause})", graph.name());
                let _ = std::fs::write(fault_file, &fault);
                Ok(CachedEngine::Fault(fault))
            }
            Err(other) => Err(other),
            Ok(network) => {
                let _ = std::fs::remove_file(fault_file);
                Ok(CachedEngine::Engine(network))
            }
        }
    }
}
