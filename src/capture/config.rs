//! The settings with which a source is read.

use crate::frame::{MAX_SIDE, Mount};
use crate::space::Topics;

/// A camera's picture size, written `1280x720`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolution {
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
}

impl Default for Resolution {
    fn default() -> Self {
        Self { width: 1280, height: 720 }
    }
}

impl std::str::FromStr for Resolution {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |side: &str| side.trim().parse().ok().filter(|side| (16..=MAX_SIDE as u32).contains(side));
        let sides = text.split_once(['x', 'X', '×']).and_then(|(width, height)| side(width).zip(side(height)));
        sides
            .map(|(width, height)| Self { width, height })
            .ok_or(format!("give WIDTHxHEIGHT, each from 16 to {MAX_SIDE}"))
    }
}

impl std::fmt::Display for Resolution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// A pixel format to ask a V4L2 camera for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CameraFormat {
    Nv12,
    Yuyv,
    Uyvy,
    Mjpeg,
}

#[derive(Clone)]
pub struct CaptureConfig {
    /// The frame rate to assume for frames with no timestamps, and to ask a camera for.
    pub fps: f64,
    pub resolution: Resolution,
    pub format: Option<CameraFormat>,
    pub hardware_decoding: bool,
    pub mount: Mount,
    pub topics: Topics,
}
