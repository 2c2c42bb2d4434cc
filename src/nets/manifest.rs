//! Manifests, and the checked files that they name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::hub;
use super::weights::Weights;
use crate::compute::Preprocess;
use crate::{Error, Result, cache};

/// The Video-LLM that is used unless another is named.
pub const DEFAULT_VIDEO_LLM: &str = "smolvlm2-500m";
/// The detector that is used unless another is named.
pub const DEFAULT_DETECTOR: &str = "owlvit-base-patch32";
/// The speech model that is used unless another is named.
pub const DEFAULT_SPEECH: &str = "whisper-base";
/// The voice that is used unless another is named.
pub const DEFAULT_VOICE: &str = "piper-ljspeech";
/// The reader that is used unless another is named.
pub const DEFAULT_READER: &str = "minilm-l6";
const FORMAT_VERSION: u32 = 1;
const WEIGHTS: &str = "model.safetensors";

const MANIFESTS: [(&str, &str); 6] = [
    ("minilm-l6", include_str!("../../models/minilm-l6.toml")),
    ("piper-ljspeech", include_str!("../../models/piper-ljspeech.toml")),
    ("whisper-base", include_str!("../../models/whisper-base.toml")),
    ("smolvlm2-500m", include_str!("../../models/smolvlm2-500m.toml")),
    ("smolvlm2-256m", include_str!("../../models/smolvlm2-256m.toml")),
    ("owlvit-base-patch32", include_str!("../../models/owlvit-base-patch32.toml")),
];
const HEADS: [(&str, &[u8]); 7] = [
    ("heads/reader-minilm-l6.safetensors", include_bytes!("../../models/heads/reader-minilm-l6.safetensors")),
    ("heads/purpose-smolvlm2-500m.safetensors", include_bytes!("../../models/heads/purpose-smolvlm2-500m.safetensors")),
    ("heads/purpose-smolvlm2-256m.safetensors", include_bytes!("../../models/heads/purpose-smolvlm2-256m.safetensors")),
    ("heads/paper-smolvlm2-500m.safetensors", include_bytes!("../../models/heads/paper-smolvlm2-500m.safetensors")),
    ("heads/paper-smolvlm2-256m.safetensors", include_bytes!("../../models/heads/paper-smolvlm2-256m.safetensors")),
    ("heads/motion-smolvlm2-500m.safetensors", include_bytes!("../../models/heads/motion-smolvlm2-500m.safetensors")),
    ("heads/motion-smolvlm2-256m.safetensors", include_bytes!("../../models/heads/motion-smolvlm2-256m.safetensors")),
];

/// An architecture that graphs can be built for.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// SigLIP, a pixel-shuffle projector and Llama.
    Smolvlm,
    /// CLIP with box and class heads.
    Owlvit,
    /// An encoder of sound, and a decoder of its words.
    Whisper,
    /// A voice, which comes as an ONNX file.
    Piper,
    /// A text encoder, tuned to read queries.
    Bert,
}

impl Family {
    /// Every one.
    pub const ALL: [Self; 5] = [Self::Smolvlm, Self::Owlvit, Self::Whisper, Self::Piper, Self::Bert];
}

/// The motion projector and head that were trained for a Video-LLM.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct MotionEntry {
    head: String,
    paper_head: Option<String>,
    size: usize,
}

/// A model's description. docs/models.md gives the format.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    version: u32,
    /// Its architecture.
    pub family: Family,
    /// Where it is on the Hugging Face hub.
    pub repository: String,
    /// The weights' licence.
    pub licence: String,
    files: BTreeMap<String, String>,
    /// How it wants its pictures, if it takes any.
    #[serde(default)]
    pub preprocess: Preprocess,
    motion: Option<MotionEntry>,
    purpose_head: Option<String>,
    reader_head: Option<String>,
    /// The folder of a manifest that the user wrote.
    #[serde(skip)]
    beside: Option<PathBuf>,
}

impl Manifest {
    /// A built-in manifest by name, or a `.toml` file.
    pub fn find(name: &str, family: Family) -> Result<Self> {
        let refuse = |why: String| Error::Setting(format!("the model {name} cannot be used: {why}"));
        let (text, beside) = match MANIFESTS.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => (text.to_string(), None),
            None => {
                let fits = |text| crate::text::toml::<Self>(text).is_ok_and(|manifest| manifest.family == family);
                let known =
                    Vec::from_iter(MANIFESTS.iter().filter(|(_, text)| fits(text)).map(|(known, _)| *known)).join(", ");
                let text = std::fs::read_to_string(name)
                    .map_err(|error| refuse(format!("it is not one of {known}, nor a manifest file ({error})")))?;
                (text, Path::new(name).parent().map(PathBuf::from))
            }
        };
        let manifest: Self = crate::text::toml(&text).map_err(refuse)?;
        let mut sizes = std::iter::once(manifest.preprocess.size)
            .chain(manifest.preprocess.via_longest_side)
            .chain(manifest.motion.as_ref().map(|motion| motion.size));
        if manifest.version != FORMAT_VERSION {
            Err(refuse(format!(
                "its manifest is version {}, and this release reads {FORMAT_VERSION}",
                manifest.version
            )))
        } else if manifest.family != family {
            Err(refuse(format!("it is of the family {:?}, where {family:?} is needed", manifest.family)))
        } else if let Some(size) =
            sizes.find(|size| matches!(family, Family::Smolvlm | Family::Owlvit) && !(64..=4096).contains(size))
        {
            Err(refuse(format!("a picture size of {size} is outside 64 to 4096")))
        } else {
            Ok(Self { beside, ..manifest })
        }
    }

    /// Where `file` is: under `folder` if one is named, otherwise in the hub's cache.
    fn locate(&self, file: &str, folder: Option<&Path>) -> Result<PathBuf> {
        let repository = &self.repository;
        match folder {
            Some(folder) => Some(folder.join(repository).join(file))
                .filter(|path| path.exists())
                .ok_or_else(|| Error::Model(format!("{} is missing", folder.join(repository).join(file).display()))),
            None => hub::find(repository, file)?.ok_or_else(|| {
                Error::Model(format!("{file} of {repository} has not been downloaded; run `egosense models`"))
            }),
        }
    }

    fn verified(&self, file: &str, folder: Option<&Path>) -> Result<PathBuf> {
        let path = self.locate(file, folder)?;
        if !cache::sha256(&path)?.eq_ignore_ascii_case(&self.files[file]) {
            let remedy = if folder.is_some() { "copy it again" } else { "run `egosense models` to fetch it again" };
            return Err(Error::Model(format!(
                "the model file {} is damaged (its SHA-256 is not the manifest's); {remedy}",
                path.display()
            )));
        }
        Ok(path)
    }

    /// Downloads the files that are missing or damaged into the hub's cache.
    pub fn download(&self) -> Result<()> {
        for file in self.files.keys() {
            if self.verified(file, None).is_err() {
                tracing::info!("downloading {file} of {} ({})", self.repository, self.licence);
                hub::download(&self.repository, file)?;
            }
        }
        Ok(())
    }

    /// Checks every file against its hash. It downloads nothing.
    pub fn open(self, folder: Option<&Path>) -> Result<Model> {
        let paths =
            self.files.keys().map(|file| Ok((file.clone(), self.verified(file, folder)?))).collect::<Result<_>>()?;
        Ok(Model { manifest: self, paths, adapter: None })
    }
}

/// A model whose files are here and whole.
#[derive(Clone, Debug)]
pub struct Model {
    /// Its description.
    pub manifest: Manifest,
    paths: BTreeMap<String, PathBuf>,
    /// A file that DeltaDirect or self-reflection wrote, to be merged into the weights.
    pub adapter: Option<PathBuf>,
}

impl Model {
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

    /// Identifies its weights.
    pub(crate) fn hash(&self) -> Option<&str> {
        self.manifest.files.get(WEIGHTS).map(String::as_str)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let path = self.path(file)?;
        let text = std::fs::read(path).map_err(Error::at(path))?;
        serde_json::from_slice(&text).map_err(|error| self.fault(format!("{file}: {error}")))
    }

    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        self.json("config.json")
    }

    pub(crate) fn weights(&self) -> Result<Weights> {
        // For the reader, an adapter holds only the output layer.
        let adapter = self.adapter.as_deref().filter(|_| self.manifest.family != Family::Bert);
        self.weights_with(adapter.map(Weights::read).transpose()?)
    }

    pub(super) fn weights_with(&self, adapter: Option<Weights>) -> Result<Weights> {
        let weights = Weights::map(self.path(WEIGHTS)?, &self.manifest.files[WEIGHTS])?;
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

    /// The reader's low-rank updates and its output layer.
    pub(super) fn reader_head(&self) -> Result<Weights> {
        self.head(self.manifest.reader_head.as_ref().ok_or_else(|| self.fault("its manifest names no reader_head"))?)
    }

    pub(crate) fn paper_head(&self) -> Result<Weights> {
        let file = self.manifest.motion.as_ref().and_then(|entry| entry.paper_head.as_ref());
        self.head(file.ok_or_else(|| self.fault("its manifest names no paper_head"))?)
    }
}
