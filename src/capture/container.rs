//! The streams of a video file: which one is the video, and how far they have been read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use gst::prelude::*;
use gstreamer as gst;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Container {
    /// The furthest position demuxed, in nanoseconds. Every stream counts, since audio may rightly outlast the video.
    reached: AtomicU64,
    /// The ids of the JPEG and PNG streams. Beside a stream of any other video, they are cover art.
    stills: Mutex<Vec<Option<gst::glib::GString>>>,
    has_video: AtomicBool,
}

fn has_media_type(pad: &gst::Pad, kind: &str) -> bool {
    pad.current_caps().is_some_and(|caps| caps.structure(0).is_some_and(|found| found.name().starts_with(kind)))
}

/// A buffer's end time. Matroska measures its duration from time 0, and other containers from their first frame, so
/// this takes the later of the timestamp and the stream time.
fn end(pad: &gst::Pad, buffer: &gst::Buffer) -> Option<u64> {
    let stamp = buffer.pts().or(buffer.dts())?;
    let event = pad.sticky_event::<gst::event::Segment>(0)?;
    let start = event.segment().downcast_ref::<gst::ClockTime>()?.to_stream_time(stamp)?.max(stamp);
    Some(start.saturating_add(buffer.duration().unwrap_or_default()).nseconds())
}

impl Container {
    /// Probes the pipeline's demuxers, and links the video pad of its `decoder` element to its `tail` element.
    pub fn watch(pipeline: &gst::Pipeline) -> Arc<Self> {
        let this = Arc::<Self>::default();
        let for_demuxers = this.clone();
        let for_decoder = this.clone();
        pipeline.connect_deep_element_added(move |_, _, element| {
            // Ogg states no duration to check against, and its audio has no timestamps until it is decoded.
            let factory = element.factory().filter(|factory| factory.name() != "oggdemux");
            if factory.is_some_and(|factory| factory.has_type(gst::ElementFactoryType::DEMUXER)) {
                let this = for_demuxers.clone();
                element.connect_pad_added(move |_, pad| this.clone().follow(pad));
            }
        });
        let tail = pipeline.by_name("tail").and_then(|tail| tail.static_pad("sink"));
        if let Some((decoder, tail)) = pipeline.by_name("decoder").zip(tail) {
            // The decoder adds its pads only once it knows all the streams.
            decoder.connect_pad_added(move |_, pad| {
                let is_cover_art = for_decoder.has_video.load(Ordering::Relaxed)
                    && for_decoder.stills.lock().contains(&pad.stream_id());
                if !is_cover_art && !tail.is_linked() {
                    let _ = pad.link(&tail);
                }
            });
        }
        this
    }

    fn follow(self: Arc<Self>, pad: &gst::Pad) {
        if has_media_type(pad, "image/") {
            self.stills.lock().push(pad.stream_id());
        }
        // A tag parser such as `id3demux` counts as a demuxer too, and its `src` pad gives a whole container.
        self.has_video.fetch_or(has_media_type(pad, "video/") && pad.name() != "src", Ordering::Relaxed);
        pad.add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
            self.reached.fetch_max(info.buffer().and_then(|buffer| end(pad, buffer)).unwrap_or(0), Ordering::Relaxed);
            gst::PadProbeReturn::Ok
        });
    }

    /// The furthest that any stream has been read, in seconds.
    pub fn reached(&self) -> f64 {
        self.reached.load(Ordering::Relaxed) as f64 / 1e9
    }
}
