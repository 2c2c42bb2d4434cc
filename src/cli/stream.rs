//! `egosense stream`: sends a camera and a microphone over zenoh to a runtime elsewhere. It loads no models.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

use super::output::{HumanReadable, Output};
use super::printer::Printer;
use super::run::SharedArgs;
use super::service::{Health, Service};
use super::validate::check_source;
use super::voice::{MicrophoneEvent, SpeechOutput};
use crate::bus::Uplink;
use crate::capture::jpeg::Encoder;
use crate::capture::{Feed, Next, Stream};
use crate::message::{Message, SourceState};
use crate::record::Recorder;
use crate::{Answer, Frame, Motion, Result, Settings, Sink};

/// How many unanswered frames are remembered, to measure their round-trip time.
const MAX_IN_FLIGHT: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    shared: SharedArgs,
    /// The zenoh key to send on. A runtime receives it with `egosense run zenoh:KEY` [default: glasses/HOST]
    #[arg(long)]
    key: Option<String>,
    /// The JPEG quality, from 1 to 100.
    #[arg(long, default_value = "80", value_parser = clap::value_parser!(u8).range(1..=100))]
    quality: u8,
}

/// The `link` message: the source's health, and the traffic of the last second.
#[derive(Default, Serialize)]
struct LinkStats {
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

impl Message for LinkStats {
    const TYPE: &str = "link";
}

impl HumanReadable for LinkStats {
    fn to_text(&self) -> String {
        if let Some(fault) = &self.fault {
            return fault.clone();
        }
        match (self.sent, self.state) {
            (0, SourceState::Ended) => "the source has ended; answers come until Ctrl-C".into(),
            (0, _) => "no runtime takes the frames".into(),
            (sent, _) => {
                let megabits = self.bytes as f32 * 8e-6;
                let round_trip =
                    self.round_trip_p50_ms.map_or("no reply".into(), |ms| format!("round trip {ms:.0} ms"));
                format!("{sent} frames sent, {megabits:.1} Mbit; {round_trip}")
            }
        }
    }
}

/// A frame that was sent, and whose motion message has not come back yet.
struct SentFrame {
    stamp_ns: u64,
    captured: Instant,
}

/// Counts the traffic between two reports.
#[derive(Default)]
struct TrafficMeter {
    in_flight: VecDeque<SentFrame>,
    round_trips_ms: Vec<f32>,
    stats: LinkStats,
}

impl TrafficMeter {
    fn record_sent(&mut self, frame: SentFrame, bytes: usize) {
        self.stats.sent += 1;
        self.stats.bytes += bytes;
        self.in_flight.push_back(frame);
        if self.in_flight.len() > MAX_IN_FLIGHT {
            self.in_flight.pop_front();
        }
    }

    fn record_reply(&mut self, motion: &Motion) {
        if let Some(index) = self.in_flight.iter().position(|frame| Some(frame.stamp_ns) == motion.sender_ns) {
            self.round_trips_ms.push(self.in_flight[index].captured.elapsed().as_secs_f32() * 1e3);
            // Earlier frames were dropped on the way, and will get no reply.
            self.in_flight.drain(..=index);
        }
    }

    /// Returns the statistics since the last call, and resets them.
    fn take_stats(&mut self, feed: &Feed) -> LinkStats {
        let mut round_trips = std::mem::take(&mut self.round_trips_ms);
        round_trips.sort_by(f32::total_cmp);
        let health = feed.health();
        LinkStats {
            state: health.state,
            fault: health.fault,
            outages: health.outages,
            replies: round_trips.len(),
            round_trip_p50_ms: round_trips.get(round_trips.len() / 2).copied(),
            round_trip_max_ms: round_trips.last().copied(),
            ..std::mem::take(&mut self.stats)
        }
    }
}

/// Encodes the source's frames as JPEG, and sends them.
struct FrameSender {
    feed: Arc<Feed>,
    uplink: Arc<Uplink>,
    recorder: Option<Recorder>,
    meter: Arc<Mutex<TrafficMeter>>,
    quality: u8,
}

impl FrameSender {
    /// Runs until the source ends.
    fn run(&self) -> Result<()> {
        let mut encoder = Encoder::new(self.quality)?;
        let mut frame = Frame::default();
        while self.feed.next(&mut frame)? == Next::Frame {
            if let Some(recorder) = &self.recorder {
                recorder.frame(&frame);
            }
            // To save the battery, nothing is encoded until a runtime subscribes.
            if self.uplink.is_wanted() {
                let Frame { t, stamp_ns, captured, .. } = frame;
                let jpeg = encoder.encode(std::mem::take(&mut frame))?;
                self.meter.lock().record_sent(SentFrame { stamp_ns, captured }, jpeg.len());
                self.uplink.send_frame(jpeg, t, stamp_ns)?;
            }
        }
        Ok(())
    }
}

/// Prints the messages that the runtime sends back, and times the round trip of each frame.
fn subscribe_to_replies(uplink: &Uplink, printer: Printer, meter: Arc<Mutex<TrafficMeter>>) -> Result<()> {
    let for_motion = printer.clone();
    uplink.on("motion", move |motion: Motion| {
        meter.lock().record_reply(&motion);
        for_motion.motion(&motion);
    })?;
    let for_answers = printer.clone();
    uplink.on("answer", move |answer: Answer| for_answers.answer(&answer))?;
    uplink.on("watch", move |watch| printer.print_watch(watch))
}

pub fn run(Args { shared, key, quality }: Args, settings: &Settings, output: Output) -> Result<()> {
    let service = Service::new()?;
    let source = shared.source()?;
    check_source(&source, settings)?;
    Stream::check(&source, settings.capture(), settings.wait_for_source)?;
    let microphone = shared.voice.open_microphone()?;
    let key = key.unwrap_or(format!("glasses/{}", gethostname::gethostname().display()));
    let uplink = Arc::new(Uplink::open(&key, &shared.endpoints(settings))?);
    let meter = Arc::<Mutex<TrafficMeter>>::default();

    let printer = Printer::start(None, output, service.shutdown_handle());
    subscribe_to_replies(&uplink, printer, meter.clone())?;
    let speech_output = match &shared.voice.speak {
        Some(device) => SpeechOutput::from_uplink(device, &uplink)?,
        None => SpeechOutput::default(),
    };
    if let Some(microphone) = microphone {
        let uplink = uplink.clone();
        microphone.start(&speech_output, move |event| {
            let sent = match event {
                MicrophoneEvent::Samples(samples) => uplink.send_audio(samples),
                MicrophoneEvent::SamplesDuringPlayback(samples) => uplink.send_audio_during_playback(samples),
                MicrophoneEvent::End => uplink.send_audio(&[]),
            };
            if let Err(error) = sent {
                tracing::debug!("{error}");
            }
        });
    }

    let stream = Stream::for_feed(&source, settings.capture(), None, settings.wait_for_source)?;
    let feed = Arc::new(Feed::start(stream, shared.repeats(&source))?);
    let recorder = shared.recorder(None)?;
    let sender = FrameSender {
        feed: feed.clone(),
        uplink: uplink.clone(),
        recorder: recorder.clone(),
        meter: meter.clone(),
        quality,
    };
    let shutdown = service.shutdown_handle();
    // The end of a file does not end the service, since answers may still come back.
    std::thread::spawn(move || {
        if let Err(error) = sender.run() {
            shutdown.shut_down(Err(error));
        }
    });
    let result = service.wait(|| {
        let mut stats = meter.lock().take_stats(&feed);
        stats.recording_fault = recorder.as_ref().and_then(Recorder::fault);
        if let Err(error) = output.print(&stats) {
            service.shutdown_handle().shut_down(Err(error));
        }
        Health { is_ready: true, status: stats.to_text() }
    });
    feed.stop();
    let closed = recorder.map_or(Ok(()), |recorder| recorder.close());
    result.and(closed)
}
