//! The files that a robot needs, each known by its SHA-256.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::compute::cpu::onnxruntime;
use crate::nets::Family;
use crate::{Error, Result, Settings, cache};

/// ELF's numbers for the machines, and what `uname -m` calls them.
const MACHINES: [(u16, &str); 2] = [(62, "x86_64"), (183, "aarch64")];

/// The machine that a program is for.
pub fn machine(program: &Path) -> Result<&'static str> {
    let mut header = [0; 20];
    let read = std::fs::File::open(program).and_then(|mut file| file.read_exact(&mut header));
    let known =
        MACHINES.iter().find(|(number, _)| header.starts_with(b"\x7fELF") && header[18..] == number.to_le_bytes());
    known.map(|(_, name)| *name).ok_or_else(|| {
        let why = read.map_or_else(|error| error.to_string(), |()| "it is no program for x86-64 or aarch64".into());
        Error::Setting(format!("{} cannot be deployed: {why}", program.display()))
    })
}

/// By their paths in the release's folder: where each is here, and its hash.
pub struct Release(pub BTreeMap<String, (PathBuf, String)>);

impl Release {
    /// `machine` is the program's. With `may_download`, ONNX Runtime is fetched for one that is not ours.
    pub fn gather(program: &Path, machine: &str, settings: &Settings, may_download: bool) -> Result<Self> {
        let mut files = vec![("bin/egosense".to_owned(), program.to_owned())];
        if machine == std::env::consts::ARCH {
            files.push(("libonnxruntime.so".into(), onnxruntime::library()?));
        } else if may_download {
            files.push(("libonnxruntime.so".into(), onnxruntime::fetch(Some(machine))?));
        }
        let models = Family::ALL.map(|family| (family, settings.open(family)));
        for (family, model) in models.into_iter().chain([(Family::Smolvlm, settings.open_motion())]) {
            match model {
                Ok(model) => {
                    let place = |name| format!("models/{}/{name}", model.manifest.repository);
                    files.extend(model.files().map(|(name, path)| (place(name), path.into())));
                }
                Err(error) if family == Family::Piper => tracing::warn!("{error}; the robot will not speak"),
                Err(error) => return Err(error),
            }
        }
        let hashed = files.into_iter().map(|(name, path)| {
            match name.split('/').any(|part| part == "..") || name.contains('\n') {
                true => Err(Error::Setting(format!("{name:?} is no name for a model's file"))),
                false => cache::sha256(&path).map(|hash| (name, (path, hash))),
            }
        });
        hashed.collect::<Result<_>>().map(Self)
    }

    /// As `sha256sum` writes it.
    pub fn list(&self) -> String {
        self.0.iter().map(|(name, (_, hash))| format!("{hash}  {name}\n")).collect()
    }
}
