//! Model manifests: which files a model has, where to download them, and the SHA-256 that each must have.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::family::Family;
use super::hub::{self, HubFile};
use super::published::{self, Published, WEIGHTS};
use crate::compute::Preprocess;
use crate::{Error, Result, cache};

/// The Video-LLM to use by default.
pub const DEFAULT_VIDEO_LLM: &str = "smolvlm2-500m";
/// The detector to use by default.
pub const DEFAULT_DETECTOR: &str = "owlvit-base-patch32";
/// The speech-to-text model to use by default.
pub const DEFAULT_SPEECH: &str = "whisper-base";
/// The text-to-speech voice to use by default.
pub const DEFAULT_VOICE: &str = "piper-ljspeech";
/// The reader of queries to use by default.
pub const DEFAULT_READER: &str = "minilm-l6";
/// The verifier to use by default.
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

/// A manifest's `[motion]` table: the motion projector and head that were trained for a Video-LLM.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MotionEntry {
    pub head: String,
    /// The DeltaDirect paper's linear head, which serves as a baseline.
    pub paper_head: Option<String>,
    /// The side of the projector's input, in pixels.
    pub size: usize,
}

/// A model's manifest. docs/models.md describes the format.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    version: u32,
    /// The model's architecture.
    pub family: Family,
    /// The model's repository on the Hugging Face hub.
    pub repository: String,
    /// The weights' licence.
    pub licence: String,
    /// The commit to download from.
    revision: Option<String>,
    /// Each file's SHA-256, by its name in the repository.
    pub(super) files: BTreeMap<String, String>,
    /// The image preprocessing, for a model that takes pictures.
    #[serde(default)]
    pub preprocess: Preprocess,
    pub(super) motion: Option<MotionEntry>,
    pub(super) purpose_head: Option<String>,
    pub(super) reader_head: Option<String>,
    pub(super) names_head: Option<String>,
    /// The calibration file for 8-bit quantisation.
    pub(super) quantisation: Option<String>,
    /// The folder of a manifest that the user wrote. The paths of its heads are relative to this.
    #[serde(skip)]
    pub(super) base_folder: Option<PathBuf>,
    /// Whether the files and the preprocessing are still to be read from the model's `transformers` configuration.
    #[serde(skip)]
    is_placeholder: bool,
    /// The folder that holds the model's files, if the user named one in place of a manifest.
    #[serde(skip)]
    folder: Option<PathBuf>,
}

fn built_in(family: Family) -> impl Iterator<Item = (&'static str, Manifest)> {
    let all = MANIFESTS.into_iter().filter_map(|(name, text)| Some((name, crate::text::toml::<Manifest>(text).ok()?)));
    all.filter(move |(_, manifest)| manifest.family == family)
}

/// Whether `name` has the form OWNER/MODEL.
fn is_hub_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model)) && !name.ends_with(".toml")
}

impl Manifest {
    /// Finds a built-in manifest by name, or reads a `.toml` file. A model that takes pictures may also be given by its
    /// name on the hub, or as a folder.
    pub fn find(name: &str, family: Family) -> Result<Self> {
        let refuse = |why: String| Error::Setting(format!("the model {name} cannot be used: {why}"));
        let name = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, repository)| repository);
        let path = Path::new(name);
        if let Some((_, known)) = built_in(family).find(|(_, known)| known.repository == name && !path.exists()) {
            return Ok(known);
        }
        let (text, base_folder) = match MANIFESTS.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => (text.to_string(), None),
            None if family.takes_pictures() && path.is_dir() => {
                let folder = path.canonicalize().map_err(Error::at(path))?;
                let repository = format!("local/{}", folder.file_name().unwrap_or_default().display());
                return Ok(Self::placeholder(family, repository, Some(folder)));
            }
            None if family.takes_pictures() && is_hub_name(name) && !path.exists() => {
                return Ok(Self::placeholder(family, name.into(), None));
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
            let version = manifest.version;
            return Err(refuse(format!("its manifest is version {version}, and this release reads {FORMAT_VERSION}")));
        }
        if manifest.family != family {
            return Err(refuse(format!("it is of the family {:?}, where {family:?} is needed", manifest.family)));
        }
        Self { base_folder, ..manifest }.validated().map_err(refuse)
    }

    /// A placeholder for a model that has no manifest, which [`Self::resolve`] completes.
    fn placeholder(family: Family, repository: String, folder: Option<PathBuf>) -> Self {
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
            base_folder: None,
            is_placeholder: true,
            folder,
        }
    }

    fn validated(self) -> Result<Self, String> {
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

    /// Whether the manifest names a motion head.
    pub fn has_motion(&self) -> bool {
        self.motion.is_some()
    }

    fn hub_file<'a>(&'a self, name: &'a str) -> HubFile<'a> {
        HubFile { repository: &self.repository, revision: self.revision.as_deref(), name }
    }

    /// The path of `file`: under `folder` if one is named, and otherwise in the hub's cache.
    fn locate(&self, file: &str, folder: Option<&Path>) -> Result<PathBuf> {
        let repository = &self.repository;
        let local_folder = self.folder.clone().or_else(|| Some(folder?.join(repository)));
        match local_folder.map(|folder| folder.join(file)) {
            Some(path) if path.exists() => Ok(path),
            Some(path) => Err(Error::Model(format!("{} is missing", path.display()))),
            None => self.hub_file(file).find()?.ok_or_else(|| {
                Error::Model(format!("{file} of {repository} has not been downloaded; run `egosense models`"))
            }),
        }
    }

    /// Locates `file`, and checks its SHA-256 against the manifest.
    fn verified_path(&self, file: &str, folder: Option<&Path>) -> Result<PathBuf> {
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
        if self.is_placeholder && self.folder.is_none() {
            let fetch = |file: &str| {
                self.locate(file, None).or_else(|_| {
                    tracing::info!("downloading {file} of {}", self.repository);
                    self.hub_file(file).download(None)?;
                    self.locate(file, None)
                })
            };
            published::describe(self.family, &fetch)?;
        }
        for (file, sha256) in &self.files {
            if self.verified_path(file, None).is_err() {
                tracing::info!("downloading {file} of {} ({})", self.repository, self.licence);
                self.hub_file(file).download(Some(sha256))?;
            }
        }
        Ok(())
    }

    /// Locates and verifies every file, and returns the complete manifest with the files' paths.
    pub(super) fn resolve(self, folder: Option<&Path>) -> Result<(Self, BTreeMap<String, PathBuf>)> {
        if self.is_placeholder {
            return self.resolve_published(folder);
        }
        let paths = self
            .files
            .keys()
            .map(|file| Ok((file.clone(), self.verified_path(file, folder)?)))
            .collect::<Result<_>>()?;
        Ok((self, paths))
    }

    /// If the weights are those of a built-in model, that model's manifest is used, so that our heads apply.
    fn resolve_published(self, folder: Option<&Path>) -> Result<(Self, BTreeMap<String, PathBuf>)> {
        let Published { paths, preprocess } = published::describe(self.family, &|file| self.locate(file, folder))?;
        let hashed = paths.iter().map(|(file, path)| Ok((file.clone(), cache::sha256(path)?)));
        let files: BTreeMap<_, _> = hashed.collect::<Result<_>>()?;
        let name = self.repository.clone();
        let manifest = match built_in(self.family).find(|(_, known)| known.files.get(WEIGHTS) == files.get(WEIGHTS)) {
            Some((_, known)) => known,
            None => Self { files, preprocess, ..self },
        };
        let manifest =
            manifest.validated().map_err(|why| Error::Setting(format!("the model {name} cannot be used: {why}")))?;
        Ok((manifest, paths))
    }
}
