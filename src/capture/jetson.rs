//! NVIDIA's GStreamer elements. This is written from their documentation and source, and has not run on a Jetson.

use gst::prelude::*;
use gstreamer as gst;

/// Copies a decoded picture from NVMM to system memory. One side of an `nvvidconv` must be in NVMM, and a software
/// decoder may have been chosen, so it takes two of them.
pub const FROM_NVMM: &str = "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvvidconv ! video/x-raw,format=NV12 !";

/// A Jetson's decoders do not say that they are hardware, so `force-sw-decoders` lets them through.
pub fn is_nvidia(element: &str) -> bool {
    element.starts_with("nv")
}

/// Sets NVIDIA's decoder to its highest clock, and turns off its decoded picture buffer (DPB) for baseline profiles.
/// The DPB delays frames in order to reorder them, which a stream without B-frames does not need.
pub fn tune_for_low_latency(pipeline: &gst::Pipeline) {
    pipeline.connect_deep_element_added(|_, _, element| {
        if element.has_property("enable-max-performance") {
            element.set_property("enable-max-performance", true);
        }
        let Some(pad) = element.static_pad("sink").filter(|_| element.has_property("disable-dpb")) else { return };
        pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |pad, info| {
            if let (Some(gst::EventView::Caps(event)), Some(decoder)) =
                (info.event().map(|event| event.view()), pad.parent_element())
            {
                let profile = event.caps().structure(0).and_then(|kind| kind.get::<&str>("profile").ok());
                decoder.set_property("disable-dpb", profile.is_some_and(|profile| profile.contains("baseline")));
            }
            gst::PadProbeReturn::Ok
        });
    });
}

#[cfg(test)]
mod tests {
    use gst::glib;
    use gst::subclass::prelude::*;

    use super::*;
    use crate::capture::{CaptureConfig, Stream};
    use crate::{Frame, Source};

    /// Outranks every JPEG decoder, and gives frames in a Jetson's memory, as NVIDIA's does.
    #[derive(Default)]
    pub struct Decoder;

    glib::wrapper! {
        pub struct Element(ObjectSubclass<Decoder>) @extends gst::Element, gst::Object;
    }

    #[glib::object_subclass]
    impl ObjectSubclass for Decoder {
        const NAME: &str = "NvStandIn";
        type Type = Element;
        type ParentType = gst::Element;
    }

    static MADE: std::sync::Once = std::sync::Once::new();

    impl ObjectImpl for Decoder {
        fn constructed(&self) {
            MADE.call_once(|| ());
        }
    }

    impl GstObjectImpl for Decoder {}

    impl ElementImpl for Decoder {
        fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
            Some(Box::leak(Box::new(gst::subclass::ElementMetadata::new(
                "Stand-in",
                "Codec/Decoder/Video",
                "Decodes nothing",
                "egosense",
            ))))
        }

        fn pad_templates() -> &'static [gst::PadTemplate] {
            let template = |name, direction, caps: &str| {
                gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &caps.parse().unwrap()).unwrap()
            };
            let both = [
                ("sink", gst::PadDirection::Sink, "image/jpeg"),
                ("src", gst::PadDirection::Src, "video/x-raw(memory:NVMM)"),
            ];
            Box::leak(Box::new(both.map(|(name, direction, caps)| template(name, direction, caps))))
        }
    }

    #[test]
    fn a_jetsons_decoder_is_passed_over() {
        gst::init().unwrap();
        gst::Element::register(None, "nvstandin", gst::Rank::PRIMARY + 11, Element::static_type()).unwrap();
        let source = Source::parse("gst:videotestsrc num-buffers=1 ! jpegenc").unwrap();
        let config = CaptureConfig {
            fps: 30.0,
            resolution: Default::default(),
            format: None,
            hardware_decoding: false,
            mount: Default::default(),
            topics: Default::default(),
        };
        assert!(Stream::open(&source, config).unwrap().next(&mut Frame::default()).unwrap());
        assert!(!MADE.is_completed());
    }
}
