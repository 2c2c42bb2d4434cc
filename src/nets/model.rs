//! A model whose files have been verified: access to its configuration, its weights and our heads for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::family::Family;
use super::manifest::{Manifest, MotionEntry};
use super::published;
use super::weights::Weights;
use crate::{Error, Result, cache};

/// The name by which `--adapter` selects the built-in DeltaDirect adapter.
const DELTADIRECT_NAME: &str = "deltadirect";
const DELTADIRECT_BYTES: &[u8] = include_bytes!("../../models/heads/deltadirect-smolvlm2-256m.safetensors");

/// The heads that are compiled into the binary, by their paths in the manifests.
const BUILT_IN_HEADS: [(&str, &[u8]); 12] = [
    (
        "heads/calibration-owlvit-base-patch32.safetensors",
        include_bytes!("../../models/heads/calibration-owlvit-base-patch32.safetensors"),
    ),
    (
        "heads/calibration-siglip2-base.safetensors",
        include_bytes!("../../models/heads/calibration-siglip2-base.safetensors"),
    ),
    (
        "heads/calibration-smolvlm2-500m.safetensors",
        include_bytes!("../../models/heads/calibration-smolvlm2-500m.safetensors"),
    ),
    (
        "heads/calibration-smolvlm2-256m.safetensors",
        include_bytes!("../../models/heads/calibration-smolvlm2-256m.safetensors"),
    ),
    ("heads/names-siglip2-base.safetensors", include_bytes!("../../models/heads/names-siglip2-base.safetensors")),
    ("heads/reader-minilm-l6.safetensors", include_bytes!("../../models/heads/reader-minilm-l6.safetensors")),
    ("heads/purpose-smolvlm2-500m.safetensors", include_bytes!("../../models/heads/purpose-smolvlm2-500m.safetensors")),
    ("heads/purpose-smolvlm2-256m.safetensors", include_bytes!("../../models/heads/purpose-smolvlm2-256m.safetensors")),
    ("heads/paper-smolvlm2-500m.safetensors", include_bytes!("../../models/heads/paper-smolvlm2-500m.safetensors")),
    ("heads/paper-smolvlm2-256m.safetensors", include_bytes!("../../models/heads/paper-smolvlm2-256m.safetensors")),
    ("heads/motion-smolvlm2-500m.safetensors", include_bytes!("../../models/heads/motion-smolvlm2-500m.safetensors")),
    ("heads/motion-smolvlm2-256m.safetensors", include_bytes!("../../models/heads/motion-smolvlm2-256m.safetensors")),
];

/// A model whose files are on disk and match their hashes.
#[derive(Clone, Debug)]
pub struct Model {
    /// The manifest that describes it.
    pub manifest: Manifest,
    paths: BTreeMap<String, PathBuf>,
    /// A LoRA adapter from DeltaDirect or self-reflection training, to be merged into the weights.
    pub adapter: Option<PathBuf>,
}

/// Whether `path` names the built-in adapter. A real file of that name takes precedence. Only the last component is
/// compared, because a path in a configuration file is prefixed with that file's folder.
pub(crate) fn is_built_in_adapter(path: &Path) -> bool {
    path.ends_with(DELTADIRECT_NAME) && !path.is_file()
}

/// For `map_err` on a call to a model's tokenizer.
pub(crate) fn tokenizer_error(error: tokenizers::Error) -> Error {
    Error::Model(format!("the tokenizer failed: {error}"))
}

impl Manifest {
    /// Opens the model, checking every file against its hash. It downloads nothing.
    pub fn open(self, folder: Option<&Path>) -> Result<Model> {
        let (manifest, paths) = self.resolve(folder)?;
        Ok(Model { manifest, paths, adapter: None })
    }
}

impl Model {
    pub(super) fn read_adapter(&self) -> Result<Option<Weights>> {
        let Some(path) = &self.adapter else { return Ok(None) };
        let adapter = if is_built_in_adapter(path) {
            Weights::new(DELTADIRECT_BYTES, DELTADIRECT_NAME, &cache::key(&[DELTADIRECT_BYTES]))?
        } else {
            Weights::read(path)?
        };
        Ok(Some(adapter))
    }

    /// The error that says why this model cannot be used.
    pub(crate) fn fault(&self, what: impl std::fmt::Display) -> Error {
        Error::Model(format!("the model {} cannot be used: {what}", self.manifest.repository))
    }

    pub(crate) fn path(&self, file: &str) -> Result<&Path> {
        self.paths
            .get(file)
            .map(PathBuf::as_path)
            .ok_or_else(|| self.fault(format!("its manifest does not list {file}")))
    }

    /// Each file's name in the repository, and its path on disk.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.paths.iter().map(|(name, path)| (name.as_str(), path.as_path()))
    }

    /// The name of the file that ends in `suffix`.
    pub(crate) fn file(&self, suffix: &str) -> Result<&str> {
        let found = self.paths.keys().find(|name| name.ends_with(suffix));
        found.map(String::as_str).ok_or_else(|| self.fault(format!("its manifest lists no {suffix} file")))
    }

    /// The names of the weight files, each with its SHA-256.
    fn shards(&self) -> impl Iterator<Item = (&String, &String)> {
        self.manifest.files.iter().filter(|(name, _)| name.starts_with("model") && name.ends_with(".safetensors"))
    }

    /// A hash that identifies the weights.
    pub(crate) fn hash(&self) -> String {
        self.shards().map(|(_, hash)| hash.as_str()).collect()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let path = self.path(file)?;
        let text = std::fs::read(path).map_err(Error::at(path))?;
        serde_json::from_slice(&text).map_err(|error| self.fault(format!("{file}: {error}")))
    }

    /// Parses `config.json`, with `transformers`' defaults for the keys that it leaves out.
    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let config = published::with_defaults(self.json("config.json")?);
        serde_json::from_value(config).map_err(|error| self.fault(format!("config.json: {error}")))
    }

    /// The weights, with the user's adapter merged in.
    pub(crate) fn weights(&self) -> Result<Weights> {
        // Of the reader, an adapter holds only the output layer, which is loaded separately.
        self.weights_with(self.read_adapter()?.filter(|_| self.manifest.family != Family::Bert))
    }

    pub(super) fn weights_with(&self, adapter: Option<Weights>) -> Result<Weights> {
        let paths = self.shards().map(|(name, _)| self.path(name)).collect::<Result<Vec<_>>>()?;
        if paths.is_empty() {
            return Err(self.fault(format!("its manifest does not list {}", published::WEIGHTS)));
        }
        let weights = Weights::mmap(&paths, &self.hash())?;
        let calibration = self.manifest.quantisation.as_ref().map(|file| self.head(file)).transpose()?;
        let weights = weights.calibrated(calibration);
        match adapter {
            Some(adapter) => weights.adapted(adapter, &self.manifest.repository),
            None => Ok(weights),
        }
    }

    /// Loads a head from the manifest's folder if it is there, and otherwise from the built-in ones.
    fn head(&self, file: &str) -> Result<Weights> {
        let own = self.manifest.base_folder.as_ref().map(|folder| folder.join(file));
        match (own.filter(|path| path.exists()), BUILT_IN_HEADS.iter().find(|(name, _)| *name == file)) {
            (Some(path), _) => Weights::read(&path),
            (None, Some((name, bytes))) => Weights::new(*bytes, name, &cache::key(&[bytes])),
            (None, None) => Err(self.fault(format!("its head {file} is missing"))),
        }
    }

    fn motion_entry(&self) -> Result<&MotionEntry> {
        self.manifest.motion.as_ref().ok_or_else(|| self.fault("its manifest has no [motion] table"))
    }

    /// The weights of the motion projector and its head.
    pub(super) fn motion_weights(&self) -> Result<Weights> {
        self.head(&self.motion_entry()?.head)
    }

    /// The side of the motion projector's input, in pixels.
    pub(super) fn motion_size(&self) -> Result<usize> {
        Ok(self.motion_entry()?.size)
    }

    pub(super) fn purpose_head(&self) -> Result<Option<Weights>> {
        self.manifest.purpose_head.as_ref().map(|file| self.head(file)).transpose()
    }

    /// The verifier's embeddings of the built-in names.
    pub(super) fn names_head(&self) -> Result<Option<Weights>> {
        self.manifest.names_head.as_ref().map(|file| self.head(file)).transpose()
    }

    /// The reader's LoRA weights and its output layer.
    pub(super) fn reader_head(&self) -> Result<Weights> {
        self.head(self.manifest.reader_head.as_ref().ok_or_else(|| self.fault("its manifest names no reader_head"))?)
    }

    /// The DeltaDirect paper's linear head, which serves as a baseline.
    pub(crate) fn paper_head(&self) -> Result<Weights> {
        let file = self.manifest.motion.as_ref().and_then(|entry| entry.paper_head.as_ref());
        self.head(file.ok_or_else(|| self.fault("its manifest names no paper_head"))?)
    }
}
