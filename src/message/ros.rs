//! The ROS 2 messages that are read or written, and their CDR encoding. Fields are in the order of the `.msg` files.

use byteorder::{BigEndian, LittleEndian};
use serde::{Deserialize, Serialize};

/// Plain CDR, little-endian.
pub const ENCAPSULATION: [u8; 4] = [0, 1, 0, 0];
/// DDS may pad a message with up to so many bytes.
const MAX_PADDING: usize = 7;

/// A message's type, as ROS 2 names it.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub package: &'static str,
    pub name: &'static str,
    /// Its RIHS01 hash, which Jazzy and later put in keys.
    pub hash: &'static str,
}

impl Kind {
    /// Whether it is the type with this name, as ROS 1, ROS 2 or DDS writes it.
    pub fn is(&self, name: &str) -> bool {
        // These have the same fields as a type that is read.
        let name = match name {
            "tf/tfMessage" => "tf2_msgs/TFMessage",
            "foxglove_msgs/CompressedImage" | "foxglove_msgs/msg/CompressedImage" => "foxglove_msgs/CompressedVideo",
            other => other,
        };
        let mut parts = name.split(['/', ':']);
        parts.next() == Some(self.package)
            && parts.next_back().is_some_and(|last| last.trim_end_matches('_') == self.name)
    }
}

const fn kind(package: &'static str, name: &'static str, hash: &'static str) -> Kind {
    Kind { package, name, hash }
}

pub const STRING: Kind = kind("std_msgs", "String", "df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18");
pub const IMAGE: Kind =
    kind("sensor_msgs", "Image", "d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47");
pub const COMPRESSED_IMAGE: Kind =
    kind("sensor_msgs", "CompressedImage", "15640771531571185e2efc8a100baf923961a4d15d5569652e6cb6691e8e371a");
pub const CAMERA_INFO: Kind =
    kind("sensor_msgs", "CameraInfo", "b3dfd68ff46c9d56c80fd3bd4ed22c7a4ddce8c8348f2f59c299e73118e7e275");
pub const POSE_STAMPED: Kind =
    kind("geometry_msgs", "PoseStamped", "10f3786d7d40fd2b54367835614bff85d4ad3b5dab62bf8bca0cc232d73b4cd8");
pub const TWIST_STAMPED: Kind =
    kind("geometry_msgs", "TwistStamped", "5f0fcd4f81d5d06ad9b4c4c63e3ea51b82d6ae4d0558f1d475229b1121db6f64");
pub const DETECTIONS: Kind =
    kind("vision_msgs", "Detection2DArray", "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968");

pub const COMPRESSED_VIDEO: Kind =
    kind("foxglove_msgs", "CompressedVideo", "32039eafc3770e589c86c4dabff9c392ce9955ebffd43f5f60763011d43d8d1d");
pub const POSE_WITH_COVARIANCE: Kind = kind(
    "geometry_msgs",
    "PoseWithCovarianceStamped",
    "26432f9803e43727d3c8f668d1fdb3c630f548af631e2f4e31382371bfea3b6e",
);
pub const ODOMETRY: Kind =
    kind("nav_msgs", "Odometry", "3cc97dc7fb7502f8714462c526d369e35b603cfc34d946e3f2eda2766dfec6e0");
pub const TRANSFORMS: Kind =
    kind("tf2_msgs", "TFMessage", "e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087");

pub const PICTURES: [Kind; 3] = [IMAGE, COMPRESSED_IMAGE, COMPRESSED_VIDEO];
pub const POSES: [Kind; 3] = [POSE_STAMPED, POSE_WITH_COVARIANCE, ODOMETRY];

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = ENCAPSULATION.to_vec();
    cdr_encoding::to_writer::<_, LittleEndian, _>(&mut bytes, message)
        .expect("every sequence has a length, and a Vec takes any write");
    bytes
}

/// A message, and the number of bytes that are left after it.
fn decode_start<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<(T, usize)> {
    let (encapsulation, body) = bytes.split_first_chunk()?;
    let read = match encapsulation {
        [0, 0, _, _] => cdr_encoding::from_bytes::<T, BigEndian>(body),
        [0, 1, _, _] => cdr_encoding::from_bytes::<T, LittleEndian>(body),
        _ => return None,
    };
    read.ok().map(|(message, used)| (message, body.len().saturating_sub(used)))
}

/// Reads a message, or its first fields.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    decode_start(bytes).map(|(message, _)| message)
}

/// Reads a message only if nothing follows it. CDR names no type, so this is what tells one type from another.
pub fn decode_whole<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    decode_start(bytes).filter(|(_, left)| *left <= MAX_PADDING).map(|(message, _)| message)
}

/// The start of every stamped message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    seconds: i32,
    nanoseconds: u32,
    pub frame_id: String,
}

impl Header {
    pub fn new(stamp_ns: u64, frame_id: &str) -> Self {
        let seconds = (stamp_ns / 1_000_000_000).try_into().unwrap_or(i32::MAX);
        Self { seconds, nanoseconds: (stamp_ns % 1_000_000_000) as u32, frame_id: frame_id.into() }
    }

    /// A simulator's clock starts at zero.
    pub fn time_ns(&self) -> u64 {
        u64::try_from(self.seconds).map_or(0, |seconds| seconds * 1_000_000_000 + u64::from(self.nanoseconds))
    }

    /// There is none if the sender left it at zero.
    pub fn stamp_ns(&self) -> Option<u64> {
        Some(self.time_ns()).filter(|&stamp| stamp > 0)
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Image<'a> {
    pub header: Header,
    pub height: u32,
    pub width: u32,
    pub encoding: String,
    pub is_bigendian: u8,
    pub step: u32,
    #[serde(with = "serde_bytes")]
    pub data: &'a [u8],
}

impl Image<'_> {
    /// Whether `data` holds every row, at so many bytes a pixel.
    pub fn is_whole(&self, pixel_bytes: usize) -> bool {
        let [width, height, step] = [self.width, self.height, self.step].map(|count| count as usize);
        width.min(height) > 0 && step >= width * pixel_bytes && self.data.len() >= step * height
    }
}

#[derive(Serialize, Deserialize)]
pub struct CompressedImage<'a> {
    pub header: Header,
    pub format: String,
    #[serde(with = "serde_bytes")]
    pub data: &'a [u8],
}

/// Its `timestamp` and `frame_id` are laid out as a header is.
#[derive(Deserialize)]
pub struct CompressedVideo<'a> {
    pub header: Header,
    #[serde(with = "serde_bytes")]
    pub data: &'a [u8],
    pub format: String,
}

/// Up to the last field that is used.
#[derive(Deserialize)]
pub struct CameraInfo {
    _header: Header,
    pub height: u32,
    pub width: u32,
    pub distortion_model: String,
    pub d: Vec<f64>,
    pub k: [f64; 9],
    _r: [f64; 9],
    pub p: [f64; 12],
    _binning: [u32; 2],
    /// The region of interest: its x and y offsets, its height and its width. It is all zeros for the whole picture.
    pub roi: [u32; 4],
}

/// `orientation` is a quaternion, as x, y, z, w.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    pub position: [f64; 3],
    pub orientation: [f64; 4],
}

impl Pose {
    pub fn at(position: [f64; 3]) -> Self {
        Self { position, orientation: [0.0, 0.0, 0.0, 1.0] }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoseStamped {
    pub header: Header,
    pub pose: Pose,
}

type Covariance = [[f64; 6]; 6];

#[derive(Deserialize)]
pub struct PoseWithCovarianceStamped {
    pub stamped: PoseStamped,
    _covariance: Covariance,
}

/// A translation and a rotation are laid out as a pose is.
#[derive(Deserialize)]
pub struct TransformStamped {
    pub header: Header,
    pub child_frame_id: String,
    pub pose: Pose,
}

#[derive(Deserialize)]
pub struct Odometry {
    pub transform: TransformStamped,
    _covariance: Covariance,
    _twist: [f64; 6],
    _twist_covariance: Covariance,
}

#[derive(Serialize)]
pub struct TwistStamped {
    pub header: Header,
    pub linear: [f64; 3],
    pub angular: [f64; 3],
}

#[derive(Serialize)]
pub struct Hypothesis {
    pub class_id: String,
    pub score: f64,
    pub pose: Pose,
    pub covariance: Covariance,
}

#[derive(Serialize)]
pub struct Detection {
    pub header: Header,
    pub results: Vec<Hypothesis>,
    pub centre: [f64; 2],
    pub theta: f64,
    pub size: [f64; 2],
    pub id: String,
}

#[derive(Serialize)]
pub struct Detections {
    pub header: Header,
    pub detections: Vec<Detection>,
}
