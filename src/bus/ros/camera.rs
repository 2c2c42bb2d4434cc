//! `ros:TOPIC`: a camera's frames, and the topics that go with them.

use std::sync::{Arc, Once};

use parking_lot::Mutex;
use zenoh::bytes::ZBytes;

use super::node::Node;
use super::subscription::Origin;
use crate::capture::ros_image::{Codec, Converter, Picture};
use crate::capture::{FrameSubscription, PacketDecoder, PacketFeed, Read};
use crate::message::ros::{self, Header, Kind};
use crate::space::{Depth, SensorSynchroniser, Topics};
use crate::{Error, Frame, Result};

/// A warning is logged once this many frames in a row have had no depth, pose or `CameraInfo`.
const WARN_AFTER_FRAMES: usize = 2 * SensorSynchroniser::WINDOW;
/// A decoder that is this many packets behind is started again, at the next keyframe.
const MAX_QUEUED_PACKETS: u64 = 60;

struct Camera {
    subscription: FrameSubscription,
    sensors: Mutex<SensorSynchroniser>,
    has_depth: bool,
    lacking: Mutex<usize>,
    /// The newest frame's `frame_id`.
    frame_id: Arc<Mutex<String>>,
    converter: Mutex<Converter>,
    video: Mutex<Option<(Codec, PacketFeed<Header>)>>,
}

impl Camera {
    fn describe(&self, frame: &mut Frame, header: &Header) {
        self.frame_id.lock().clone_from(&header.frame_id);
        frame.sender_ns = header.stamp_ns();
        frame.t = frame.sender_ns.map_or(f64::NAN, |stamp_ns| stamp_ns as f64 / 1e9);
        let mut sensors = self.sensors.lock();
        sensors.calibrate(frame);
        frame.spatial = (self.has_depth && frame.sender_ns.is_some()).then(|| sensors.add_frame(header));
        let shortfall = sensors.missing_input();
        let mut lacking = self.lacking.lock();
        *lacking = if shortfall.is_some() { *lacking + 1 } else { 0 };
        shortfall.filter(|_| *lacking == WARN_AFTER_FRAMES).inspect(|why| tracing::warn!("{why}"));
    }

    /// Only the newest picture is decoded, but a video's packets all are, since each builds on those before.
    fn receive(self: &Arc<Self>, payload: &ZBytes) {
        if let Ok((header, Picture::Packet(packet, codec))) = Picture::parse(&payload.to_bytes()) {
            return self.push(packet, codec, header).unwrap_or_else(|error| self.fail(&error));
        }
        let this = self.clone();
        let payload = payload.clone();
        self.subscription.offer(move |frame| {
            let message = payload.to_bytes();
            let (header, picture) = Picture::parse(&message)?;
            this.converter.lock().convert(&picture, frame).map(|()| this.describe(frame, &header))
        });
    }

    fn fail(&self, error: &Error) {
        let why = format!("its decoder {error}");
        self.subscription.offer(|_| Err(why));
    }

    fn push(self: &Arc<Self>, packet: &[u8], codec: Codec, header: Header) -> Result<()> {
        let mut video = self.video.lock();
        video.take_if(|(known, feed)| *known != codec || feed.waiting() > MAX_QUEUED_PACKETS || !feed.has_decoder());
        let (_, feed) = match &mut *video {
            Some(running) => running,
            None => {
                let (feed, decoder) = PacketDecoder::start(codec)?;
                let this = self.clone();
                let decode = move || this.decode(decoder).unwrap_or_else(|error| this.fail(&error));
                std::thread::Builder::new().name("decode".into()).spawn(decode).map_err(Error::at("a new thread"))?;
                video.insert((codec, feed))
            }
        };
        feed.push(packet, header.stamp_ns().unwrap_or_else(crate::frame::unix_ns), header);
        Ok(())
    }

    fn decode(self: &Arc<Self>, mut decoder: PacketDecoder<Header>) -> Result<()> {
        loop {
            let mut decoded = Frame::default();
            match decoder.read(&mut decoded)? {
                (_, Some(header)) => {
                    self.describe(&mut decoded, &header);
                    self.subscription.offer(move |frame| {
                        *frame = decoded;
                        Ok(())
                    });
                }
                (Read::End, None) => return Ok(()),
                _ => {}
            }
        }
    }
}

/// Subscribes to a camera's frames, `CameraInfo`, depth and poses. `frame_id` is updated with each frame's.
pub fn receive(
    node: &mut Node,
    subscription: &FrameSubscription,
    topics: &Topics,
    frame_id: Arc<Mutex<String>>,
) -> Result<()> {
    let camera = Arc::new(Camera {
        subscription: subscription.clone(),
        sensors: SensorSynchroniser::new(subscription.key(), topics).into(),
        has_depth: topics.depth.is_some(),
        lacking: Mutex::default(),
        frame_id,
        converter: Mutex::default(),
        video: Mutex::default(),
    });
    let mut kinds = ros::PICTURES;
    kinds.swap(0, usize::from(subscription.key().ends_with("/compressed")));
    let theirs = camera.clone();
    node.subscribe(subscription.key(), &kinds, Origin::Stream, move |payload| theirs.receive(payload))?;

    type Take = fn(&mut SensorSynchroniser, Vec<u8>) -> Result<(), String>;
    let mut follow = |topic: &str, kinds: &[Kind], origin, take: Take| {
        let camera = camera.clone();
        let name = topic.to_owned();
        let warned = Once::new();
        node.subscribe(topic, kinds, origin, move |payload| {
            if let Err(why) = take(&mut camera.sensors.lock(), payload.to_bytes().into()) {
                warned.call_once(|| tracing::warn!("a message on {name} is not used: {why}"));
            }
        })
    };
    let info = topics.camera_info.clone().unwrap_or_else(|| SensorSynchroniser::camera_info_beside(subscription.key()));
    follow(&info, &[ros::CAMERA_INFO], Origin::Latched, |sensors, message| sensors.add_camera_info(&message))?;
    if let Some(depth) = &topics.depth {
        follow(depth, &[ros::IMAGE, ros::COMPRESSED_IMAGE], Origin::Stream, |sensors, message| {
            Depth::new(message).map(|depth| sensors.add_depth(depth))
        })?;
        let tf = topics.tf().unwrap_or("/tf");
        follow(tf, &[ros::TRANSFORMS], Origin::Stream, |sensors, message| sensors.add_transforms(&message, false))?;
        follow(&format!("{tf}_static"), &[ros::TRANSFORMS], Origin::Latched, |sensors, message| {
            sensors.add_transforms(&message, true)
        })?;
        if let Some(pose) = topics.poses() {
            follow(pose, &ros::POSES, Origin::Stream, |sensors, message| sensors.add_pose(&message))?;
        }
    }
    subscription.attach();
    Ok(())
}
