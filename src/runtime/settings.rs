//! What a user can choose.

use std::path::PathBuf;

use crate::compute::{Backend, Compute};
use crate::nets::{DEFAULT_DETECTOR, DEFAULT_VIDEO_LLM, Family, Manifest, Model};
use crate::{Error, Result};

/// At 30 frames a second and 720p, a little under one pixel a frame.
const STILL_SPEED: f32 = 0.02;
const FPS: f64 = 30.0;

/// Settings, shared by the library and the command line. Start from the default and change fields.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Settings")]
#[non_exhaustive]
pub struct Settings {
    /// Where networks and kernels run.
    #[arg(long, global = true, env = "EGOSENSE_BACKEND", default_value = "auto")]
    pub backend: Backend,
    /// The Video-LLM: smolvlm2-500m, smolvlm2-256m, or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_MODEL", default_value = DEFAULT_VIDEO_LLM)]
    pub model: String,
    /// The detector: owlvit-base-patch32, or a manifest file.
    #[arg(long, global = true, env = "EGOSENSE_DETECTOR", default_value = DEFAULT_DETECTOR)]
    pub detector: String,
    /// Read weights from DIR/OWNER/MODEL/ instead of the Hugging Face cache.
    #[arg(long, global = true, env = "EGOSENSE_MODEL_DIR", value_name = "DIR")]
    pub model_dir: Option<PathBuf>,
    /// On the CPU, keep weights in f32 instead of 8 bits.
    #[arg(long, global = true)]
    pub exact: bool,
    /// Anything slower is `still`, in picture widths per second.
    #[arg(long, global = true, default_value_t = STILL_SPEED, value_name = "SPEED")]
    pub still_speed: f32,
    /// The frame rate of a folder of pictures.
    #[arg(long, global = true, default_value_t = FPS)]
    pub fps: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            model: DEFAULT_VIDEO_LLM.into(),
            detector: DEFAULT_DETECTOR.into(),
            model_dir: None,
            exact: false,
            still_speed: STILL_SPEED,
            fps: FPS,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        if !(self.still_speed.is_finite() && self.still_speed > 0.0) {
            return Err(Error::Setting(format!("the still speed must be above 0, not {}", self.still_speed)));
        }
        if !(0.001..=10_000.0).contains(&self.fps) {
            return Err(Error::Setting(format!("the frame rate must be from 0.001 to 10000, not {}", self.fps)));
        }
        Ok(())
    }

    /// Chooses the back end, and says which and why.
    pub(crate) fn compute(&self) -> Result<Compute> {
        self.check()?;
        let compute = Compute::select(self.backend, self.exact)?;
        tracing::info!("back end: {} ({})", compute.name(), compute.reason());
        Ok(compute)
    }

    pub(crate) fn manifest(&self, family: Family) -> Result<Manifest> {
        Manifest::find(if family == Family::Smolvlm { &self.model } else { &self.detector }, family)
    }

    pub(crate) fn open(&self, family: Family) -> Result<Model> {
        self.manifest(family)?.open(self.model_dir.as_deref())
    }
}
