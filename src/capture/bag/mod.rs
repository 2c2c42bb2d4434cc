//! The frames of a ROS bag, or of a recording that `run --record` wrote. docs/bags.md says what is read.

mod clock;
mod companions;
mod log_once;
mod mcap;
mod messages;
mod protobuf;
mod ros1;
mod sqlite;
mod storage;
mod survey;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use clock::Clock;
use companions::Companions;
use log_once::warn_once;
pub use mcap::{FORMAT_VERSION, METADATA};
use messages::Messages;
pub use messages::files;
use storage::{BagError, Topic};
use survey::ImageTopic;

use super::ros_image::{Converter, Picture};
use super::{FrameReader, PacketDecoder, PacketFeed, Read};
use crate::message::ros::{self, Header};
use crate::space::{SensorSynchroniser, SpatialContext, Topics};
use crate::{Error, Frame, Result};

/// Pictures are read ahead, since a frame's depth and poses may be logged after it; but not past this many bytes.
const MAX_READ_AHEAD_BYTES: usize = 128 << 20;
/// The packets that are kept queued for a video decoder.
const PACKETS_AHEAD: u64 = 8;
/// Pictures that cannot be used are skipped, until there are this many in a row.
const MAX_UNUSABLE: u32 = 30;

/// What a frame has besides its pixels.
struct FrameMetadata {
    time_ns: u64,
    sender_ns: Option<u64>,
    spatial: Option<Arc<SpatialContext>>,
}

/// Reads one image topic of a bag, and joins its frames with their depth and poses.
pub(super) struct Bag {
    messages: Messages,
    image_topic: ImageTopic,
    clock: Clock,
    companions: Companions,
    /// The image messages that have been read ahead.
    ahead: VecDeque<(Vec<u8>, FrameMetadata)>,
    /// How reading ended. It is reported only after the pictures in `ahead` have been played.
    end: Option<Result<(), BagError>>,
    converter: Converter,
    video: Option<(PacketFeed<FrameMetadata>, PacketDecoder<FrameMetadata>)>,
    origin_ns: Option<u64>,
    /// The last frame's time.
    last_ns: Option<u64>,
    frames: u64,
    /// The number of unusable pictures since the last frame, and why the latest was unusable.
    unusable: Option<(u32, String)>,
}

impl Bag {
    /// `files` are the parts of one bag, in their order.
    pub fn open(files: Vec<PathBuf>, topics: &Topics) -> Result<Self> {
        let image_topic = survey::choose(&files, topics.frames.as_deref()).map_err(Error::Source)?;
        Ok(Self {
            messages: Messages::new(files),
            companions: Companions::new(&image_topic, topics),
            video: image_topic.codec.map(PacketDecoder::start).transpose()?,
            image_topic,
            clock: Clock::default(),
            ahead: VecDeque::new(),
            end: None,
            converter: Converter::default(),
            origin_ns: None,
            last_ns: None,
            frames: 0,
            unusable: None,
        })
    }

    fn next_picture(&mut self) -> Option<(Vec<u8>, FrameMetadata)> {
        while self.end.is_none()
            && self.ahead.len() < SensorSynchroniser::WINDOW
            && self.ahead.iter().map(|(message, _)| message.len()).sum::<usize>() < MAX_READ_AHEAD_BYTES
        {
            let is_chosen = |topic: &Topic| topic.name == self.image_topic.topic && topic.is_any(&ros::PICTURES);
            match self.messages.next(&mut |topic| is_chosen(topic) || self.companions.wants(topic)) {
                Ok(Some(message)) if is_chosen(&message.topic) => {
                    let header: Header = ros::decode(&message.data).unwrap_or_default();
                    let follows_stamps = self.image_topic.follows_stamps;
                    let stamp_ns = if follows_stamps { header.time_ns() } else { message.log_ns };
                    let metadata = FrameMetadata {
                        time_ns: self.clock.advance(stamp_ns, message.log_ns),
                        sender_ns: header.stamp_ns(),
                        spatial: follows_stamps.then(|| self.companions.sensors.add_frame(&header)),
                    };
                    self.ahead.push_back((message.data, metadata));
                }
                Ok(Some(message)) => self.companions.add(message),
                Ok(None) => self.end = Some(Ok(())),
                Err(error) => self.end = Some(Err(error)),
            }
        }
        let (message, mut metadata) = self.ahead.pop_front()?;
        // A video's parameter sets may rightly share a frame's stamp.
        if self.video.is_none() {
            metadata.time_ns = self.clock.spread(metadata.time_ns, self.ahead.iter().map(|(_, later)| later.time_ns));
        }
        Some((message, metadata))
    }

    fn warn_of_unusable(&mut self) {
        if let Some((_, why)) = self.unusable.take() {
            warn_once(&format!("a picture of the bag is left out: {why}"));
        }
    }

    fn decode(&mut self, frame: &mut Frame) -> Result<(Read, Option<FrameMetadata>), String> {
        while self.video.as_ref().is_none_or(|(feed, _)| feed.waiting() < PACKETS_AHEAD) {
            let Some((message, metadata)) = self.next_picture() else {
                if let Some((feed, _)) = &self.video {
                    feed.finish();
                }
                break;
            };
            let converted = match (Picture::parse(&message), &self.video) {
                (Ok((_, Picture::Packet(packet, _))), Some((feed, _))) => {
                    feed.push(packet, metadata.time_ns, metadata);
                    continue;
                }
                (parsed, _) => parsed.and_then(|(_, picture)| self.converter.convert(&picture, frame)),
            };
            let Err(why) = converted else { return Ok((Read::Frame, Some(metadata))) };
            let count = self.unusable.as_ref().map_or(1, |(before, _)| before + 1);
            if count == MAX_UNUSABLE {
                return Err(why);
            }
            self.unusable = Some((count, why));
        }
        match &mut self.video {
            Some((_, decoder)) => decoder.read(frame).map_err(|error| format!("its decoder {error}")),
            None => Ok((Read::End, None)),
        }
    }
}

impl FrameReader for Bag {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let frames = self.frames;
        let unusable = |why| Error::Source(format!("has a picture that cannot be used, after {frames} frames: {why}"));
        match self.decode(frame).map_err(unusable)? {
            (_, Some(FrameMetadata { time_ns, sender_ns, spatial })) if self.last_ns != Some(time_ns) => {
                self.last_ns = Some(time_ns);
                self.warn_of_unusable();
                let origin_ns = *self.origin_ns.get_or_insert(time_ns);
                frame.t = time_ns.wrapping_sub(origin_ns) as i64 as f64 / 1e9;
                frame.sender_ns = sender_ns;
                frame.spatial = spatial;
                self.companions.sensors.calibrate(frame);
                self.frames += 1;
                Ok(Read::Frame)
            }
            (Read::End, None) => match &self.end {
                Some(Err(why)) => Err(Error::Source(format!("is damaged after {frames} frames ({why})"))),
                _ => {
                    if let Some((_, why)) = self.unusable.take_if(|_| frames == 0) {
                        return Err(unusable(why));
                    }
                    self.warn_of_unusable();
                    self.companions.shortfalls().for_each(|why| warn_once(&why));
                    Ok(Read::End)
                }
            },
            _ => Ok(Read::Waiting),
        }
    }

    fn is_live(&self) -> bool {
        false
    }

    fn is_upright(&self) -> bool {
        self.image_topic.is_own_recording
    }
}
