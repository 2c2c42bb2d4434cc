//! The engines in the cache. One that cannot be built or is refused is tried once more, at a safer precision.
//! If that fails too the cause is stored in its place, so that a restart does not spend minutes on it again.

use std::path::{Path, PathBuf};

use super::engine::Engine;
use super::shim::{self, Limits};
use super::{Loader, TensorRt, trust};
use crate::compute::cpu::{CpuStream, onnxruntime};
use crate::compute::cuda::CudaDevice;
use crate::compute::graph::{Graph, Precision};
use crate::compute::{GraphFactory, Network, Priority};
use crate::{Error, Result, cache};

/// The fastest first.
const PRECISIONS: [Precision; 2] = [Precision::F16, Precision::Mixed];
/// In an entry: why it has no engine that works, and why its engine is not at the fastest precision.
const FAULT_FILE: &str = "fault.txt";
const DEMOTION_FILE: &str = "demotion.txt";

/// What the cache holds for one GPU, whichever process made it.
#[derive(Default)]
pub struct Engines {
    /// How many networks have an engine.
    pub working: usize,
    /// Why some of those have it at the safer precision.
    pub demotions: Vec<String>,
    /// Why the others have none.
    pub faults: Vec<String>,
}

pub(super) enum Stored {
    Engine(Network),
    /// Why there is none.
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

    /// Has each network with a fault or a demotion be built again, since its cause may have passed.
    pub(in crate::compute) fn forget_faults(&self) -> Result<()> {
        let is_faulty = |entry: &PathBuf| [FAULT_FILE, DEMOTION_FILE].iter().any(|file| entry.join(file).exists());
        self.entries()?
            .into_iter()
            .filter(is_faulty)
            .try_for_each(|entry| std::fs::remove_dir_all(&entry).map_err(Error::at(&entry)))
    }
}

impl CudaDevice<Loader> {
    fn open(&self, graph: &Graph, folder: &Path) -> Result<Network> {
        let file = engine_file(folder, graph.precision());
        Ok(Network::new(graph, Box::new(Engine::open(self.loader.tensorrt.library, self.stream.clone(), &file)?), true))
    }

    fn build_and_check(&self, graph: &Graph, expected: &[Vec<f32>], folder: &Path) -> Result<()> {
        let tensorrt = &self.loader.tensorrt;
        let file = engine_file(folder, graph.precision());
        let shared_memory = tensorrt.gpu.is_integrated.then(|| tensorrt.gpu.total_memory()).transpose()?;
        let timings = cache::root()?.join(tensorrt.folder()).join("timing.cache");
        tensorrt.shim.build(graph, &file, &Limits::for_device(shared_memory, Some(timings)))?;
        let found = self.open(graph, folder).and_then(|mut network| trust::probe(self, graph, &mut network));
        let checked = found.and_then(|found| trust::compare(expected, &found));
        checked.inspect_err(|_| drop(std::fs::remove_file(&file)))
    }

    /// An 8 GB Jetson cannot hold the CPU's network and the builder together, so they take turns.
    fn make(&self, factory: GraphFactory<'_>, name: &str, folder: &Path) -> Result<()> {
        static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        tracing::info!("building and checking the engine for {name}, once; it can take minutes");
        let expected = {
            let exact = factory(Precision::F32)?;
            let scratch = tempfile::tempdir_in(folder).map_err(Error::at(folder))?;
            let session = onnxruntime::Session::open(&exact.save(scratch.path())?, 0)?;
            let cpu = CpuStream::new(Priority::Query, Precision::F32);
            trust::probe(&cpu, &exact, &mut Network::new(&exact, Box::new(session), false))?
        };
        let mut causes = Vec::new();
        for precision in PRECISIONS {
            if let Some(cause) = causes.last() {
                tracing::warn!("the engine for {name} {cause}; building it again at a safer precision");
            }
            match self.build_and_check(&factory(precision)?, &expected, folder) {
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

    /// The network's engine, which is built if the cache has no word on it.
    pub(super) fn stored(&self, factory: GraphFactory<'_>) -> Result<Stored> {
        let fastest = factory(PRECISIONS[0])?;
        let entry = format!("{}/{}", self.loader.tensorrt.folder(), fastest.key());
        let folder = cache::entry(&entry, |folder| self.make(factory, fastest.name(), folder))?;
        let graph = match PRECISIONS.iter().position(|&precision| engine_file(&folder, precision).exists()) {
            Some(0) => fastest,
            Some(safer) => factory(PRECISIONS[safer])?,
            None => {
                return std::fs::read_to_string(folder.join(FAULT_FILE)).map(Stored::Fault).map_err(Error::at(&folder));
            }
        };
        // The note is for `doctor` and `models`. The cache may be read-only, so keeping it may fail.
        let note = folder.join(FAULT_FILE);
        match self.open(&graph, &folder) {
            Err(Error::Backend(cause)) => {
                let fault = format!("the TensorRT engine for {} did not load ({cause})", graph.name());
                let _ = std::fs::write(note, &fault);
                Ok(Stored::Fault(fault))
            }
            opened => opened.map(Stored::Engine).inspect(|_| drop(std::fs::remove_file(note))),
        }
    }
}
