//! A model's files, once they are checked: its configuration, its weights and our heads for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::weights::Weights;
use super::{Family, Manifest, published};
use crate::{Error, Result, cache};

/// The name that `--adapter` knows our DeltaDirect adapter by, and its file.
const DELTADIRECT: (&str, &[u8]) =
    ("deltadirect", include_bytes!("../../models/heads/deltadirect-smolvlm2-256m.safetensors"));

const HEADS: [(&str, &[u8]); 12] = [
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

/// A model whose files are here and whole.
#[derive(Clone, Debug)]
pub struct Model {
    /// Its description.
    pub manifest: Manifest,
    pub(super) paths: BTreeMap<String, PathBuf>,
    /// A file that DeltaDirect or self-reflection wrote, to be merged into the weights.
    pub adapter: Option<PathBuf>,
}

/// Whether `path` names the built-in adapter. A file of that name comes first. A configuration puts its folder before it.
pub(crate) fn is_built_in_adapter(path: &Path) -> bool {
    path.ends_with(DELTADIRECT.0) && !path.is_file()
}

impl Model {
    pub(super) fn read_adapter(&self) -> Result<Option<Weights>> {
        let (name, bytes) = DELTADIRECT;
        let read = |path: &Path| match is_built_in_adapter(path) {
            true => Weights::new(bytes, name, &cache::key(&[bytes])),
            false => Weights::read(path),
        };
        self.adapter.as_deref().map(read).transpose()
    }

    pub(crate) fn fault(&self, what: impl std::fmt::Display) -> Error {
        Error::Model(format!("the model {} cannot be used: {what}", self.manifest.repository))
    }

    pub(crate) fn path(&self, file: &str) -> Result<&Path> {
        self.paths
            .get(file)
            .map(PathBuf::as_path)
            .ok_or_else(|| self.fault(format!("its manifest does not list {file}")))
    }

    /// Each file's name in its repository, and where it is.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.paths.iter().map(|(name, path)| (name.as_str(), path.as_path()))
    }

    /// The name of its file that ends in `ending`.
    pub(crate) fn file(&self, ending: &str) -> Result<&str> {
        let found = self.paths.keys().find(|name| name.ends_with(ending));
        found.map(String::as_str).ok_or_else(|| self.fault(format!("its manifest lists no {ending} file")))
    }

    /// The files of its weights, each with its hash.
    fn shards(&self) -> impl Iterator<Item = (&String, &String)> {
        self.manifest.files.iter().filter(|(name, _)| name.starts_with("model") && name.ends_with(".safetensors"))
    }

    /// Identifies its weights.
    pub(crate) fn hash(&self) -> String {
        self.shards().map(|(_, hash)| hash.as_str()).collect()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let path = self.path(file)?;
        let text = std::fs::read(path).map_err(Error::at(path))?;
        serde_json::from_slice(&text).map_err(|error| self.fault(format!("{file}: {error}")))
    }

    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let config = published::completed(self.json("config.json")?);
        serde_json::from_value(config).map_err(|error| self.fault(format!("config.json: {error}")))
    }

    pub(crate) fn weights(&self) -> Result<Weights> {
        // For the reader, an adapter holds only the output layer.
        self.weights_with(self.read_adapter()?.filter(|_| self.manifest.family != Family::Bert))
    }

    pub(super) fn weights_with(&self, adapter: Option<Weights>) -> Result<Weights> {
        let paths = self.shards().map(|(name, _)| self.path(name)).collect::<Result<Vec<_>>>()?;
        let weights = match paths.is_empty() {
            true => Err(self.fault(format!("its manifest does not list {}", published::WEIGHTS)))?,
            false => Weights::map(&paths, &self.hash())?,
        };
        let weights = weights.calibrated(self.manifest.quantisation.as_ref().map(|file| self.head(file)).transpose()?);
        match adapter {
            Some(adapter) => weights.adapted(adapter, &self.manifest.repository),
            None => Ok(weights),
        }
    }

    /// A head that lies beside the manifest, or a built-in one.
    fn head(&self, file: &str) -> Result<Weights> {
        let own = self.manifest.beside.as_ref().map(|folder| folder.join(file));
        match (own.filter(|path| path.exists()), HEADS.iter().find(|(name, _)| *name == file)) {
            (Some(path), _) => Weights::read(&path),
            (None, Some((name, bytes))) => Weights::new(*bytes, name, &cache::key(&[bytes])),
            (None, None) => Err(self.fault(format!("its head {file} is missing"))),
        }
    }

    /// The motion projector with its head, and the side of the picture that it takes.
    pub(super) fn motion(&self) -> Result<(Weights, usize)> {
        let entry = self.manifest.motion.as_ref().ok_or_else(|| self.fault("its manifest has no [motion] table"))?;
        Ok((self.head(&entry.head)?, entry.size))
    }

    pub(super) fn purpose_head(&self) -> Result<Option<Weights>> {
        self.manifest.purpose_head.as_ref().map(|file| self.head(file)).transpose()
    }

    /// The verifier's embeddings of the built-in names.
    pub(super) fn names_head(&self) -> Result<Option<Weights>> {
        self.manifest.names_head.as_ref().map(|file| self.head(file)).transpose()
    }

    /// The reader's low-rank updates and its output layer.
    pub(super) fn reader_head(&self) -> Result<Weights> {
        self.head(self.manifest.reader_head.as_ref().ok_or_else(|| self.fault("its manifest names no reader_head"))?)
    }

    pub(crate) fn paper_head(&self) -> Result<Weights> {
        let file = self.manifest.motion.as_ref().and_then(|entry| entry.paper_head.as_ref());
        self.head(file.ok_or_else(|| self.fault("its manifest names no paper_head"))?)
    }
}
