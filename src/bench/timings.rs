//! Times the stages, by way of their tracing spans, or of events for those that the device's own clock timed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::report::Stage;

/// Slices kept for the trace: about ten minutes. The percentiles cover the whole run.
const MOST_SLICES: usize = 200_000;

/// One run of one stage.
pub struct Slice {
    pub name: &'static str,
    /// Its index in [`Recorded::threads`].
    pub thread: usize,
    pub start: Duration,
    pub length: Duration,
}

pub struct Recorded {
    origin: Instant,
    /// Of microseconds.
    histograms: BTreeMap<&'static str, Histogram<u64>>,
    pub slices: Vec<Slice>,
    pub threads: Vec<String>,
}

/// As a layer, it records every span under its own name.
#[derive(Clone)]
pub struct Timings(pub(super) Arc<Mutex<Recorded>>);

impl Default for Timings {
    fn default() -> Self {
        let origin = Instant::now();
        let histograms = BTreeMap::new();
        Self(Arc::new(Recorded { origin, histograms, slices: Vec::new(), threads: Vec::new() }.into()))
    }
}

impl Timings {
    /// Counts a time that is not one stretch of one thread's work, and so has no place in the trace.
    pub fn count(&self, name: &'static str, time: Duration) {
        let mut all = self.0.lock();
        let new = || Histogram::new(3).expect("three digits is a valid precision");
        // It grows to hold any value.
        let _ = all.histograms.entry(name).or_insert_with(new).record(time.as_micros() as u64);
    }

    /// Records work that has just ended on this thread.
    pub fn record(&self, name: &'static str, length: Duration) {
        self.record_earlier(name, length, length);
    }

    fn record_earlier(&self, name: &'static str, length: Duration, began_ago: Duration) {
        self.count(name, length);
        let mut all = self.0.lock();
        let current = std::thread::current();
        let label = current.name().unwrap_or("other");
        let thread = all.threads.iter().position(|known| known == label).unwrap_or(all.threads.len());
        if thread == all.threads.len() {
            all.threads.push(label.into());
        }
        if all.slices.len() < MOST_SLICES {
            let start = all.origin.elapsed().saturating_sub(began_ago);
            all.slices.push(Slice { name, thread, start, length });
        }
    }

    /// Forgets the warm-up, but for the stages that are too rare to spare it. The trace keeps it all.
    pub fn clear(&self, but: &[&str]) {
        self.0.lock().histograms.retain(|name, _| but.contains(name));
    }

    pub fn stage(&self, name: &str) -> Option<Stage> {
        let all = self.0.lock();
        let histogram = all.histograms.get(name)?;
        let [p50_ms, p95_ms, p99_ms] =
            [0.5, 0.95, 0.99].map(|quantile| histogram.value_at_quantile(quantile) as f64 / 1e3);
        let stage = name.into();
        let samples = histogram.len();
        let deviation_ms = histogram.stdev() / 1e3;
        Some(Stage { stage, samples, p50_ms, p95_ms, p99_ms, deviation_ms })
    }
}

/// The fields of an event that gives a stage's time.
#[derive(Default)]
struct Timed {
    stage: Option<&'static str>,
    length: Duration,
    began_ago: Duration,
}

impl Visit for Timed {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "stage" {
            self.stage = super::ROWS.into_iter().find(|row| *row == value);
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        let time = Duration::try_from_secs_f64(value).unwrap_or_default();
        match field.name() {
            "seconds" => self.length = time,
            "began_ago" => self.began_ago = time,
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Timings {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(Instant::now());
        }
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut timed = Timed::default();
        event.record(&mut timed);
        if let Some(stage) = timed.stage {
            self.record_earlier(stage, timed.length, timed.began_ago);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(span) = context.span(&id)
            && let Some(start) = span.extensions().get::<Instant>()
        {
            self.record(span.name(), start.elapsed());
        }
    }
}
