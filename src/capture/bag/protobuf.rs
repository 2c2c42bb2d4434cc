//! The pictures that Foxglove's SDK writes to MCAP in Protobuf, as the ROS messages that they mirror.

use prost::Message;

use crate::message::ros::{self, Header};

#[derive(Message)]
struct Timestamp {
    #[prost(int64, tag = 1)]
    seconds: i64,
    #[prost(int32, tag = 2)]
    nanos: i32,
}

#[derive(Message)]
struct CompressedImage {
    #[prost(message, tag = 1)]
    timestamp: Option<Timestamp>,
    #[prost(bytes, tag = 2)]
    data: Vec<u8>,
    #[prost(string, tag = 3)]
    format: String,
    #[prost(string, tag = 4)]
    frame_id: String,
}

#[derive(Message)]
struct CompressedVideo {
    #[prost(message, tag = 1)]
    timestamp: Option<Timestamp>,
    #[prost(string, tag = 2)]
    frame_id: String,
    #[prost(bytes, tag = 3)]
    data: Vec<u8>,
    #[prost(string, tag = 4)]
    format: String,
}

pub fn is_picture(type_name: &str) -> bool {
    ["foxglove.CompressedImage", "foxglove.CompressedVideo"].contains(&type_name)
}

/// Converts a message to a `sensor_msgs/CompressedImage` in CDR. Returns `None` if it is damaged.
pub fn to_cdr(type_name: &str, message: &[u8]) -> Option<Vec<u8>> {
    let CompressedImage { timestamp, data, format, frame_id } = if type_name.ends_with("Video") {
        let CompressedVideo { timestamp, frame_id, data, format } = CompressedVideo::decode(message).ok()?;
        CompressedImage { timestamp, data, format, frame_id }
    } else {
        CompressedImage::decode(message).ok()?
    };
    let Timestamp { seconds, nanos } = timestamp.unwrap_or_default();
    let stamp_ns = seconds.saturating_mul(1_000_000_000).saturating_add(nanos.into());
    let header = Header::new(stamp_ns.try_into().unwrap_or(0), &frame_id);
    Some(ros::encode(&ros::CompressedImage { header, format, data: &data }))
}
