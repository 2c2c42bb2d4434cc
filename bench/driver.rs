//! The egosense side of bench/peers. It keeps the models loaded, reads one JSON job a line from stdin, and prints its timings.

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use egosense::bench::DecoderBench;
use egosense::compute::check::Case;
use egosense::compute::cpu::CpuStream;
use egosense::compute::graph::Precision;
use egosense::compute::{Compute, Priority};
use egosense::frame::{Format, Layout};
use egosense::nets::detector::Detector;
use egosense::nets::encoder::Encoder;
use egosense::nets::names::NameEncoder;
use egosense::nets::{Family, Manifest};
use egosense::{Frame, Observer, Query, Settings, Source, Tracker};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    settings: Settings,
}

/// A file of raw I420 frames.
#[derive(serde::Deserialize)]
struct Frames {
    file: PathBuf,
    width: usize,
    height: usize,
}

impl Frames {
    /// Returns the seconds that `work` takes on each frame, as a JSON array.
    fn time<T>(&self, mut work: impl FnMut(&Frame) -> egosense::Result<T>) -> Result<Value> {
        let layout = Layout::packed(Format::I420, self.width, self.height);
        let bytes = std::fs::read(&self.file)?;
        let mut times = Vec::new();
        for (index, data) in bytes.chunks(layout.bytes()).enumerate() {
            let frame = Frame::new(layout, data.into(), index as f64 / 30.0);
            let (seconds, result) = timed(|| work(&frame));
            result?;
            times.push(seconds);
        }
        Ok(times.into())
    }
}

#[derive(serde::Deserialize)]
#[serde(tag = "job", rename_all = "snake_case")]
enum Job {
    Motion(Frames),
    Detect(Frames),
    Encode(Frames),
    Watch { video: PathBuf },
    Ask { text: String },
    Decoder,
    Kernels,
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

/// Times each CPU kernel, and its unoptimised reference implementation.
fn kernels() -> Result<Value> {
    let mut cpu = CpuStream::new(Priority::Motion, Precision::F32);
    let time_case = |case: Case| {
        let reference_seconds = (0..3).map(|_| timed(|| case.reference()).0).fold(f64::MAX, f64::min);
        let seconds = case.run(&mut cpu, 50)?.1.as_secs_f64();
        Ok(json!({"name": case.name, "seconds": seconds, "plain": reference_seconds, "bytes": case.bytes}))
    };
    Case::realistic().into_iter().map(time_case).collect()
}

fn main() -> Result<()> {
    let settings = Cli::parse().settings;
    let mut tracker = Tracker::new(&settings)?;
    let mut observer = Observer::new(&settings)?;
    let mut decoder = DecoderBench::load(&settings)?;
    let mut stream = Compute::select(settings.backend, settings.exact)?.stream(Priority::Query)?;
    let detector_model = Manifest::find(&settings.detector, Family::Owlvit)?.open(None)?;
    let names = NameEncoder::load(&*stream, &detector_model)?.embed_built_in(&*stream)?;
    let mut detector = Detector::load(&*stream, &detector_model, &names)?;
    let mut encoder = Encoder::load(&*stream, &Manifest::find(&settings.model, Family::Smolvlm)?.open(None)?)?;
    for line in std::io::stdin().lines() {
        let result = match serde_json::from_str(&line?)? {
            Job::Motion(frames) => frames.time(|frame| tracker.step(frame))?,
            Job::Detect(frames) => frames.time(|frame| detector.detect(&mut *stream, frame))?,
            Job::Encode(frames) => frames.time(|frame| encoder.encode(&mut *stream, frame))?,
            Job::Watch { video } => {
                let (seconds, result) = timed(|| observer.watch(&Source::Path(video), |_| {}));
                result?;
                json!({"seconds": seconds, "keyframes": observer.keyframes()})
            }
            Job::Ask { text } => json!(observer.ask(&Query::new(&text)?)?),
            Job::Decoder => decoder.run()?.iter().map(std::time::Duration::as_secs_f64).collect(),
            Job::Kernels => kernels()?,
        };
        println!("{result}");
    }
    Ok(())
}
