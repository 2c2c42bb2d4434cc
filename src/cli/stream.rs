//! `egosense stream`: a camera and a microphone on zenoh, with no models.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

use super::output::{Output, Words};
use super::printer::Printer;
use super::run::Common;
use super::service::Service;
use super::voice::{Heard, Mouth};
use crate::bus::Uplink;
use crate::capture::jpeg::Encoder;
use crate::capture::{Feed, Next, Stream};
use crate::message::{Message, SourceState};
use crate::record::Recorder;
use crate::{Answer, Frame, Motion, Result, Settings, Sink};

/// Frames whose reply is waited for.
const MOST_IN_FLIGHT: usize = 256;

#[derive(clap::Args)]
#[group(id = "glasses")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// The key that a runtime takes with `run zenoh:KEY` [default: glasses/HOST]
    #[arg(long)]
    key: Option<String>,
    /// The JPEG quality, from 1 to 100.
    #[arg(long, default_value = "80", value_parser = clap::value_parser!(u8).range(1..=100))]
    quality: u8,
}

/// The last second.
#[derive(Default, Serialize)]
struct Link {
    state: SourceState,
    fault: Option<String>,
    recording_fault: Option<String>,
    outages: u64,
    sent: u32,
    bytes: usize,
    /// The motion messages that came back.
    replies: usize,
    /// From capture to the reply, on this machine's clock.
    round_trip_p50_ms: Option<f32>,
    round_trip_max_ms: Option<f32>,
}

impl Message for Link {
    const TYPE: &str = "link";
}

impl Words for Link {
    fn words(&self) -> String {
        let trip = self.round_trip_p50_ms.map_or("no reply".into(), |trip| format!("round trip {trip:.0} ms"));
        if self.fault.is_none() && self.sent == 0 {
            return if self.state == SourceState::Ended {
                "the source has ended; answers come until Ctrl-C"
            } else {
                "no runtime takes the frames"
            }
            .into();
        }
        self.fault.clone().unwrap_or(format!("{} frames sent, {:.1} Mbit; {trip}", self.sent, self.bytes as f32 * 8e-6))
    }
}

#[derive(Default)]
struct Traffic {
    in_flight: VecDeque<(u64, Instant)>,
    trips_ms: Vec<f32>,
    link: Link,
}

impl Traffic {
    fn returned(&mut self, motion: &Motion) {
        let sent = self.in_flight.iter().position(|(stamp_ns, _)| Some(*stamp_ns) == motion.sender_ns);
        let captured = sent.and_then(|sent| self.in_flight.drain(..=sent).next_back());
        self.trips_ms.extend(captured.map(|(_, captured)| captured.elapsed().as_secs_f32() * 1e3));
    }

    fn report(&mut self, feed: &Feed) -> Link {
        let mut trips = std::mem::take(&mut self.trips_ms);
        let health = feed.health();
        trips.sort_by(f32::total_cmp);
        Link {
            state: health.state,
            fault: health.fault,
            outages: health.outages,
            replies: trips.len(),
            round_trip_p50_ms: trips.get(trips.len() / 2).copied(),
            round_trip_max_ms: trips.last().copied(),
            ..std::mem::take(&mut self.link)
        }
    }
}

fn send(
    feed: &Feed,
    uplink: &Uplink,
    quality: u8,
    recorder: Option<&Recorder>,
    traffic: &Mutex<Traffic>,
) -> Result<()> {
    let mut encoder = Encoder::new(quality)?;
    let mut frame = Frame::default();
    while feed.next(&mut frame)? == Next::Frame {
        recorder.inspect(|recorder| recorder.frame(&frame));
        // Until a runtime takes them, the battery is spared the work.
        if uplink.is_wanted() {
            let t = frame.t;
            let stamp_ns = frame.stamp_ns;
            let captured = frame.captured;
            let jpeg = encoder.encode(std::mem::take(&mut frame))?;
            let mut traffic = traffic.lock();
            (traffic.link.sent, traffic.link.bytes) = (traffic.link.sent + 1, traffic.link.bytes + jpeg.len());
            traffic.in_flight.push_back((stamp_ns, captured));
            if traffic.in_flight.len() > MOST_IN_FLIGHT {
                traffic.in_flight.pop_front();
            }
            drop(traffic);
            uplink.send_frame(jpeg, t, stamp_ns)?;
        }
    }
    Ok(())
}

pub fn run(Args { common, key, quality }: Args, settings: &Settings, output: Output) -> Result<()> {
    let service = Service::new()?;
    let source = common.source()?;
    super::check_source(&source, settings)?;
    Stream::check(&source, settings.capture(), settings.wait_for_source)?;
    let microphone = common.voice.microphone()?;
    let key = key.unwrap_or(format!("glasses/{}", gethostname::gethostname().display()));
    let uplink = Arc::new(Uplink::open(&key, &common.endpoints(settings))?);
    let traffic = Arc::<Mutex<Traffic>>::default();

    let printer = Printer::start(None, output, service.ender());
    let for_motion = printer.clone();
    let for_answers = printer.clone();
    let theirs = traffic.clone();
    uplink.on("motion", move |motion: Motion| {
        theirs.lock().returned(&motion);
        for_motion.motion(&motion);
    })?;
    uplink.on("answer", move |answer: Answer| for_answers.answer(&answer))?;
    uplink.on("watch", move |watch| printer.watched(watch))?;
    let mouth =
        common.voice.speak.as_ref().map(|device| Mouth::playing(device, &uplink)).transpose()?.unwrap_or_default();
    if let Some(microphone) = microphone {
        let uplink = uplink.clone();
        mouth.listen(microphone, move |heard| {
            let sent = match heard {
                Heard::Sound(samples) => uplink.send_audio(samples),
                Heard::OverSpeech(samples) => uplink.send_audio_over_speech(samples),
                Heard::End => uplink.send_audio(&[]),
            };
            sent.unwrap_or_else(|error| tracing::debug!("{error}"));
        });
    }

    let stream = Stream::for_feed(&source, settings.capture(), None, settings.wait_for_source)?;
    let feed = Arc::new(Feed::start(stream, common.repeats(&source))?);
    let recorder = common.recorder(None)?;
    let end = service.ender();
    let theirs = (feed.clone(), recorder.clone(), traffic.clone(), uplink.clone());
    // After a file's end, answers may still come back.
    std::thread::spawn(move || {
        send(&theirs.0, &theirs.3, quality, theirs.1.as_ref(), &theirs.2).map_err(|error| end(Err(error)))
    });
    let end = service.ender();
    let ended = service.wait(|| {
        let mut link = traffic.lock().report(&feed);
        link.recording_fault = recorder.as_ref().and_then(Recorder::fault);
        output.print(&link).unwrap_or_else(|error| end(Err(error)));
        (true, link.words())
    });
    feed.stop();
    ended.and(recorder.map_or(Ok(()), |recorder| recorder.close()))
}
