//! Parses a source's name, and opens the reader for it.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::{
    CaptureConfig, Destination, FrameReader, FrameSubscription, animation, argus, bag, demo, photos, pipeline,
    unreadable, unsupported, v4l2,
};
use crate::text::redact_passwords;
use crate::{Error, Result};

/// Where frames come from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Source {
    /// `demo:`, an eight-second drawn scene in which the camera and a ball move.
    Demo,
    /// A video, a photo, a folder of frames, a recording or a ROS bag.
    Path(PathBuf),
    /// `/dev/videoN`.
    Camera(PathBuf),
    /// `csi://N`, a Jetson's camera port.
    Csi(u32),
    /// `rtsp://…`.
    Rtsp(String),
    /// `gst:PIPELINE`, a GStreamer pipeline that ends in video.
    Pipeline(String),
    /// `zenoh:KEY`, on which `egosense stream` or any other program publishes JPEG or PNG pictures.
    Zenoh(FrameSubscription),
    /// `ros:TOPIC`, a ROS 2 topic of pictures. Only the command reads it.
    #[doc(hidden)]
    Ros(FrameSubscription),
    /// `http://…` or `https://…`, a camera that serves MJPEG.
    Http(String),
}

impl Source {
    /// Parses a source as the command line gives it, without opening it.
    pub fn parse(name: impl AsRef<OsStr>) -> Result<Self> {
        let path = PathBuf::from(name.as_ref());
        let text = path.to_string_lossy().into_owned();
        let (scheme, rest) = text.split_once(':').unwrap_or(("", ""));
        Ok(match scheme.to_lowercase().as_str() {
            _ if text.starts_with("/dev/video") || text.starts_with("/dev/v4l/") => Self::Camera(path),
            _ if path.exists() => Self::Path(path),
            "demo" => Self::Demo,
            "gst" => Self::Pipeline(rest.into()),
            scheme @ ("rtsp" | "rtsps" | "rtspt") => Self::Rtsp(format!("{scheme}:{rest}")),
            scheme @ ("http" | "https") => Self::Http(format!("{scheme}:{rest}")),
            "csi" => Self::Csi(
                (rest.trim_start_matches('/').parse())
                    .map_err(|_| Error::Source(format!("{text} needs a camera number, as in csi://0")))?,
            ),
            "zenoh" => Self::Zenoh(FrameSubscription::new(rest)),
            "ros" => Self::Ros(FrameSubscription::new(rest)),
            _ if rest.starts_with("//") => {
                return Err(Error::Source(format!(
                    "{scheme}: sources are not supported; use a path, /dev/videoN, csi://N, rtsp://, http://, gst:, zenoh: or ros:"
                )));
            }
            _ => Self::Path(path),
        })
    }

    /// Whether its frames are sent to us, by a peer that may start later than we do.
    pub(crate) fn is_subscription(&self) -> bool {
        matches!(self, Self::Zenoh(_) | Self::Ros(_))
    }

    /// Whether it is a camera or a stream, which may be plugged in or started after we are.
    pub(super) fn may_come_later(&self) -> bool {
        matches!(self, Self::Camera(_) | Self::Csi(_) | Self::Rtsp(_) | Self::Http(_) | Self::Pipeline(_))
    }

    /// Whether it is a ROS bag or a recording, which has topics.
    pub(crate) fn is_bag(&self) -> bool {
        matches!(self, Self::Path(path) if bag::files(path).is_some())
    }

    /// Whether it is read through Argus, which must be [closed](argus::close_cameras) before the process ends.
    pub(crate) fn uses_argus(&self) -> bool {
        matches!(self, Self::Csi(_)) || matches!(self, Self::Pipeline(text) if text.contains(argus::ELEMENT))
    }

    pub(super) fn open(&self, config: &CaptureConfig, destination: &Destination) -> Result<Box<dyn FrameReader>> {
        let opened = match self {
            Self::Demo => Ok(Box::new(demo::Demo::new()) as Box<dyn FrameReader>),
            Self::Path(path) => open_path(path, config, destination),
            Self::Camera(path) => v4l2::Camera::open(path, config, destination).map(boxed),
            Self::Csi(sensor) => {
                pipeline::Pipeline::csi(*sensor, config.resolution, config.fps, destination).map(boxed)
            }
            Self::Rtsp(url) => pipeline::Pipeline::rtsp(url, config.hardware_decoding, destination).map(boxed),
            Self::Http(url) => pipeline::Pipeline::http(url, destination).map(boxed),
            Self::Pipeline(description) => pipeline::Pipeline::custom(description, destination).map(boxed),
            Self::Zenoh(subscription) | Self::Ros(subscription) => subscription.open().map(boxed),
        };
        opened.map_err(|error| self.name_in_error(error))
    }

    /// Puts the source's name before a reader's error, which is the rest of a sentence. It adds advice where there is
    /// some, and removes passwords.
    pub(super) fn name_in_error(&self, error: Error) -> Error {
        let explanation = match (self, &error) {
            (Self::Path(path), Error::Source(why)) if why.contains("be decoded") => unsupported::explain(path),
            _ => None,
        };
        match explanation.map_or(error, Error::Source) {
            Error::Source(why) if matches!(self, Self::Csi(_)) && why.contains("no element") => {
                Error::Source(format!("{self} needs a Jetson with NVIDIA's GStreamer elements: it {why}"))
            }
            Error::Source(why) if matches!(self, Self::Csi(_)) && !argus::is_diagnosis(&why) => {
                Error::Source(format!("{self} {why}; {}", argus::ADVICE))
            }
            Error::Source(why) if matches!(self, Self::Http(_)) && why.contains("demultiplex") => {
                Error::Source(format!(
                    "{self} is not a stream of MJPEG; give the camera's stream and not its page, or download a file first"
                ))
            }
            Error::Source(why) => Error::Source(format!("{self} {}", redact_passwords(&why))),
            other => other,
        }
    }
}

fn boxed(reader: impl FrameReader + 'static) -> Box<dyn FrameReader> {
    Box::new(reader)
}

fn open_path(
    path: &std::path::Path,
    config: &CaptureConfig,
    destination: &Destination,
) -> Result<Box<dyn FrameReader>> {
    let metadata = std::fs::metadata(path).map_err(unreadable)?;
    let fps = config.fps;
    if let Some(files) = bag::files(path) {
        bag::Bag::open(files, &config.topics).map(boxed)
    } else if metadata.is_dir() {
        photos::Photos::folder(path, fps).map(boxed)
    } else if !metadata.is_file() {
        Err(Error::Source("is not a file or a folder; for a pipe, use gst:fdsrc".into()))
    } else if metadata.len() == 0 {
        Err(Error::Source("is empty".into()))
    } else if animation::is_animated(path) {
        animation::Animation::open(path).map(boxed)
    } else if photos::is_photo(path).map_err(unreadable)? {
        Ok(boxed(photos::Photos::new(vec![path.into()], fps)))
    } else {
        pipeline::Pipeline::file(path, fps, destination).map(boxed)
    }
}

/// Shows the source as it was named, without any password.
impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Demo => write!(f, "demo:"),
            // It may be a mistyped URL.
            Self::Path(path) if !path.exists() => write!(f, "{}", redact_passwords(&path.to_string_lossy())),
            Self::Path(path) | Self::Camera(path) => write!(f, "{}", path.display()),
            Self::Csi(sensor) => write!(f, "csi://{sensor}"),
            Self::Rtsp(url) | Self::Http(url) => write!(f, "{}", redact_passwords(&url.replace(' ', "%20"))),
            Self::Pipeline(description) => write!(f, "gst:{}", redact_passwords(description)),
            Self::Zenoh(subscription) => write!(f, "zenoh:{}", subscription.key()),
            Self::Ros(subscription) => write!(f, "ros:{}", subscription.key()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_never_shown_with_its_password() {
        let shown = |name| Source::parse(name).unwrap().to_string();
        assert_eq!(shown("rtsp://admin:p@ss w/rd@camera:554/live"), "rtsp://camera:554/live");
        assert_eq!(
            shown("gst:rtspsrc location=rtsp://a:b@c/d user-pw=secret ! x"),
            "gst:rtspsrc location=rtsp://c/d user-pw=… ! x"
        );
        for name in [
            "rtsp://camera/live?user=admin&Password=hunter2&channel=1",
            "rtsp://camera/user=admin_password=hunter2_channel=1",
            "rtsp://camera/live?pwd=hunter2",
            "gst:rtspsrc user-pw = \"my hunter2\" ! x",
            "gst:rtspsrc location=\"rtsp://admin:my hunter2@camera/live\" ! x",
            "gst:srtsrc\turi=srt://camera?passphrase=hunter2",
            "admin:hunter2@camera/live",
            "rtsp:/admin:hunter2@camera/live",
            "rtps://admin:hunter2@camera/live",
            "rtsp//admin:hunter2@camera/live",
        ] {
            let shown = Source::parse(name).map_or_else(|error| error.to_string(), |source| source.to_string());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
