//! Collects each stage's latency from its tracing span, or from a tracing event if the GPU's own clock timed it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::report::{STAGES, Stage};

/// The trace keeps this many slices, which is about ten minutes. The percentiles cover the whole run.
const MAX_SLICES: usize = 200_000;

/// One run of one stage.
pub struct Slice {
    pub name: &'static str,
    /// Its index in [`Recorded::threads`].
    pub thread: usize,
    /// Measured from [`Recorded::origin`].
    pub start: Duration,
    pub duration: Duration,
}

pub struct Recorded {
    origin: Instant,
    /// Each stage's latencies, in microseconds.
    histograms: BTreeMap<&'static str, Histogram<u64>>,
    pub slices: Vec<Slice>,
    pub threads: Vec<String>,
}

/// A tracing layer that records every span's duration under the span's name.
#[derive(Clone)]
pub struct Timings(pub(super) Arc<Mutex<Recorded>>);

impl Default for Timings {
    fn default() -> Self {
        let recorded =
            Recorded { origin: Instant::now(), histograms: BTreeMap::new(), slices: Vec::new(), threads: Vec::new() };
        Self(Arc::new(Mutex::new(recorded)))
    }
}

impl Timings {
    /// Adds a time to a histogram but not to the trace. This suits a time that is not one stretch of one thread's work.
    pub fn record_sample(&self, name: &'static str, time: Duration) {
        let mut recorded = self.0.lock();
        let new_histogram = || Histogram::new(3).expect("three digits is a valid precision");
        let histogram = recorded.histograms.entry(name).or_insert_with(new_histogram);
        // This cannot fail, because the histogram resizes to hold any value.
        let _ = histogram.record(time.as_micros() as u64);
    }

    /// Records work that has just ended on this thread, in both its histogram and the trace.
    pub fn record(&self, name: &'static str, duration: Duration) {
        self.record_slice(name, duration, duration);
    }

    fn record_slice(&self, name: &'static str, duration: Duration, began_ago: Duration) {
        self.record_sample(name, duration);
        let mut recorded = self.0.lock();
        let current = std::thread::current();
        let label = current.name().unwrap_or("other");
        let thread = recorded.threads.iter().position(|known| known == label).unwrap_or(recorded.threads.len());
        if thread == recorded.threads.len() {
            recorded.threads.push(label.into());
        }
        if recorded.slices.len() < MAX_SLICES {
            let start = recorded.origin.elapsed().saturating_sub(began_ago);
            recorded.slices.push(Slice { name, thread, start, duration });
        }
    }

    /// Discards the histograms of all stages but `kept`, to leave out the warm-up. The trace is not cleared.
    pub fn clear_except(&self, kept: &[&str]) {
        self.0.lock().histograms.retain(|name, _| kept.contains(name));
    }

    pub fn stage(&self, name: &str) -> Option<Stage> {
        let recorded = self.0.lock();
        let histogram = recorded.histograms.get(name)?;
        let quantile_ms = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e3;
        Some(Stage {
            stage: name.into(),
            samples: histogram.len(),
            p50_ms: quantile_ms(0.5),
            p95_ms: quantile_ms(0.95),
            p99_ms: quantile_ms(0.99),
            deviation_ms: histogram.stdev() / 1e3,
        })
    }
}

/// The fields of an event that gives a stage's time.
#[derive(Default)]
struct StageEvent {
    stage: Option<&'static str>,
    duration: Duration,
    began_ago: Duration,
}

impl Visit for StageEvent {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "stage" {
            self.stage = STAGES.into_iter().find(|row| *row == value);
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        let time = Duration::try_from_secs_f64(value).unwrap_or_default();
        match field.name() {
            "seconds" => self.duration = time,
            "began_ago" => self.began_ago = time,
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Timings {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, state: Context<'_, S>) {
        if let Some(span) = state.span(id) {
            span.extensions_mut().insert(Instant::now());
        }
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut stage_event = StageEvent::default();
        event.record(&mut stage_event);
        if let Some(stage) = stage_event.stage {
            self.record_slice(stage, stage_event.duration, stage_event.began_ago);
        }
    }

    fn on_close(&self, id: Id, state: Context<'_, S>) {
        if let Some(span) = state.span(&id)
            && let Some(start) = span.extensions().get::<Instant>()
        {
            self.record(span.name(), start.elapsed());
        }
    }
}
