//! Decodes H.264 and H.265 that come as ROS messages, with one access unit in each.

use std::collections::VecDeque;
use std::sync::Arc;

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::AppSrc;
use parking_lot::Mutex;

use super::pipeline::{self, Pipeline};
use super::ros_image::Codec;
use super::{Destination, FrameReader, Read};
use crate::{Error, Frame, Result};

/// The packets whose metadata is kept until their frames come out. It is far more than a decoder buffers.
const MAX_IN_FLIGHT: usize = 64;

/// The input of a [`PacketDecoder`]. Each packet carries the caller's metadata, which comes back with its frame.
pub struct PacketFeed<T> {
    source: AppSrc,
    in_flight: Arc<Mutex<VecDeque<(u64, T)>>>,
}

impl<T> PacketFeed<T> {
    pub fn push(&self, packet: &[u8], time_ns: u64, metadata: T) {
        let time_ns = time_ns.min(i64::MAX as u64);
        let mut in_flight = self.in_flight.lock();
        in_flight.push_back((time_ns, metadata));
        if in_flight.len() > MAX_IN_FLIGHT {
            in_flight.pop_front();
        }
        drop(in_flight);
        let mut buffer = gst::Buffer::from_mut_slice(packet.to_vec());
        buffer.make_mut().set_pts(gst::ClockTime::from_nseconds(time_ns));
        // The decoder reports its own failure.
        let _ = self.source.push_buffer(buffer);
    }

    /// The number of packets that are queued for the decoder.
    pub fn waiting(&self) -> u64 {
        self.source.current_level_buffers()
    }

    pub fn has_decoder(&self) -> bool {
        Arc::strong_count(&self.in_flight) > 1
    }

    /// Ends the stream, which flushes the frames that the decoder has buffered.
    pub fn finish(&self) {
        let _ = self.source.end_of_stream();
    }
}

impl<T> Drop for PacketFeed<T> {
    fn drop(&mut self) {
        self.finish();
    }
}

pub struct PacketDecoder<T> {
    pipeline: Pipeline,
    in_flight: Arc<Mutex<VecDeque<(u64, T)>>>,
}

impl<T> PacketDecoder<T> {
    pub fn start(codec: Codec) -> Result<(PacketFeed<T>, Self)> {
        let name = if codec == Codec::H264 { "h264" } else { "h265" };
        // Slice threading is used, since frame threading adds a frame of latency for each thread.
        let pipeline = pipeline::parse(&format!(
            "appsrc name=feed format=time caps=video/x-{name},stream-format=byte-stream,alignment=au ! {name}parse \
             ! avdec_{name} thread-type=slice output-corrupt=false ! {}",
            pipeline::TAIL
        ))?;
        let source =
            pipeline.by_name("feed").and_downcast().ok_or_else(|| Error::Backend("appsrc is missing".into()))?;
        let in_flight = Arc::<Mutex<_>>::default();
        let pipeline = Pipeline::start(pipeline, false, None, &Destination::default())?;
        Ok((PacketFeed { source, in_flight: in_flight.clone() }, Self { pipeline, in_flight }))
    }

    /// Reads a frame, and returns its packet's metadata. There are no frames before the first keyframe.
    pub fn read(&mut self, frame: &mut Frame) -> Result<(Read, Option<T>)> {
        let read = self.pipeline.read(frame)?;
        let mut in_flight = self.in_flight.lock();
        let gap = |index: &usize| (in_flight[*index].0 as f64 / 1e9 - frame.t).abs();
        // Parameter sets may come in a message of their own, with the stamp of the frame after them.
        let nearest =
            (0..in_flight.len()).rev().min_by(|a, b| gap(a).total_cmp(&gap(b))).filter(|_| read == Read::Frame);
        Ok((read, nearest.and_then(|index| in_flight.remove(index)).map(|(_, metadata)| metadata)))
    }
}
