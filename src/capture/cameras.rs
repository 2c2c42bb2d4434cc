//! The cameras that are attached.

use std::path::{Path, PathBuf};

use serde::Serialize;
use v4l::framesize::FrameSizeEnum;
use v4l::video::Capture;

use super::v4l2::guarded;

/// The driver of a Jetson's camera ports. Its raw Bayer pictures are read through Argus.
const TEGRA: &str = "tegra-video";

#[derive(Default, Serialize)]
pub struct Attached {
    /// What to give `run`. It is the same after a restart, where the system has such a name.
    pub source: String,
    pub device: String,
    pub name: String,
    pub driver: String,
    pub formats: Vec<Offer>,
    /// Why it cannot be asked.
    pub fault: Option<String>,
}

#[derive(Serialize)]
pub struct Offer {
    pub format: String,
    pub sizes: Vec<String>,
}

fn entries(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    paths
}

/// There is none for a node that gives metadata, or takes video.
fn describe(path: &Path) -> std::io::Result<Option<Attached>> {
    let device = v4l::Device::with_path(path)?;
    let about = device.query_caps()?;
    if !about.capabilities.contains(v4l::capability::Flags::VIDEO_CAPTURE) {
        return Ok(None);
    }
    let size = |size: v4l::FrameSize| match size.size {
        FrameSizeEnum::Discrete(one) => format!("{}x{}", one.width, one.height),
        FrameSizeEnum::Stepwise(any) => {
            format!("{}x{} to {}x{}", any.min_width, any.min_height, any.max_width, any.max_height)
        }
    };
    let offer = |offered: v4l::format::Description| Offer {
        format: offered.fourcc.repr.escape_ascii().to_string(),
        sizes: device.enum_framesizes(offered.fourcc).into_iter().flatten().map(size).collect(),
    };
    let formats = device.enum_formats()?.into_iter().map(offer).collect();
    Ok(Some(Attached { name: about.card, driver: about.driver, formats, ..Attached::default() }))
}

pub fn attached() -> Vec<Attached> {
    let links = entries("/dev/v4l/by-id");
    let mut ports = 0..;
    let nodes = entries("/dev").into_iter().filter(|path| path.to_string_lossy().starts_with("/dev/video"));
    let one = |path: PathBuf| {
        let unknown = |error: std::io::Error| Some(Attached { fault: Some(error.to_string()), ..Attached::default() });
        let camera = guarded(|| describe(&path)).unwrap_or_else(unknown)?;
        let stable = links.iter().find(|link| link.canonicalize().is_ok_and(|target| target == path)).unwrap_or(&path);
        let is_yuv = camera.formats.iter().any(|offer| ["YUYV", "UYVY", "NV16"].contains(&&*offer.format));
        let port = (camera.driver == TEGRA && !is_yuv).then(|| ports.next()).flatten();
        let source = port.map_or(stable.display().to_string(), |port| format!("csi://{port}"));
        Some(Attached { source, device: path.display().to_string(), ..camera })
    };
    nodes.filter_map(one).collect()
}
