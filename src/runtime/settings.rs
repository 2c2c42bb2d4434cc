//! [`Settings`], and the parts of the pipeline that are configured from them.

use std::path::PathBuf;

use crate::capture::{CameraFormat, CaptureConfig, Resolution};
use crate::compute::{Backend, Compute};
use crate::eval::baselines::{Ablation, Head};
use crate::frame::Mount;
use crate::motion::CameraRig;
use crate::nets::{
    DEFAULT_DETECTOR, DEFAULT_READER, DEFAULT_SPEECH, DEFAULT_VERIFIER, DEFAULT_VIDEO_LLM, DEFAULT_VOICE, Family,
    Manifest, Model, is_built_in_adapter,
};
use crate::query::{Checkpoints, Reasoner, Strategy};
use crate::scene::{Memory, NetworkDigests};
use crate::space::Topics;
use crate::{Error, Result};

/// At 30 frames a second and 720p, this is a little under one pixel a frame.
const STILL_SPEED: f32 = 0.02;
const FPS: f64 = 30.0;
const REASONER_TIMEOUT_S: f32 = 10.0;
/// This is enough for a few keyframes.
const MIN_BUDGET_MB: u32 = 2;
/// The names of `--detect` are limited because every keyframe is searched for each.
const MAX_DETECT_NAMES: usize = 16;

/// The settings of the library, each of which is also a flag of the command line.
///
/// Start from [`Settings::default`], and change the fields that you need.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Settings")]
#[non_exhaustive]
pub struct Settings {
    /// The back end that runs the models.
    #[arg(long, global = true, env = "EGOSENSE_BACKEND", default_value = "auto")]
    pub backend: Backend,
    /// The Video-LLM: smolvlm2-500m, smolvlm2-256m, smolvlm2-2.2b, a hub name, a folder or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_MODEL", default_value = DEFAULT_VIDEO_LLM)]
    pub model: String,
    /// The detector: owlvit-base-patch32, owlv2-base-patch16, a hub name, a folder or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_DETECTOR", default_value = DEFAULT_DETECTOR)]
    pub detector: String,
    /// The model that verifies doubtful boxes: siglip2-base, a hub name, a folder or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_VERIFIER", default_value = DEFAULT_VERIFIER)]
    pub verifier: String,
    /// A file of extra object names, separated by commas or line breaks, for lists and for tasks that name no object.
    #[arg(long, global = true, env = "EGOSENSE_NAMES", value_name = "FILE")]
    pub names: Option<PathBuf>,
    /// The weights that score objects, from `egosense eval fit`.
    #[arg(long, global = true, env = "EGOSENSE_SCORES", value_name = "FILE")]
    pub scores: Option<PathBuf>,
    /// Have a runtime track these objects and publish their boxes in every frame, such as "person, mug".
    #[arg(long, global = true, value_delimiter = ',', value_name = "NAMES")]
    pub detect: Vec<String>,
    /// The model that parses queries: minilm-l6, or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_READER", default_value = DEFAULT_READER)]
    pub reader: String,
    /// The speech-to-text model: whisper-base, or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_SPEECH_MODEL", default_value = DEFAULT_SPEECH)]
    pub speech_model: String,
    /// The text-to-speech voice of --speak: piper-ljspeech, or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_VOICE", default_value = DEFAULT_VOICE)]
    pub voice: String,
    /// Read weights from DIR/OWNER/MODEL/ instead of the Hugging Face cache.
    #[arg(long, global = true, env = "EGOSENSE_MODEL_DIR", value_name = "DIR")]
    pub model_dir: Option<PathBuf>,
    /// On the CPU, keep weights in f32 instead of quantising them to 8 bits.
    #[arg(long, global = true)]
    pub exact: bool,
    /// The speed below which motion is `still`, in picture widths per second.
    #[arg(long, global = true, default_value_t = STILL_SPEED, value_name = "SPEED")]
    pub still_speed: f32,
    /// The frame rate of a folder of pictures or of raw MJPEG, and the one to ask a V4L2 or CSI camera for.
    #[arg(long, global = true, default_value_t = FPS)]
    pub fps: f64,
    /// The picture size to ask a V4L2 or CSI camera for.
    #[arg(long, global = true, default_value_t, value_name = "WxH")]
    pub resolution: Resolution,
    /// The pixel format to ask a V4L2 camera for [default: the first that is fast enough]
    #[arg(long, global = true, value_name = "FORMAT")]
    pub camera_format: Option<CameraFormat>,
    /// Keep retrying a camera or a stream that is not available yet, and keep serving if a file fails.
    #[arg(long, global = true)]
    pub wait_for_source: bool,
    /// Decode RTSP with NVIDIA's hardware, where its GStreamer elements are installed.
    #[arg(long, global = true)]
    pub hardware_decoding: bool,
    /// Rotate the picture clockwise by 90, 180 or 270 degrees, to make it upright.
    #[arg(long, global = true, default_value_t, value_name = "DEGREES", allow_negative_numbers = true)]
    pub rotate: i32,
    /// Flip the picture horizontally, after any rotation.
    #[arg(long, global = true)]
    pub mirror: bool,
    /// Refuse to load models that need more RAM than this, or than is free. 0 skips the check.
    #[arg(long, global = true, value_name = "MB")]
    pub ram: Option<u32>,
    /// The head that estimates motion from the projector's frame-to-frame deltas.
    #[arg(long, global = true, default_value = "flow")]
    pub head: Head,
    /// The camera's calibration, in TOML or in the YAML of ROS, Kalibr or OpenCV. It adds angular velocity to the motion.
    #[arg(long, global = true, env = "EGOSENSE_CALIBRATION", value_name = "FILE")]
    pub calibration: Option<PathBuf>,
    /// A mask image that is white where the robot's own body shows, and black elsewhere.
    #[arg(long, global = true, env = "EGOSENSE_MASK", value_name = "FILE")]
    pub mask: Option<PathBuf>,
    /// A DeltaDirect or self-reflection adapter for the Video-LLM. `deltadirect` is built in, for smolvlm2-256m.
    #[arg(long, global = true, env = "EGOSENSE_ADAPTER", value_name = "FILE")]
    pub adapter: Option<PathBuf>,
    /// Let the Video-LLM answer motion questions about a file from a few of its frames, instead of measuring.
    #[arg(long, global = true)]
    pub unmeasured: bool,
    /// Store the memory of what was seen in this folder, so that it survives a restart.
    #[arg(long, global = true, value_name = "DIR")]
    pub memory: Option<PathBuf>,
    /// The size limit of that memory, in RAM and again on disk [default: 256, or what the folder last had]
    #[arg(long, global = true, env = "EGOSENSE_MEMORY_BUDGET", value_name = "MB")]
    pub memory_budget: Option<u32>,
    /// Accept only the spoken queries that start with this wake phrase.
    #[arg(long, global = true, env = "EGOSENSE_WAKE", value_name = "PHRASE")]
    pub wake: Option<String>,
    /// A zenoh configuration in JSON5, for TLS, passwords and access rules.
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) zenoh_config: Option<PathBuf>,
    /// Switch off parts of the reasoning, for ablations.
    #[arg(long, global = true, value_delimiter = ',', value_name = "PARTS")]
    pub without: Vec<Ablation>,
    /// An OpenAI-compatible server whose model names what a task needs, and answers open questions from keyframes.
    #[arg(long, global = true, value_name = "URL", help_heading = "Reasoner")]
    pub reasoner: Option<String>,
    /// The reasoner's model [default: the first that its server lists]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Reasoner")]
    pub reasoner_model: Option<String>,
    /// How long to wait for the reasoner's reply, before answering without it.
    #[arg(long, global = true, default_value_t = REASONER_TIMEOUT_S, value_name = "SECONDS", help_heading = "Reasoner")]
    pub reasoner_timeout: f32,
    /// The image topic to read from a bag [default: its first in colour]
    #[arg(long, global = true, value_name = "TOPIC", help_heading = "ROS 2")]
    pub topic: Option<String>,
    /// The topic of aligned depth, which gives objects a 3D position [default: in a bag, the one with the same frame_id]
    #[arg(long, global = true, value_name = "TOPIC", help_heading = "ROS 2")]
    pub ros_depth: Option<String>,
    /// The topic of the images' CameraInfo [default: camera_info, beside the image topic]
    #[arg(long, global = true, value_name = "TOPIC", help_heading = "ROS 2")]
    pub ros_camera_info: Option<String>,
    /// A topic of Odometry, PoseStamped or PoseWithCovarianceStamped, to place objects in the map [default: /tf]
    #[arg(long, global = true, value_name = "TOPIC", help_heading = "ROS 2")]
    pub ros_pose: Option<String>,
    /// The TF frame whose pose that topic gives, such as base_link [default: Odometry's child, or else the camera's body]
    #[arg(long, global = true, value_name = "FRAME", help_heading = "ROS 2")]
    pub ros_pose_frame: Option<String>,
    /// The camera's optical frame in TF [default: the frames' frame_id]
    #[arg(long, global = true, value_name = "FRAME", help_heading = "ROS 2")]
    pub ros_optical_frame: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            model: DEFAULT_VIDEO_LLM.into(),
            detector: DEFAULT_DETECTOR.into(),
            verifier: DEFAULT_VERIFIER.into(),
            names: None,
            scores: None,
            detect: Vec::new(),
            reader: DEFAULT_READER.into(),
            speech_model: DEFAULT_SPEECH.into(),
            model_dir: None,
            exact: false,
            still_speed: STILL_SPEED,
            fps: FPS,
            resolution: Resolution::default(),
            camera_format: None,
            wait_for_source: false,
            hardware_decoding: false,
            rotate: 0,
            mirror: false,
            ram: None,
            head: Head::Flow,
            calibration: None,
            mask: None,
            adapter: None,
            unmeasured: false,
            voice: DEFAULT_VOICE.into(),
            memory: None,
            memory_budget: None,
            wake: None,
            zenoh_config: None,
            without: Vec::new(),
            reasoner: None,
            reasoner_model: None,
            reasoner_timeout: REASONER_TIMEOUT_S,
            topic: None,
            ros_depth: None,
            ros_camera_info: None,
            ros_pose: None,
            ros_pose_frame: None,
            ros_optical_frame: None,
        }
    }
}

impl Settings {
    /// Validates the settings, without loading a model or opening a source.
    pub(crate) fn check(&self) -> Result<()> {
        if !(self.still_speed.is_finite() && self.still_speed > 0.0) {
            return Err(Error::Setting(format!("the still speed must be above 0, not {}", self.still_speed)));
        }
        if !(0.001..=10_000.0).contains(&self.fps) {
            return Err(Error::Setting(format!("the frame rate must be from 0.001 to 10000, not {}", self.fps)));
        }
        if self.rotate % 90 != 0 {
            return Err(Error::Setting(format!("the rotation must be 0, 90, 180 or 270, not {}", self.rotate)));
        }
        if let Some(budget) = self.memory_budget.filter(|budget| *budget < MIN_BUDGET_MB) {
            return Err(Error::Setting(format!("the memory budget must be at least {MIN_BUDGET_MB} MB, not {budget}")));
        }
        if let Some(folder) = self.memory.as_ref().filter(|folder| folder.exists() && !folder.is_dir()) {
            return Err(Error::Setting(format!("the memory {} is not a folder", folder.display())));
        }
        if self.wake.as_ref().is_some_and(|phrase| !phrase.chars().any(char::is_alphanumeric)) {
            return Err(Error::Setting("the wake phrase has no words".into()));
        }
        if !self.detect.is_empty() && !(1..=MAX_DETECT_NAMES).contains(&self.detect_names().len()) {
            return Err(Error::Setting(format!("--detect takes 1 to {MAX_DETECT_NAMES} names, separated by commas")));
        }
        if let Some(adapter) =
            self.adapter.as_ref().filter(|adapter| !adapter.is_file() && !is_built_in_adapter(adapter))
        {
            return Err(Error::Setting(format!("the adapter {} is not a file", adapter.display())));
        }
        self.open_reasoner()?;
        Ok(())
    }

    /// Returns the query strategy, with the ablations in `without` applied.
    pub(crate) fn strategy(&self) -> Strategy {
        self.without.iter().fold(Strategy::default(), |strategy, ablation| ablation.apply(strategy))
    }

    /// Creates the reasoner's client, if one is configured. This sends no request.
    pub(crate) fn open_reasoner(&self) -> Result<Option<Reasoner>> {
        self.reasoner
            .as_deref()
            .map(|url| Reasoner::new(url, self.reasoner_model.clone(), self.reasoner_timeout))
            .transpose()
    }

    /// Returns the names in `detect`, in lower case, sorted and without duplicates.
    pub(crate) fn detect_names(&self) -> Vec<String> {
        let names = self.detect.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_lowercase());
        let names = names.filter(|name| name.chars().any(char::is_alphanumeric));
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Validates the settings, chooses the back end, and logs the choice with its reason.
    pub(crate) fn compute(&self) -> Result<Compute> {
        self.check()?;
        let compute = Compute::select(self.backend, self.exact)?;
        tracing::info!("back end: {} ({})", compute.name(), compute.reason());
        Ok(compute)
    }

    pub(crate) fn manifest(&self, family: Family) -> Result<Manifest> {
        let name = match family {
            Family::Smolvlm => &self.model,
            Family::Owlvit => &self.detector,
            Family::Whisper => &self.speech_model,
            Family::Piper => &self.voice,
            Family::Bert => &self.reader,
            Family::Siglip => &self.verifier,
        };
        Manifest::find(name, family)
    }

    /// Opens the files of the chosen model of a family, with the adapter if it applies to that family.
    pub(crate) fn open(&self, family: Family) -> Result<Model> {
        let mut model = self.manifest(family)?.open(self.model_dir.as_deref())?;
        model.adapter = self.adapter.clone().filter(|_| matches!(family, Family::Smolvlm | Family::Bert));
        Ok(model)
    }

    /// Returns the default Video-LLM's manifest if the chosen one has no motion head, and so falls back on the default's.
    pub(crate) fn motion_fallback_model(&self) -> Result<Option<Manifest>> {
        if self.open(Family::Smolvlm)?.manifest.has_motion() {
            return Ok(None);
        }
        Manifest::find(DEFAULT_VIDEO_LLM, Family::Smolvlm).map(Some)
    }

    /// Opens the Video-LLM from whose first layer motion is estimated.
    pub(crate) fn open_motion(&self) -> Result<Model> {
        match self.motion_fallback_model()? {
            Some(fallback) => fallback.open(self.model_dir.as_deref()),
            None => self.open(Family::Smolvlm),
        }
    }

    /// Opens the stored memory if `memory` names a folder, or else creates an empty one in RAM.
    pub(crate) fn open_memory(&self, checkpoints: &Checkpoints) -> Result<Memory> {
        let networks = NetworkDigests { detector: checkpoints.detector.hash(), verifier: checkpoints.verifier.hash() };
        match &self.memory {
            Some(folder) => Memory::open(folder, self.memory_budget, Some(networks)),
            None => Ok(Memory::new(self.memory_budget)),
        }
    }

    pub(crate) fn capture(&self) -> CaptureConfig {
        let Self { fps, resolution, camera_format: format, hardware_decoding, rotate, mirror, .. } = *self;
        CaptureConfig {
            fps,
            resolution,
            format,
            hardware_decoding,
            mount: Mount { quarters: (rotate / 90).rem_euclid(4) as u8, mirror },
            topics: Topics {
                frames: self.topic.clone(),
                depth: self.ros_depth.clone(),
                camera_info: self.ros_camera_info.clone(),
                pose: self.ros_pose.clone(),
                pose_child_frame: self.ros_pose_frame.clone(),
                optical_frame: self.ros_optical_frame.clone(),
            },
        }
    }

    /// Loads the camera's calibration and the mask of the robot's body.
    pub(crate) fn rig(&self) -> Result<CameraRig> {
        CameraRig::load(self.calibration.as_deref(), self.topic.as_deref(), self.mask.as_deref(), self.capture().mount)
    }
}
