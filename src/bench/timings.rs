//! Times the stages, by way of their tracing spans.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde::Serialize;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

/// One stage's times.
#[derive(Serialize)]
pub struct Percentiles {
    pub samples: u64,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
}

/// A histogram of microseconds for each name. As a layer, it records every span under its own.
#[derive(Clone, Default)]
pub struct Timings(Arc<Mutex<BTreeMap<&'static str, Histogram<u64>>>>);

impl Timings {
    pub fn record(&self, name: &'static str, time: Duration) {
        let mut all = self.0.lock();
        let histogram =
            all.entry(name).or_insert_with(|| Histogram::new(3).expect("three digits is a valid precision"));
        // It grows to hold any value.
        let _ = histogram.record(time.as_micros() as u64);
    }

    /// Forgets what has been recorded, such as the warm-up.
    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn percentiles(&self, name: &str) -> Option<Percentiles> {
        let all = self.0.lock();
        let histogram = all.get(name)?;
        let [p50_ms, p95_ms, p99_ms] =
            [0.5, 0.95, 0.99].map(|quantile| histogram.value_at_quantile(quantile) as f64 / 1e3);
        Some(Percentiles { samples: histogram.len(), p50_ms, p95_ms, p99_ms })
    }
}

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Timings {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(Instant::now());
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
