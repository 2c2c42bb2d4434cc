//! Latency on this device: the real runtime, with a zenoh client on loopback that listens and asks.

pub mod budget;
pub mod cold;
mod decoder;
pub mod files;
mod machine;
pub mod report;
mod timings;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use decoder::DecoderBench;
use decoder::PROMPT;
use machine::Sensors;
pub use machine::device;
use report::{Moment, Report};
pub use timings::Timings;
use zenoh::Wait;

use crate::frame::unix_ns;
use crate::message::{AnswerStatus, Status};
use crate::nets::Family;
use crate::{Answer, Bus, Client, Endpoints, Error, Motion, Query, Result, Runtime, Settings, Sink, Source};

/// Changes whenever the built-in scene or the queries do, so that unlike runs are not compared.
const WORKLOAD: u32 = 2;
const TASKS: [&str; 4] = [
    "Pick up the ball",
    "I need to know the time",
    "Find something to kick around",
    "Get what I need to clean the floor",
];
const QUESTIONS: [&str; 2] = ["What is on the floor?", "What colour is the ball?"];
/// The rows of a report, in the order in which data flows.
const ROWS: [&str; 23] = [
    "preprocess",
    "project",
    "deltas",
    "head",
    "readout",
    "publish",
    "select",
    PUBLISHED,
    PUBLISHED_WITH_QUERIES,
    RECEIVED,
    INTERVAL,
    "detect",
    "encode",
    "embed",
    "decode",
    "score",
    "check",
    "transcribe",
    "task",
    "question",
    VOICE,
    FIRST_TOKEN,
    NEXT_TOKEN,
];
const PUBLISHED: &str = "capture to publish";
const PUBLISHED_WITH_QUERIES: &str = "capture to publish, during queries";
const RECEIVED: &str = "capture to subscriber";
const INTERVAL: &str = "between messages";
const VOICE: &str = "voice to answer";
const FIRST_TOKEN: &str = "first token";
const NEXT_TOKEN: &str = "next token";
const DECODER_RUNS: usize = 3;
/// Long enough for a first run on a Jetson, which builds its engines.
const PATIENCE: Duration = Duration::from_secs(3600);

fn age(stamp_ns: u64) -> Duration {
    Duration::from_nanos(unix_ns().saturating_sub(stamp_ns))
}

#[derive(Default)]
struct Marks {
    first: OnceLock<Instant>,
    measuring: OnceLock<Instant>,
    querying: AtomicBool,
    /// When the last message went out, and the slowest of this second, in nanoseconds.
    last: AtomicU64,
    slowest: AtomicU64,
    timeline: parking_lot::Mutex<Vec<Moment>>,
}

/// Comes after the bus, so that it sees each message once it has been published.
struct Stopwatch(Timings, Arc<Marks>);

impl Sink for Stopwatch {
    fn reads_data(&self) -> bool {
        false
    }

    fn motion(&self, motion: &Motion) {
        let Self(timings, marks) = self;
        let age = age(motion.stamp_ns);
        marks.first.get_or_init(Instant::now);
        timings.count(if marks.querying.load(Relaxed) { PUBLISHED_WITH_QUERIES } else { PUBLISHED }, age);
        timings.count(INTERVAL, self::age(marks.last.swap(unix_ns(), Relaxed)).min(PATIENCE));
        marks.slowest.fetch_max(age.as_nanos() as u64, Relaxed);
    }

    fn status(&self, _: &Status) {
        let marks = &self.1;
        let slowest_ms = self.1.slowest.swap(0, Relaxed) as f64 / 1e6;
        if let Some(start) = marks.measuring.get() {
            let t = start.elapsed().as_secs_f64();
            let querying = marks.querying.load(Relaxed);
            marks.timeline.lock().push(Moment { t, querying, slowest_ms, ..Sensors(Path::new("/")).read() });
        }
    }
}

/// A runtime that has given its first answer, and a client of it.
pub struct Rig {
    runtime: Runtime,
    bus: Bus,
    client: Client,
    timings: Timings,
    marks: Arc<Marks>,
    /// The seconds to its first motion message, and to that answer.
    pub start: [f64; 2],
}

impl Rig {
    pub fn start(source: &Source, settings: &Settings, timings: &Timings) -> Result<Self> {
        let start = Instant::now();
        let marks = Arc::<Marks>::default();
        let free = std::net::TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
        let endpoint = vec![format!("tcp/{}", free.map_err(Error::at("a loopback port"))?)];
        let bus = Bus::open("bench", &Endpoints { listen: endpoint.clone(), ..Endpoints::default() })?;
        let runtime = Runtime::start(source, true, settings, (bus.clone(), Stopwatch(timings.clone(), marks.clone())))?;
        bus.serve(runtime.handle())?;
        let client = Client::connect(&Endpoints { connect: endpoint, ..Endpoints::default() })?;
        let mut rig = Self { runtime, bus, client, timings: timings.clone(), marks, start: [0.0; 2] };
        rig.ask("task", TASKS[0])?;
        rig.start =
            [rig.marks.first.get().copied().unwrap_or(start), Instant::now()].map(|at| (at - start).as_secs_f64());
        Ok(rig)
    }

    fn time(&self, name: &'static str, ask: impl FnOnce() -> Result<Answer>) -> Result<()> {
        let asked = Instant::now();
        let answer = ask()?;
        match answer.status {
            AnswerStatus::Error | AnswerStatus::Busy => Err(Error::Backend(answer.text)),
            // The synthetic voice varies, and a recording that is not understood has not been answered.
            AnswerStatus::NoSpeech => Ok(()),
            _ => {
                self.timings.record(name, asked.elapsed());
                Ok(())
            }
        }
    }

    fn ask(&self, name: &'static str, text: &str) -> Result<()> {
        self.time(name, || self.client.ask(Some("bench"), &Query::new(text)?, PATIENCE))
    }

    fn say(&self, recording: &[u8]) -> Result<()> {
        self.time(VOICE, || self.client.ask_aloud(Some("bench"), recording, PATIENCE))
    }

    /// For half of `duration` with no queries, then with one after another.
    fn measure(&self, duration: Duration, recording: Option<&[u8]>, report: &mut Report) -> Result<()> {
        let received = self.timings.clone();
        let subscriber = self.client.session.declare_subscriber("egosense/bench/motion").callback(move |sample| {
            if let Ok(motion) = serde_json::from_slice::<Motion>(&sample.payload().to_bytes()) {
                received.count(RECEIVED, age(motion.stamp_ns));
            }
        });
        let _subscriber = subscriber.wait().map_err(|error| Error::Bus(error.to_string()))?;
        recording.map_or(Ok(()), |recording| self.say(recording))?;
        tracing::info!("measuring for {} s", duration.as_secs_f64());
        self.timings.clear(&["detect", "encode"]);
        let before = self.runtime.handle().status();
        let start = *self.marks.measuring.get_or_init(Instant::now);
        std::thread::sleep(duration / 2);
        self.marks.querying.store(true, Relaxed);
        loop {
            TASKS.into_iter().try_for_each(|task| self.ask("task", task))?;
            QUESTIONS.into_iter().try_for_each(|question| self.ask("question", question))?;
            recording.map_or(Ok(()), |recording| self.say(recording))?;
            if start.elapsed() >= duration {
                break;
            }
        }
        let after = self.runtime.handle().status();
        report.seconds = start.elapsed().as_secs_f64();
        report.messages_per_second = (after.frames - before.frames) as f64 / report.seconds;
        report.dropped = after.dropped - before.dropped;
        report.stages = ROWS.into_iter().filter_map(|stage| self.timings.stage(stage)).collect();
        report.peak_memory_mb = machine::peak_memory_mb();
        report.timeline = self.marks.timeline.lock().clone();
        Ok(())
    }
}

/// The first task, said by the built-in voice, as a Sun audio file: a header of six numbers, and floats.
fn recording(settings: &Settings) -> Result<Vec<u8>> {
    const FLOATS: u32 = 6;
    settings.open(Family::Whisper)?;
    let (samples, rate) = crate::TextToSpeech::new(settings, "")?.synthesise(TASKS[0])?;
    let header = [u32::from_be_bytes(*b".snd"), 24, 4 * samples.len() as u32, FLOATS, rate, 1];
    Ok(header.into_iter().chain(samples.into_iter().map(f32::to_bits)).flat_map(u32::to_be_bytes).collect())
}

/// Plays `source` in a loop, and then times the decoder alone. `timings` must be installed as a tracing layer.
pub fn run(source: &Source, duration: Duration, settings: &Settings, timings: &Timings) -> Result<Report> {
    let compute = settings.compute()?;
    let [cold_motion, cold_answer] = cold::measure(settings)?;
    let recording = recording(settings);
    let rig = Rig::start(source, settings, timings)?;
    let mut report = Report {
        version: env!("CARGO_PKG_VERSION").into(),
        workload: WORKLOAD,
        source: source.to_string(),
        device: device(),
        backend: format!("{} in {:?} ({})", compute.name(), compute.precision(), compute.reason()),
        model: settings.model.clone(),
        settings: format!(
            "{} with {:?}; adapter {:?}; without {:?}",
            settings.detector, settings.head, settings.adapter, settings.without
        ),
        software: machine::software(),
        power_mode: Sensors(Path::new("/")).power_mode(),
        first_motion_s: rig.start[0],
        first_answer_s: rig.start[1],
        cold_first_motion_s: Some(cold_motion),
        cold_first_answer_s: Some(cold_answer),
        skipped: Vec::from_iter(recording.as_ref().err().map(|why| format!("{VOICE}: {why}"))),
        ..Report::default()
    };
    rig.measure(duration, recording.as_deref().ok(), &mut report)?;
    rig.bus.close()?;
    drop(rig);

    let mut decoder = DecoderBench::load(settings)?;
    for _ in 0..DECODER_RUNS {
        let names = [FIRST_TOKEN].into_iter().chain(std::iter::repeat(NEXT_TOKEN));
        names.zip(decoder.run()?).for_each(|(name, time)| timings.count(name, time));
    }
    report.stages.extend([FIRST_TOKEN, NEXT_TOKEN].into_iter().filter_map(|stage| timings.stage(stage)));
    let rate = |stage, tokens: usize| timings.stage(stage).map(|row| tokens as f64 * 1e3 / row.p50_ms);
    report.prefill_tokens_per_second = rate(FIRST_TOKEN, PROMPT);
    report.tokens_per_second = rate(NEXT_TOKEN, 1);
    report.jitter_ms = report.stages.iter().find(|row| row.stage == INTERVAL).map(|row| row.deviation_ms);
    let watts: Vec<f64> = report.timeline.iter().filter_map(|moment| moment.watts).collect();
    report.watts = (!watts.is_empty()).then(|| watts.iter().sum::<f64>() / watts.len() as f64);
    report.joules_per_frame = report.watts.map(|watts| watts / report.messages_per_second);
    report.peak_celsius = report.timeline.iter().filter_map(|moment| moment.celsius).reduce(f64::max);
    Ok(report)
}
