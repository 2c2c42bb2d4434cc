//! The files that a robot needs, each identified by its SHA-256.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::compute::cpu::onnxruntime;
use crate::nets::Family;
use crate::{Error, Result, Settings, cache};

/// Each supported architecture's `e_machine` value in an ELF header, and its name in `uname -m`.
const ARCHITECTURES: [(u16, &str); 2] = [(62, "x86_64"), (183, "aarch64")];
const E_MACHINE_OFFSET: usize = 18;

/// Reads from a program's ELF header which architecture it was built for.
pub fn architecture(program: &Path) -> Result<&'static str> {
    let invalid = |reason: String| Error::Setting(format!("{} cannot be deployed: {reason}", program.display()));
    let mut header = [0; E_MACHINE_OFFSET + 2];
    std::fs::File::open(program)
        .and_then(|mut file| file.read_exact(&mut header))
        .map_err(|error| invalid(error.to_string()))?;
    let is_elf = header.starts_with(b"\x7fELF");
    match ARCHITECTURES.iter().find(|(e_machine, _)| is_elf && header[E_MACHINE_OFFSET..] == e_machine.to_le_bytes()) {
        Some((_, name)) => Ok(name),
        None => Err(invalid("it is no program for x86-64 or aarch64".into())),
    }
}

pub struct ReleaseFile {
    pub local_path: PathBuf,
    pub sha256: String,
}

pub struct Release {
    /// Keyed by the path within the release's folder on the robot.
    pub files: BTreeMap<String, ReleaseFile>,
}

impl Release {
    /// Finds and hashes the program, ONNX Runtime and the models. If the program's `architecture` is not this machine's,
    /// ONNX Runtime is downloaded for it, or is left out without `may_download`.
    pub fn gather(program: &Path, architecture: &str, settings: &Settings, may_download: bool) -> Result<Self> {
        let mut sources = vec![("bin/egosense".to_owned(), program.to_owned())];
        if architecture == std::env::consts::ARCH {
            sources.push(("libonnxruntime.so".into(), onnxruntime::library()?));
        } else if may_download {
            sources.push(("libonnxruntime.so".into(), onnxruntime::fetch(Some(architecture))?));
        }
        let models = Family::ALL.map(|family| (family, settings.open(family)));
        for (family, model) in models.into_iter().chain([(Family::Smolvlm, settings.open_motion())]) {
            match model {
                Ok(model) => {
                    let release_path = |name| format!("models/{}/{name}", model.manifest.repository);
                    sources.extend(model.files().map(|(name, path)| (release_path(name), path.into())));
                }
                Err(error) if family == Family::Piper => tracing::warn!("{error}; the robot will not speak"),
                Err(error) => return Err(error),
            }
        }
        let mut files = BTreeMap::new();
        for (name, local_path) in sources {
            // Such a name would escape the release's folder, or add a line to the checksum list.
            if name.split('/').any(|part| part == "..") || name.contains('\n') {
                return Err(Error::Setting(format!("{name:?} is no name for a model's file")));
            }
            let sha256 = cache::sha256(&local_path)?;
            files.insert(name, ReleaseFile { local_path, sha256 });
        }
        Ok(Self { files })
    }

    /// Lists the files in the format of `sha256sum`.
    pub fn checksum_list(&self) -> String {
        self.files.iter().map(|(name, file)| format!("{}  {name}\n", file.sha256)).collect()
    }
}
