//! Sources of frames: files, photos, bags, cameras, streams, peers, and a built-in scene.

mod animation;
mod argus;
pub mod audio;
pub mod bag;
pub mod cameras;
mod caps;
mod console;
mod container;
mod demo;
mod destination;
mod digest;
mod feed;
mod heif;
mod jetson;
pub mod jpeg;
mod mount;
mod mp4;
mod nvmm;
mod packets;
pub mod photos;
mod pipeline;
pub mod ros_image;
mod setup;
mod stream;
mod subscription;
mod unsupported;
mod v4l2;
pub mod video_writer;

use std::ffi::OsStr;
use std::path::PathBuf;

pub use argus::close_cameras;
pub use console::reserve_stdout;
use destination::{Destination, Nvmm};
pub use feed::{Feed, Next};
pub use packets::{PacketDecoder, PacketFeed};
pub use pipeline::start_gstreamer;
pub use setup::{CameraFormat, CaptureConfig, Resolution};
pub use stream::Stream;
pub use subscription::FrameSubscription;

use crate::text::without_passwords;
use crate::{Error, Frame, Result};

/// What came of waiting for a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// The frame has been filled.
    Frame,
    /// Nothing yet. Ask again.
    Waiting,
    /// There are no more.
    End,
}

/// An open source.
trait Reader: Send {
    /// Fills `frame`, whose `t` may count from any moment.
    fn read(&mut self, frame: &mut Frame) -> Result<Read>;

    /// Whether frames come at their own pace, rather than as fast as they are read.
    fn is_live(&self) -> bool;

    /// Whether its frames come from another program, which may close and come back. That is known after the first.
    fn has_sender(&self) -> bool {
        false
    }

    /// The frames that it has lost or passed over since this was last asked.
    fn skipped(&mut self) -> u64 {
        0
    }

    /// Whether its frames have been turned for their camera's mounting already.
    fn is_upright(&self) -> bool {
        false
    }
}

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
    /// Reads a source as the command line gives it. It is not opened yet.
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
    pub(crate) fn is_sent(&self) -> bool {
        matches!(self, Self::Zenoh(_) | Self::Ros(_))
    }

    /// Whether it is a camera or a stream, which may be plugged in or started after we are.
    fn may_come_later(&self) -> bool {
        matches!(self, Self::Camera(_) | Self::Csi(_) | Self::Rtsp(_) | Self::Http(_) | Self::Pipeline(_))
    }

    /// Whether it is a ROS bag or a recording, which has topics.
    pub(crate) fn is_bag(&self) -> bool {
        matches!(self, Self::Path(path) if bag::files(path).is_some())
    }

    /// Whether it is read through Argus, which must be [closed](close_cameras) before the process ends.
    pub(crate) fn uses_argus(&self) -> bool {
        matches!(self, Self::Csi(_)) || matches!(self, Self::Pipeline(text) if text.contains(argus::ELEMENT))
    }

    fn open(&self, setup: &CaptureConfig, destination: &Destination) -> Result<Box<dyn Reader>> {
        let opened = match self {
            Self::Demo => Ok(Box::new(demo::Demo::new()) as Box<dyn Reader>),
            Self::Path(path) => open_path(path, setup, destination),
            Self::Camera(path) => v4l2::Camera::open(path, setup, destination).map(boxed),
            Self::Csi(sensor) => pipeline::Pipeline::csi(*sensor, setup.resolution, setup.fps, destination).map(boxed),
            Self::Rtsp(url) => pipeline::Pipeline::rtsp(url, setup.hardware_decoding, destination).map(boxed),
            Self::Http(url) => pipeline::Pipeline::http(url, destination).map(boxed),
            Self::Pipeline(description) => pipeline::Pipeline::custom(description, destination).map(boxed),
            Self::Zenoh(subscription) | Self::Ros(subscription) => subscription.open().map(boxed),
        };
        opened.map_err(|error| self.blame(error))
    }

    /// Readers say what is wrong; this says with what.
    fn blame(&self, error: Error) -> Error {
        let is_undecodable = matches!(&error, Error::Source(why) if why.contains("be decoded"));
        let known =
            if let (Self::Path(path), true) = (self, is_undecodable) { unsupported::explain(path) } else { None };
        match known.map_or(error, Error::Source) {
            Error::Source(why) if matches!(self, Self::Csi(_)) && why.contains("no element") => {
                Error::Source(format!("{self} needs a Jetson with NVIDIA's GStreamer elements: it {why}"))
            }
            Error::Source(why) if matches!(self, Self::Csi(_)) && !argus::is_complaint(&why) => {
                Error::Source(format!("{self} {why}; {}", argus::ADVICE))
            }
            Error::Source(why) if matches!(self, Self::Http(_)) && why.contains("demultiplex") => {
                Error::Source(format!(
                    "{self} is not a stream of MJPEG; give the camera's stream and not its page, or download a file first"
                ))
            }
            Error::Source(why) => Error::Source(format!("{self} {}", without_passwords(&why))),
            other => other,
        }
    }
}

fn boxed(reader: impl Reader + 'static) -> Box<dyn Reader> {
    Box::new(reader)
}

fn unreadable(error: std::io::Error) -> Error {
    Error::Source(match error.kind() {
        std::io::ErrorKind::NotFound => "does not exist".into(),
        _ => format!("cannot be read: {error}"),
    })
}

fn open_path(path: &std::path::Path, setup: &CaptureConfig, destination: &Destination) -> Result<Box<dyn Reader>> {
    let about = std::fs::metadata(path).map_err(unreadable)?;
    let fps = setup.fps;
    if let Some(files) = bag::files(path) {
        bag::Bag::open(files, &setup.topics).map(boxed)
    } else if about.is_dir() {
        photos::Photos::folder(path, fps).map(boxed)
    } else if !about.is_file() {
        Err(Error::Source("is not a file or a folder; for a pipe, use gst:fdsrc".into()))
    } else if about.len() == 0 {
        Err(Error::Source("is empty".into()))
    } else if animation::is_animated(path) {
        animation::Animation::open(path).map(boxed)
    } else if photos::is_photo(path).map_err(unreadable)? {
        Ok(boxed(photos::Photos::new(vec![path.into()], fps)))
    } else {
        pipeline::Pipeline::file(path, fps, destination).map(boxed)
    }
}

/// The source as it was named, less any password.
impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Demo => write!(f, "demo:"),
            // It may be a mistyped URL.
            Self::Path(path) if !path.exists() => write!(f, "{}", without_passwords(&path.to_string_lossy())),
            Self::Path(path) | Self::Camera(path) => write!(f, "{}", path.display()),
            Self::Csi(sensor) => write!(f, "csi://{sensor}"),
            Self::Rtsp(url) | Self::Http(url) => write!(f, "{}", without_passwords(&url.replace(' ', "%20"))),
            Self::Pipeline(description) => write!(f, "gst:{}", without_passwords(description)),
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
