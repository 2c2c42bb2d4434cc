//! Latency on this device: the real runtime, with a zenoh client on loopback that listens and asks.

mod timings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;
pub use timings::{Percentiles, Timings};
use zenoh::Wait;

use crate::frame::unix_ns;
use crate::message::{AnswerStatus, Message};
use crate::{Bus, Client, Endpoints, Error, Motion, Query, Result, Runtime, Settings, Sink, Source};

/// Changes whenever the built-in scene or the queries do, so that unlike runs are not compared.
const WORKLOAD: u32 = 1;
const TASKS: [&str; 4] = [
    "Pick up the ball",
    "I need to know the time",
    "Find something to kick around",
    "Get what I need to clean the floor",
];
const QUESTION: &str = "What is on the floor?";
/// The rows of a report, in the order in which data flows.
const ROWS: [&str; 17] = [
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
    "detect",
    "encode",
    "embed",
    "decode",
    "score",
    "task",
    "question",
];
const PUBLISHED: &str = "capture to publish";
const PUBLISHED_WITH_QUERIES: &str = "capture to publish, during queries";
const RECEIVED: &str = "capture to subscriber";
/// Long enough for a first run on a Jetson, which builds its engines.
const PATIENCE: Duration = Duration::from_secs(3600);

/// One row of a report.
#[derive(Serialize)]
pub struct Stage {
    pub stage: &'static str,
    #[serde(flatten)]
    pub times: Percentiles,
}

/// What a run measured, and on what.
#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub workload: u32,
    pub source: String,
    pub device: String,
    pub backend: String,
    pub model: String,
    pub first_motion_s: f64,
    pub first_answer_s: f64,
    pub seconds: f64,
    pub messages_per_second: f64,
    pub dropped: u64,
    pub peak_memory_mb: u64,
    pub stages: Vec<Stage>,
}

impl Message for Report {
    const TYPE: &str = "bench";
}

/// The value of the first line of a file in /proc that starts with `key`.
fn proc_field(file: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().into())
}

/// The board or the processor, its cores, and its vector instructions.
pub fn device() -> String {
    let board =
        std::fs::read_to_string("/proc/device-tree/model").ok().map(|model| model.trim_end_matches('\0').into());
    let name =
        board.or_else(|| proc_field("/proc/cpuinfo", "model name")).unwrap_or_else(|| std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{name}, {cores} cores, {}", crate::compute::cpu::instruction_set())
}

fn age(stamp_ns: u64) -> Duration {
    Duration::from_nanos(unix_ns().saturating_sub(stamp_ns))
}

/// Comes after the bus, so that it sees each message once it has been published.
struct Stopwatch {
    timings: Timings,
    querying: Arc<AtomicBool>,
    first: Arc<std::sync::OnceLock<Instant>>,
}

impl Sink for Stopwatch {
    fn motion(&self, motion: &Motion) {
        self.first.get_or_init(Instant::now);
        let name = if self.querying.load(Ordering::Relaxed) { PUBLISHED_WITH_QUERIES } else { PUBLISHED };
        self.timings.record(name, age(motion.stamp_ns));
    }
}

/// Plays `source` in a loop: for half of `duration` with no queries, then with one after another.
/// `timings` must be installed as a tracing layer.
pub fn run(source: &Source, duration: Duration, settings: &Settings, timings: &Timings) -> Result<Report> {
    let start = Instant::now();
    let free = std::net::TcpListener::bind("127.0.0.1:0")
        .and_then(|socket| socket.local_addr())
        .map_err(Error::at("a loopback port"))?;
    let endpoint = vec![format!("tcp/{free}")];
    let bus = Bus::open("bench", &Endpoints { listen: endpoint.clone(), ..Endpoints::default() })?;
    let (querying, first) = (Arc::<AtomicBool>::default(), Arc::<std::sync::OnceLock<Instant>>::default());
    let stopwatch = Stopwatch { timings: timings.clone(), querying: querying.clone(), first: first.clone() };
    let runtime = Runtime::start(source, true, settings, (bus.clone(), stopwatch))?;
    bus.serve(runtime.handle())?;

    let client = Client::connect(&Endpoints { connect: endpoint, ..Endpoints::default() })?;
    let received = timings.clone();
    let subscriber = client.session.declare_subscriber("egosense/bench/motion").callback(move |sample| {
        if let Ok(motion) = serde_json::from_slice::<Motion>(&sample.payload().to_bytes()) {
            received.record(RECEIVED, age(motion.stamp_ns));
        }
    });
    let _subscriber = subscriber.wait().map_err(|error| Error::Bus(error.to_string()))?;
    let ask = |name, text| {
        let asked = Instant::now();
        let answer = client.ask(None, &Query::new(text)?, PATIENCE)?;
        timings.record(name, asked.elapsed());
        if answer.status != AnswerStatus::Error {
            return Ok(());
        }
        runtime.wait().and(Err(Error::Backend(answer.text)))
    };
    ask("task", TASKS[0])?;
    let first_answer_s = start.elapsed().as_secs_f64();

    tracing::info!("measuring for {} s", duration.as_secs_f64());
    timings.clear();
    let (before, measuring) = (runtime.handle().status(), Instant::now());
    std::thread::sleep(duration / 2);
    querying.store(true, Ordering::Relaxed);
    loop {
        TASKS.into_iter().try_for_each(|task| ask("task", task))?;
        ask("question", QUESTION)?;
        if measuring.elapsed() >= duration {
            break;
        }
    }
    let (after, seconds) = (runtime.handle().status(), measuring.elapsed().as_secs_f64());
    let stages =
        ROWS.into_iter().filter_map(|stage| Some(Stage { stage, times: timings.percentiles(stage)? })).collect();
    let peak_kb =
        proc_field("/proc/self/status", "VmHWM").and_then(|peak| peak.trim_end_matches(" kB").parse::<u64>().ok());
    bus.close()?;
    let compute = crate::compute::Compute::select(settings.backend, settings.exact)?;
    Ok(Report {
        version: env!("CARGO_PKG_VERSION"),
        workload: WORKLOAD,
        source: source.to_string(),
        device: device(),
        backend: format!("{} in {:?} ({})", compute.name(), compute.precision(), compute.reason()),
        model: settings.model.clone(),
        first_motion_s: first.get().map_or(f64::NAN, |first| (*first - start).as_secs_f64()),
        first_answer_s,
        seconds,
        messages_per_second: (after.frames - before.frames) as f64 / seconds,
        dropped: after.dropped - before.dropped,
        peak_memory_mb: peak_kb.unwrap_or(0) * 1024 / 1_000_000,
        stages,
    })
}
