//! Lists the attached V4L2 and CSI cameras, for `egosense cameras`.

use std::path::{Path, PathBuf};

use serde::Serialize;
use v4l::framesize::FrameSizeEnum;
use v4l::video::Capture;

use super::v4l2::catch_panic;

/// The driver of a Jetson's camera ports. Its raw Bayer pictures are read through Argus.
const TEGRA: &str = "tegra-video";

#[derive(Default, Serialize)]
pub struct CameraDevice {
    /// The source to give to `run`. It is a `/dev/v4l/by-id` link where there is one, since that survives a reboot.
    pub source: String,
    pub device: String,
    pub name: String,
    pub driver: String,
    pub formats: Vec<CameraFormatSizes>,
    /// Why the device could not be queried.
    pub fault: Option<String>,
}

/// A pixel format, and the sizes in which the camera offers it.
#[derive(Serialize)]
pub struct CameraFormatSizes {
    pub format: String,
    pub sizes: Vec<String>,
}

fn entries(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    paths
}

/// Returns `None` for a device node that captures no video, such as a metadata or an output node.
fn describe(path: &Path) -> std::io::Result<Option<CameraDevice>> {
    let device = v4l::Device::with_path(path)?;
    let metadata = device.query_caps()?;
    if !metadata.capabilities.contains(v4l::capability::Flags::VIDEO_CAPTURE) {
        return Ok(None);
    }
    let size = |size: v4l::FrameSize| match size.size {
        FrameSizeEnum::Discrete(one) => format!("{}x{}", one.width, one.height),
        FrameSizeEnum::Stepwise(any) => {
            format!("{}x{} to {}x{}", any.min_width, any.min_height, any.max_width, any.max_height)
        }
    };
    let offer = |offered: v4l::format::Description| CameraFormatSizes {
        format: offered.fourcc.repr.escape_ascii().to_string(),
        sizes: device.enum_framesizes(offered.fourcc).into_iter().flatten().map(size).collect(),
    };
    let formats = device.enum_formats()?.into_iter().map(offer).collect();
    Ok(Some(CameraDevice { name: metadata.card, driver: metadata.driver, formats, ..CameraDevice::default() }))
}

pub fn list_cameras() -> Vec<CameraDevice> {
    let links = entries("/dev/v4l/by-id");
    let mut ports = 0..;
    let nodes = entries("/dev").into_iter().filter(|path| path.to_string_lossy().starts_with("/dev/video"));
    let probe = |path: PathBuf| {
        let unknown =
            |error: std::io::Error| Some(CameraDevice { fault: Some(error.to_string()), ..CameraDevice::default() });
        let camera = catch_panic(|| describe(&path)).unwrap_or_else(unknown)?;
        let stable = links.iter().find(|link| link.canonicalize().is_ok_and(|target| target == path)).unwrap_or(&path);
        let is_yuv = camera.formats.iter().any(|offer| ["YUYV", "UYVY", "NV16"].contains(&&*offer.format));
        let port = (camera.driver == TEGRA && !is_yuv).then(|| ports.next()).flatten();
        let source = port.map_or(stable.display().to_string(), |port| format!("csi://{port}"));
        Some(CameraDevice { source, device: path.display().to_string(), ..camera })
    };
    nodes.filter_map(probe).collect()
}
