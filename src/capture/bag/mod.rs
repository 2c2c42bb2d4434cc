//! The frames of a ROS bag, or of a recording that `run --record` wrote. docs/bags.md says what is read.

mod clock;
mod companions;
mod mcap;
mod protobuf;
mod ros1;
mod sqlite;
mod storage;
mod survey;

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use clock::Clock;
use companions::Companions;
pub use mcap::{FORMAT_VERSION, METADATA};
use parking_lot::Mutex;
pub use storage::files;
use storage::{Messages, Topic};
use survey::Choice;

use super::ros_image::{Converter, Picture};
use super::{PacketDecoder, PacketFeed, Read, Reader};
use crate::message::ros::{self, Header};
use crate::space::{Sensors, SpatialContext, Topics};
use crate::{Error, Frame, Result};

/// Pictures are read ahead, since a frame's depth and poses may be logged after it; but not past this many bytes.
const MOST_AHEAD: usize = 128 << 20;
/// Packets that are kept waiting for a video decoder.
const PACKETS_AHEAD: u64 = 8;
/// Pictures that cannot be used are passed over, until there are this many in a row.
const MOST_UNUSABLE: u32 = 30;

/// A command opens its source more than once, and should say each thing about it once.
fn is_news(text: &str) -> bool {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    SAID.lock().insert(text.into())
}

fn inform_once(text: &str) {
    if is_news(text) {
        tracing::info!("{text}");
    }
}

fn warn_once(text: &str) {
    if is_news(text) {
        tracing::warn!("{text}");
    }
}

/// What a frame has besides its pixels.
struct Context {
    time_ns: u64,
    sender_ns: Option<u64>,
    spatial: Option<Arc<SpatialContext>>,
}

pub(super) struct Bag {
    messages: Messages,
    choice: Choice,
    clock: Clock,
    companions: Companions,
    ahead: VecDeque<(Vec<u8>, Context)>,
    /// How reading ended. It is given once the pictures before it have been.
    end: Option<Result<(), String>>,
    converter: Converter,
    video: Option<(PacketFeed<Context>, PacketDecoder<Context>)>,
    origin_ns: Option<u64>,
    /// The last frame's time.
    last_ns: Option<u64>,
    frames: u64,
    /// The pictures since the last frame that could not be used, and why.
    unusable: Option<(u32, String)>,
}

impl Bag {
    /// `files` are the parts of one bag, in their order.
    pub fn open(files: Vec<PathBuf>, topics: &Topics) -> Result<Self> {
        let choice = survey::choose(&files, topics.frames.as_deref()).map_err(Error::Source)?;
        Ok(Self {
            messages: Messages::new(files),
            companions: Companions::new(&choice, topics),
            video: choice.codec.map(PacketDecoder::start).transpose()?,
            choice,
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

    fn next_picture(&mut self) -> Option<(Vec<u8>, Context)> {
        while self.end.is_none()
            && self.ahead.len() < Sensors::WINDOW
            && self.ahead.iter().map(|(message, _)| message.len()).sum::<usize>() < MOST_AHEAD
        {
            let is_chosen = |topic: &Topic| topic.name == self.choice.topic && topic.is_any(&ros::PICTURES);
            match self.messages.next(&mut |topic| is_chosen(topic) || self.companions.wants(topic)) {
                Ok(Some(message)) if is_chosen(&message.topic) => {
                    let header: Header = ros::decode(&message.data).unwrap_or_default();
                    let follows_stamps = self.choice.follows_stamps;
                    let stamp_ns = if follows_stamps { header.time_ns() } else { message.log_ns };
                    let context = Context {
                        time_ns: self.clock.advance(stamp_ns, message.log_ns),
                        sender_ns: header.stamp_ns(),
                        spatial: follows_stamps.then(|| self.companions.sensors.add_frame(&header)),
                    };
                    self.ahead.push_back((message.data, context));
                }
                Ok(Some(message)) => self.companions.take(message),
                ended => self.end = Some(ended.map(drop)),
            }
        }
        let (message, mut context) = self.ahead.pop_front()?;
        // A video's parameter sets may rightly share a frame's stamp.
        if self.video.is_none() {
            context.time_ns = self.clock.spread(context.time_ns, self.ahead.iter().map(|(_, later)| later.time_ns));
        }
        Some((message, context))
    }

    fn warn_of_unusable(&mut self) {
        if let Some((_, why)) = self.unusable.take() {
            warn_once(&format!("a picture of the bag is left out: {why}"));
        }
    }

    fn decode(&mut self, frame: &mut Frame) -> Result<(Read, Option<Context>), String> {
        while self.video.as_ref().is_none_or(|(feed, _)| feed.waiting() < PACKETS_AHEAD) {
            let Some((message, context)) = self.next_picture() else {
                self.video.iter().for_each(|(feed, _)| feed.finish());
                break;
            };
            let converted = match (Picture::parse(&message), &self.video) {
                (Ok((_, Picture::Packet(packet, _))), Some((feed, _))) => {
                    feed.push(packet, context.time_ns, context);
                    continue;
                }
                (parsed, _) => parsed.and_then(|(_, picture)| self.converter.convert(&picture, frame)),
            };
            let Err(why) = converted else { return Ok((Read::Frame, Some(context))) };
            let count = self.unusable.as_ref().map_or(1, |(before, _)| before + 1);
            if count == MOST_UNUSABLE {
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

impl Reader for Bag {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let frames = self.frames;
        let unusable = |why| Error::Source(format!("has a picture that cannot be used, after {frames} frames: {why}"));
        match self.decode(frame).map_err(unusable)? {
            (_, Some(Context { time_ns, sender_ns, spatial })) if self.last_ns.replace(time_ns) != Some(time_ns) => {
                self.warn_of_unusable();
                frame.t = time_ns.wrapping_sub(*self.origin_ns.get_or_insert(time_ns)) as i64 as f64 / 1e9;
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
        self.choice.is_ours
    }
}
