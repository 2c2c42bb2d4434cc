//! Decodes H.264 and H.265 that come as ROS messages, a frame in each.

use std::collections::VecDeque;
use std::sync::Arc;

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::AppSrc;
use parking_lot::Mutex;

use super::pipeline::{self, Pipeline};
use super::ros_image::Codec;
use super::{Destination, Read, Reader};
use crate::{Error, Frame, Result};

/// Packets that are remembered for their frames. It is far more than a decoder holds back.
const MOST_IN_FLIGHT: usize = 64;

/// Takes packets, each with a note of the caller's that comes back with its frame.
pub struct PacketFeed<T> {
    source: AppSrc,
    notes: Arc<Mutex<VecDeque<(u64, T)>>>,
}

impl<T> PacketFeed<T> {
    pub fn push(&self, packet: &[u8], time_ns: u64, note: T) {
        let time_ns = time_ns.min(i64::MAX as u64);
        let mut notes = self.notes.lock();
        notes.push_back((time_ns, note));
        if notes.len() > MOST_IN_FLIGHT {
            notes.pop_front();
        }
        drop(notes);
        let mut buffer = gst::Buffer::from_mut_slice(packet.to_vec());
        buffer.make_mut().set_pts(gst::ClockTime::from_nseconds(time_ns));
        // The decoder reports its own failure.
        let _ = self.source.push_buffer(buffer);
    }

    /// The packets that the decoder has yet to take.
    pub fn waiting(&self) -> u64 {
        self.source.current_level_buffers()
    }

    pub fn has_decoder(&self) -> bool {
        Arc::strong_count(&self.notes) > 1
    }

    /// Has the decoder give up the frames that it holds back.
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
    notes: Arc<Mutex<VecDeque<(u64, T)>>>,
}

impl<T> PacketDecoder<T> {
    pub fn start(codec: Codec) -> Result<(PacketFeed<T>, Self)> {
        let name = if codec == Codec::H264 { "h264" } else { "h265" };
        // Threads by frame would each add a frame of delay.
        let pipeline = pipeline::parse(&format!(
            "appsrc name=feed format=time caps=video/x-{name},stream-format=byte-stream,alignment=au ! {name}parse \
             ! avdec_{name} thread-type=slice output-corrupt=false ! {}",
            pipeline::TAIL
        ))?;
        let source =
            pipeline.by_name("feed").and_downcast().ok_or_else(|| Error::Backend("appsrc is missing".into()))?;
        let notes = Arc::<Mutex<_>>::default();
        let pipeline = Pipeline::start(pipeline, false, None, &Destination::default())?;
        Ok((PacketFeed { source, notes: notes.clone() }, Self { pipeline, notes }))
    }

    /// A frame comes with its packet's note. There are no frames before the first keyframe.
    pub fn read(&mut self, frame: &mut Frame) -> Result<(Read, Option<T>)> {
        let read = self.pipeline.read(frame)?;
        let mut notes = self.notes.lock();
        let gap = |index: &usize| (notes[*index].0 as f64 / 1e9 - frame.t).abs();
        // Parameter sets may come in a message of their own, with the stamp of the frame after them.
        let nearest = (0..notes.len()).rev().min_by(|a, b| gap(a).total_cmp(&gap(b))).filter(|_| read == Read::Frame);
        Ok((read, nearest.and_then(|index| notes.remove(index)).map(|(_, note)| note)))
    }
}
