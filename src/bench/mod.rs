//! `egosense bench`: measures the real runtime on this device, with a zenoh client on loopback that subscribes and queries.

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
use decoder::PROMPT_TOKENS;
use machine::SensorSynchroniser;
pub use machine::device;
use report::{
    FIRST_TOKEN, INTERVAL, NEXT_TOKEN, PUBLISHED, PUBLISHED_WITH_QUERIES, RECEIVED, Report, STAGES, TimelineSample,
    VOICE,
};
pub use timings::Timings;
use zenoh::Wait;

use crate::frame::unix_ns;
use crate::message::{AnswerStatus, Status};
use crate::nets::Family;
use crate::{Answer, Bus, Client, Endpoints, Error, Motion, Query, Result, Runtime, Settings, Sink, Source};

/// The version of the workload. Raise it when the built-in scene or the queries change, so that unlike runs are not compared.
const WORKLOAD: u32 = 2;
const TASKS: [&str; 4] = [
    "Pick up the ball",
    "I need to know the time",
    "Find something to kick around",
    "Get what I need to clean the floor",
];
const QUESTIONS: [&str; 2] = ["What is on the floor?", "What colour is the ball?"];
const DECODER_RUNS: usize = 3;
/// Long enough for a first run on a Jetson, which builds its engines.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3600);

fn elapsed_since(stamp_ns: u64) -> Duration {
    Duration::from_nanos(unix_ns().saturating_sub(stamp_ns))
}

/// The state of a run, shared by the benchmark's thread and its sink.
#[derive(Default)]
struct Progress {
    first_motion: OnceLock<Instant>,
    /// Set when the warm-up ends.
    measurement_start: OnceLock<Instant>,
    querying: AtomicBool,
    /// The Unix time at which the last motion message was published.
    last_publish_ns: AtomicU64,
    /// The highest latency since the last status message, which comes once a second.
    max_latency_ns: AtomicU64,
    timeline: parking_lot::Mutex<Vec<TimelineSample>>,
}

/// Times motion messages. It follows the bus in the list of sinks, so it sees each message after it is published.
struct LatencySink {
    timings: Timings,
    progress: Arc<Progress>,
}

impl Sink for LatencySink {
    fn reads_data(&self) -> bool {
        false
    }

    fn motion(&self, motion: &Motion) {
        let Self { timings, progress } = self;
        let latency = elapsed_since(motion.stamp_ns);
        progress.first_motion.get_or_init(Instant::now);
        let stage = if progress.querying.load(Relaxed) { PUBLISHED_WITH_QUERIES } else { PUBLISHED };
        timings.record_sample(stage, latency);
        let previous_publish_ns = progress.last_publish_ns.swap(unix_ns(), Relaxed);
        // The first message has no predecessor, so its interval would reach back to 1970.
        timings.record_sample(INTERVAL, elapsed_since(previous_publish_ns).min(QUERY_TIMEOUT));
        progress.max_latency_ns.fetch_max(latency.as_nanos() as u64, Relaxed);
    }

    fn status(&self, _: &Status) {
        let progress = &self.progress;
        let slowest_ms = progress.max_latency_ns.swap(0, Relaxed) as f64 / 1e6;
        if let Some(start) = progress.measurement_start.get() {
            let t = start.elapsed().as_secs_f64();
            let querying = progress.querying.load(Relaxed);
            progress.timeline.lock().push(TimelineSample {
                t,
                querying,
                slowest_ms,
                ..SensorSynchroniser(Path::new("/")).read()
            });
        }
    }
}

/// The benchmark harness: a runtime that has given its first answer, and a client connected to it.
pub struct Harness {
    runtime: Runtime,
    bus: Bus,
    client: Client,
    timings: Timings,
    progress: Arc<Progress>,
    /// The seconds from the start to the first motion message, and to the first answer.
    pub start: [f64; 2],
}

impl Harness {
    pub fn start(source: &Source, settings: &Settings, timings: &Timings) -> Result<Self> {
        let start = Instant::now();
        let progress = Arc::<Progress>::default();
        let free_port = std::net::TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
        let endpoint = vec![format!("tcp/{}", free_port.map_err(Error::at("a loopback port"))?)];
        let bus = Bus::open("bench", &Endpoints { listen: endpoint.clone(), ..Endpoints::default() })?;
        let latency_sink = LatencySink { timings: timings.clone(), progress: progress.clone() };
        let runtime = Runtime::start(source, true, settings, (bus.clone(), latency_sink))?;
        bus.serve(runtime.handle())?;
        let client = Client::connect(&Endpoints { connect: endpoint, ..Endpoints::default() })?;
        let mut rig = Self { runtime, bus, client, timings: timings.clone(), progress, start: [0.0; 2] };
        rig.ask("task", TASKS[0])?;
        let first_motion = rig.progress.first_motion.get().copied().unwrap_or(start);
        rig.start = [(first_motion - start).as_secs_f64(), start.elapsed().as_secs_f64()];
        Ok(rig)
    }

    fn time_query(&self, name: &'static str, ask: impl FnOnce() -> Result<Answer>) -> Result<()> {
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
        self.time_query(name, || self.client.ask(Some("bench"), &Query::new(text)?, QUERY_TIMEOUT))
    }

    fn ask_aloud(&self, recording: &[u8]) -> Result<()> {
        self.time_query(VOICE, || self.client.ask_aloud(Some("bench"), recording, QUERY_TIMEOUT))
    }

    /// Measures for `duration`: the first half with no queries, and the second with queries back to back.
    fn measure(&self, duration: Duration, recording: Option<&[u8]>, report: &mut Report) -> Result<()> {
        let timings = self.timings.clone();
        let subscriber = self.client.session.declare_subscriber("egosense/bench/motion").callback(move |sample| {
            if let Ok(motion) = serde_json::from_slice::<Motion>(&sample.payload().to_bytes()) {
                timings.record_sample(RECEIVED, elapsed_since(motion.stamp_ns));
            }
        });
        let _subscriber = subscriber.wait().map_err(|error| Error::Bus(error.to_string()))?;
        if let Some(recording) = recording {
            self.ask_aloud(recording)?;
        }
        tracing::info!("measuring for {} s", duration.as_secs_f64());
        // Keyframes are too rare to discard those of the warm-up.
        self.timings.clear_except(&["detect", "encode"]);
        let before = self.runtime.handle().status();
        let start = *self.progress.measurement_start.get_or_init(Instant::now);
        std::thread::sleep(duration / 2);
        self.progress.querying.store(true, Relaxed);
        loop {
            for task in TASKS {
                self.ask("task", task)?;
            }
            for question in QUESTIONS {
                self.ask("question", question)?;
            }
            if let Some(recording) = recording {
                self.ask_aloud(recording)?;
            }
            if start.elapsed() >= duration {
                break;
            }
        }
        let after = self.runtime.handle().status();
        report.seconds = start.elapsed().as_secs_f64();
        report.messages_per_second = (after.frames - before.frames) as f64 / report.seconds;
        report.dropped = after.dropped - before.dropped;
        report.stages = STAGES.into_iter().filter_map(|stage| self.timings.stage(stage)).collect();
        report.peak_memory_mb = machine::peak_memory_mb();
        report.timeline = self.progress.timeline.lock().clone();
        Ok(())
    }
}

/// Synthesises the first task with the built-in voice, as a Sun audio (.au) file.
fn spoken_task(settings: &Settings) -> Result<Vec<u8>> {
    const MAGIC: u32 = u32::from_be_bytes(*b".snd");
    const HEADER_BYTES: u32 = 24;
    const F32_ENCODING: u32 = 6;
    const CHANNELS: u32 = 1;
    // The recording is of no use without the speech-to-text model.
    settings.open(Family::Whisper)?;
    let (samples, rate) = crate::TextToSpeech::new(settings, "")?.synthesise(TASKS[0])?;
    let data_bytes = 4 * samples.len() as u32;
    let header = [MAGIC, HEADER_BYTES, data_bytes, F32_ENCODING, rate, CHANNELS];
    Ok(header.into_iter().chain(samples.into_iter().map(f32::to_bits)).flat_map(u32::to_be_bytes).collect())
}

/// Times the decoder alone, and adds its stages and token rates to `report`.
fn measure_decoder(settings: &Settings, timings: &Timings, report: &mut Report) -> Result<()> {
    let mut decoder = DecoderBench::load(settings)?;
    for _ in 0..DECODER_RUNS {
        for (index, time) in decoder.run()?.into_iter().enumerate() {
            timings.record_sample(if index == 0 { FIRST_TOKEN } else { NEXT_TOKEN }, time);
        }
    }
    report.stages.extend([FIRST_TOKEN, NEXT_TOKEN].into_iter().filter_map(|stage| timings.stage(stage)));
    let rate = |stage, tokens: usize| timings.stage(stage).map(|row| tokens as f64 * 1e3 / row.p50_ms);
    report.prefill_tokens_per_second = rate(FIRST_TOKEN, PROMPT_TOKENS);
    report.tokens_per_second = rate(NEXT_TOKEN, 1);
    Ok(())
}

/// Plays `source` in a loop, and then times the decoder alone. `timings` must be installed as a tracing layer.
pub fn run(source: &Source, duration: Duration, settings: &Settings, timings: &Timings) -> Result<Report> {
    let compute = settings.compute()?;
    let [cold_motion, cold_answer] = cold::measure(settings)?;
    let recording = spoken_task(settings);
    let rig = Harness::start(source, settings, timings)?;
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
        power_mode: SensorSynchroniser(Path::new("/")).power_mode(),
        first_motion_s: rig.start[0],
        first_answer_s: rig.start[1],
        cold_first_motion_s: Some(cold_motion),
        cold_first_answer_s: Some(cold_answer),
        skipped: Vec::from_iter(recording.as_ref().err().map(|error| format!("{VOICE}: {error}"))),
        ..Report::default()
    };
    rig.measure(duration, recording.as_deref().ok(), &mut report)?;
    rig.bus.close()?;
    drop(rig);

    measure_decoder(settings, timings, &mut report)?;
    report.jitter_ms = report.stages.iter().find(|row| row.stage == INTERVAL).map(|row| row.deviation_ms);
    let watts: Vec<f64> = report.timeline.iter().filter_map(|sample| sample.watts).collect();
    report.watts = (!watts.is_empty()).then(|| watts.iter().sum::<f64>() / watts.len() as f64);
    report.joules_per_frame = report.watts.map(|watts| watts / report.messages_per_second);
    report.peak_celsius = report.timeline.iter().filter_map(|sample| sample.celsius).reduce(f64::max);
    Ok(report)
}
