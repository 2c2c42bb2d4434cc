//! Manifests: which files a model has, where they are, and whether they are whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Model;
use super::hub::{self, HubFile};
use super::published::{self, Published, WEIGHTS};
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
/// The verifier that is used unless another is named.
pub const DEFAULT_VERIFIER: &str = "siglip2-base";
const FORMAT_VERSION: u32 = 1;

const MANIFESTS: [(&str, &str); 7] = [
    ("siglip2-base", include_str!("../../models/siglip2-base.toml")),
    ("minilm-l6", include_str!("../../models/minilm-l6.toml")),
    ("piper-ljspeech", include_str!("../../models/piper-ljspeech.toml")),
    ("whisper-base", include_str!("../../models/whisper-base.toml")),
    ("smolvlm2-500m", include_str!("../../models/smolvlm2-500m.toml")),
    ("smolvlm2-256m", include_str!("../../models/smolvlm2-256m.toml")),
    ("owlvit-base-patch32", include_str!("../../models/owlvit-base-patch32.toml")),
];
/// Models that are known by a short name, and have no manifest.
const SHORT_NAMES: [(&str, &str); 3] = [
    ("smolvlm2-2.2b", "HuggingFaceTB/SmolVLM2-2.2B-Instruct"),
    ("owlv2-base-patch16", "google/owlv2-base-patch16-ensemble"),
    ("owlv2-large-patch14", "google/owlv2-large-patch14-ensemble"),
];

/// An architecture that graphs can be built for.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// SigLIP, a pixel-shuffle projector and Llama.
    Smolvlm,
    /// CLIP with box and class heads: OWL-ViT and OWLv2.
    #[serde(alias = "owlv2")]
    Owlvit,
    /// An encoder of sound, and a decoder of its words.
    Whisper,
    /// A voice, which comes as an ONNX file.
    Piper,
    /// A text encoder, tuned to read queries.
    Bert,
    /// An image tower and a text tower.
    Siglip,
}

impl Family {
    /// Every one.
    pub const ALL: [Self; 6] = [Self::Smolvlm, Self::Owlvit, Self::Whisper, Self::Piper, Self::Bert, Self::Siglip];

    fn takes_pictures(self) -> bool {
        matches!(self, Self::Smolvlm | Self::Owlvit | Self::Siglip)
    }
}

/// The motion projector and head that were trained for a Video-LLM.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MotionEntry {
    pub head: String,
    pub paper_head: Option<String>,
    pub size: usize,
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
    /// The commit on the hub that has its files.
    revision: Option<String>,
    pub(super) files: BTreeMap<String, String>,
    /// How it wants its pictures, if it takes any.
    #[serde(default)]
    pub preprocess: Preprocess,
    pub(super) motion: Option<MotionEntry>,
    pub(super) purpose_head: Option<String>,
    pub(super) reader_head: Option<String>,
    pub(super) names_head: Option<String>,
    pub(super) quantisation: Option<String>,
    /// The folder of a manifest that the user wrote.
    #[serde(skip)]
    pub(super) beside: Option<PathBuf>,
    /// Its files and its preprocessing are yet to be read from the publisher's configuration.
    #[serde(skip)]
    is_published: bool,
    /// The folder that holds its files, if the user named one in place of a manifest.
    #[serde(skip)]
    folder: Option<PathBuf>,
}

fn built_in(family: Family) -> impl Iterator<Item = (&'static str, Manifest)> {
    let all = MANIFESTS.into_iter().filter_map(|(name, text)| Some((name, crate::text::toml::<Manifest>(text).ok()?)));
    all.filter(move |(_, manifest)| manifest.family == family)
}

/// Whether it has the form OWNER/MODEL.
fn is_hub_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model)) && !name.ends_with(".toml")
}

impl Manifest {
    /// A built-in manifest by name, or a `.toml` file. A model that takes pictures may also be given by its name
    /// on the hub, or as a folder.
    pub fn find(name: &str, family: Family) -> Result<Self> {
        let refuse = |why: String| Error::Setting(format!("the model {name} cannot be used: {why}"));
        let name = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, repository)| repository);
        let path = Path::new(name);
        if let Some((_, known)) = built_in(family).find(|(_, known)| known.repository == name && !path.exists()) {
            return Ok(known);
        }
        let (text, beside) = match MANIFESTS.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => (text.to_string(), None),
            None if family.takes_pictures() && path.is_dir() => {
                let folder = path.canonicalize().map_err(Error::at(path))?;
                let repository = format!("local/{}", folder.file_name().unwrap_or_default().display());
                return Ok(Self::published(family, repository, Some(folder)));
            }
            None if family.takes_pictures() && is_hub_name(name) && !path.exists() => {
                return Ok(Self::published(family, name.into(), None));
            }
            None => {
                let known = Vec::from_iter(built_in(family).map(|(known, _)| known)).join(", ");
                let others = if family.takes_pictures() { ", a folder or OWNER/MODEL" } else { "" };
                let text = std::fs::read_to_string(name).map_err(|error| {
                    refuse(format!("it is not one of {known}, nor a manifest file{others} ({error})"))
                })?;
                (text, path.parent().map(PathBuf::from))
            }
        };
        let manifest: Self = crate::text::toml(&text).map_err(refuse)?;
        if manifest.version != FORMAT_VERSION {
            Err(refuse(format!(
                "its manifest is version {}, and this release reads {FORMAT_VERSION}",
                manifest.version
            )))
        } else if manifest.family != family {
            Err(refuse(format!("it is of the family {:?}, where {family:?} is needed", manifest.family)))
        } else {
            Self { beside, ..manifest }.checked().map_err(refuse)
        }
    }

    fn published(family: Family, repository: String, folder: Option<PathBuf>) -> Self {
        Self {
            version: FORMAT_VERSION,
            family,
            repository,
            licence: "the publisher's licence".into(),
            revision: None,
            files: BTreeMap::new(),
            preprocess: Preprocess::default(),
            motion: None,
            purpose_head: None,
            reader_head: None,
            names_head: None,
            quantisation: None,
            beside: None,
            is_published: true,
            folder,
        }
    }

    fn checked(self) -> Result<Self, String> {
        if let Some(revision) = self.revision.as_ref().filter(|revision| !hub::is_commit(revision)) {
            return Err(format!("its revision, {revision:?}, is not the hash of a commit"));
        }
        let mut sizes = std::iter::once(self.preprocess.size)
            .chain(self.preprocess.via_longest_side)
            .chain(self.motion.as_ref().map(|motion| motion.size));
        match sizes.find(|size| self.family.takes_pictures() && !(64..=4096).contains(size)) {
            Some(size) => Err(format!("a picture size of {size} is outside 64 to 4096")),
            None => Ok(self),
        }
    }

    /// Whether it names a motion head.
    pub fn has_motion(&self) -> bool {
        self.motion.is_some()
    }

    fn on_hub<'a>(&'a self, name: &'a str) -> HubFile<'a> {
        HubFile { repository: &self.repository, revision: self.revision.as_deref(), name }
    }

    /// Where `file` is: under `folder` if one is named, otherwise in the hub's cache.
    fn locate(&self, file: &str, folder: Option<&Path>) -> Result<PathBuf> {
        let repository = &self.repository;
        match self.folder.clone().or_else(|| Some(folder?.join(repository))).map(|folder| folder.join(file)) {
            Some(path) if path.exists() => Ok(path),
            Some(path) => Err(Error::Model(format!("{} is missing", path.display()))),
            None => self.on_hub(file).find()?.ok_or_else(|| {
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
        if self.is_published && self.folder.is_none() {
            let fetch = |file: &str| {
                self.locate(file, None).or_else(|_| {
                    tracing::info!("downloading {file} of {}", self.repository);
                    self.on_hub(file).download(None).and_then(|()| self.locate(file, None))
                })
            };
            published::describe(self.family, &fetch)?;
        }
        for (file, sha256) in &self.files {
            if self.verified(file, None).is_err() {
                tracing::info!("downloading {file} of {} ({})", self.repository, self.licence);
                self.on_hub(file).download(Some(sha256))?;
            }
        }
        Ok(())
    }

    /// Checks every file against its hash. It downloads nothing.
    pub fn open(self, folder: Option<&Path>) -> Result<Model> {
        if self.is_published {
            return self.open_published(folder);
        }
        let paths =
            self.files.keys().map(|file| Ok((file.clone(), self.verified(file, folder)?))).collect::<Result<_>>()?;
        Ok(Model { manifest: self, paths, adapter: None })
    }

    /// A copy of a built-in model is that model, with our heads for it.
    fn open_published(self, folder: Option<&Path>) -> Result<Model> {
        let Published { paths, preprocess } = published::describe(self.family, &|file| self.locate(file, folder))?;
        let hashed = paths.iter().map(|(file, path)| Ok((file.clone(), cache::sha256(path)?)));
        let files: BTreeMap<_, _> = hashed.collect::<Result<_>>()?;
        let same = built_in(self.family).find(|(_, known)| known.files.get(WEIGHTS) == files.get(WEIGHTS));
        let name = self.repository.clone();
        let manifest = same.map_or(Self { files, preprocess, ..self }, |(_, known)| known).checked();
        let manifest = manifest.map_err(|why| Error::Setting(format!("the model {name} cannot be used: {why}")))?;
        Ok(Model { manifest, paths, adapter: None })
    }
}
