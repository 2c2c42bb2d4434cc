//! The Prometheus metrics. docs/web.md lists them.

use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, Result, TextEncoder};

use crate::message::{SourceState, Status};
use crate::{Answer, Motion};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The upper bounds of the latency histograms' buckets, in seconds.
const LATENCY_BUCKETS: [f64; 13] = [0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

/// One runtime's metrics, labelled with its name.
///
/// Latencies and answers are recorded as they happen. The other metrics are read from a [`Status`] at each scrape.
pub struct Metrics {
    runtime_name: String,
    motion_latency: Histogram,
    query_latency: Histogram,
    answers: IntCounterVec,
}

fn options(runtime_name: &str, metric: &str, help: &str) -> Opts {
    Opts::new(metric, help).namespace("egosense").const_label("name", runtime_name)
}

fn seconds(milliseconds: f32) -> f64 {
    f64::from(milliseconds) / 1e3
}

impl Metrics {
    pub fn new(runtime_name: &str) -> Result<Self> {
        let histogram = |metric, help| {
            let options = HistogramOpts::from(options(runtime_name, metric, help));
            Histogram::with_opts(options.buckets(LATENCY_BUCKETS.into()))
        };
        Ok(Self {
            runtime_name: runtime_name.into(),
            motion_latency: histogram("motion_latency_seconds", "From capture to a motion message.")?,
            query_latency: histogram("query_latency_seconds", "From a query's arrival to its answer.")?,
            answers: IntCounterVec::new(options(runtime_name, "answers_total", "Answers, by status."), &["status"])?,
        })
    }

    /// Runs in the motion lane on every frame. It only updates atomics, so it never allocates or waits for a scrape.
    pub fn record_motion(&self, motion: &Motion) {
        self.motion_latency.observe(seconds(motion.latency_ms));
    }

    pub fn record_answer(&self, answer: &Answer) {
        self.query_latency.observe(seconds(answer.latency_ms));
        // The label is the status as JSON spells it.
        let status = serde_json::json!(answer.status);
        self.answers.with_label_values(&[status.as_str().unwrap_or_default()]).inc();
    }

    /// Adds the recorded metrics to `registry`, with a gauge or a counter for each figure in `status`.
    fn register(&self, registry: &Registry, status: &Status) -> Result<()> {
        let gauge = |metric, help, value: f64| {
            let gauge = Gauge::with_opts(options(&self.runtime_name, metric, help))?;
            gauge.set(value);
            registry.register(Box::new(gauge))
        };
        let flag = |metric, help, is_set: bool| gauge(metric, help, is_set.into());
        let counter = |metric, help, total: u64| {
            let counter = IntCounter::with_opts(options(&self.runtime_name, metric, help))?;
            counter.inc_by(total);
            registry.register(Box::new(counter))
        };

        flag("ready", "Whether the query models have loaded.", status.ready)?;
        flag("source_up", "Whether frames are arriving.", status.state == SourceState::Running)?;
        flag("source_fault", "Whether the source is down, frozen or black.", status.fault.is_some())?;
        flag("memory_fault", "Whether memory is damaged or cannot be written.", status.memory_fault.is_some())?;
        flag("recording_fault", "Whether recording has failed.", status.recording_fault.is_some())?;
        flag(
            "backend_fault",
            "Whether a network runs on the CPU for want of an engine.",
            status.backend_fault.is_some(),
        )?;
        flag("ros_fault", "Whether ROS messages cannot pass.", status.ros_fault.is_some())?;

        counter("frames_total", "Motion messages.", status.frames)?;
        counter("dropped_frames_total", "Frames skipped to stay current.", status.dropped)?;
        counter("outages_total", "How often the source has been lost.", status.outages)?;
        counter("cancelled_queries_total", "Queries whose client left.", status.cancelled)?;

        gauge("keyframes", "Keyframes in memory.", status.keyframes as f64)?;
        gauge("pending_keyframes", "Keyframes waiting to be looked at.", status.pending as f64)?;
        gauge("pending_seconds", "The age of the oldest pending keyframe.", status.pending_s)?;
        gauge("waiting_queries", "Queries waiting for their turn.", status.waiting as f64)?;
        gauge("memory_bytes", "What the scene memory holds.", status.memory_bytes as f64)?;

        registry.register(Box::new(self.motion_latency.clone()))?;
        registry.register(Box::new(self.query_latency.clone()))?;
        registry.register(Box::new(self.answers.clone()))
    }
}

/// Encodes each runtime's metrics and latest status in Prometheus's text format. The runtimes' names must differ.
pub fn encode<'a>(runtimes: impl IntoIterator<Item = (&'a Metrics, Status)>) -> Result<String> {
    // A status holds running totals, and a Prometheus counter cannot be set, so each scrape has a new registry.
    let registry = Registry::new();
    for (metrics, status) in runtimes {
        metrics.register(&registry, &status)?;
    }
    TextEncoder.encode_to_string(&registry.gather())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::AnswerStatus;

    #[test]
    fn the_exposition_has_the_names_types_labels_and_buckets_that_dashboards_use() {
        let front = Metrics::new("front").unwrap();
        let rear = Metrics::new("re\"ar").unwrap();
        for latency_ms in [250.0, 500.0, 60_000.0] {
            front.record_motion(&Motion { latency_ms, ..Motion::default() });
        }
        front.record_answer(&Answer { status: AnswerStatus::NotFound, latency_ms: 125.0, ..Answer::default() });
        let status = Status { ready: true, frames: 3, pending_s: 1.5, ..Status::default() };
        let scrape = || encode([(&front, status.clone()), (&rear, Status::default())]).unwrap();
        let text = scrape();
        assert_eq!(scrape(), text, "a scrape must change nothing");

        let names_of_type = |kind: &str| -> Vec<&str> {
            text.lines().filter_map(|line| line.strip_prefix("# TYPE egosense_")?.strip_suffix(kind)).collect()
        };
        assert_eq!(names_of_type(" histogram"), ["motion_latency_seconds", "query_latency_seconds"]);
        assert_eq!(
            names_of_type(" counter").join(" "),
            "answers_total cancelled_queries_total dropped_frames_total frames_total outages_total"
        );
        assert_eq!(
            names_of_type(" gauge").join(" "),
            "backend_fault keyframes memory_bytes memory_fault pending_keyframes pending_seconds ready \
             recording_fault ros_fault source_fault source_up waiting_queries"
        );

        let bucket = r#"egosense_motion_latency_seconds_bucket{name="front",le=""#;
        let bounds: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix(bucket)?.split('"').next()).collect();
        assert_eq!(bounds.join(" "), "0.002 0.005 0.01 0.02 0.033 0.05 0.1 0.25 0.5 1 2.5 10 30 +Inf");

        for sample in [
            r#"egosense_ready{name="front"} 1"#,
            r#"egosense_ready{name="re\"ar"} 0"#,
            r#"egosense_frames_total{name="front"} 3"#,
            r#"egosense_pending_seconds{name="front"} 1.5"#,
            r#"egosense_answers_total{name="front",status="not_found"} 1"#,
            r#"egosense_query_latency_seconds_sum{name="front"} 0.125"#,
            r#"egosense_motion_latency_seconds_bucket{name="front",le="0.25"} 1"#,
            r#"egosense_motion_latency_seconds_bucket{name="front",le="30"} 2"#,
            r#"egosense_motion_latency_seconds_bucket{name="front",le="+Inf"} 3"#,
            r#"egosense_motion_latency_seconds_sum{name="front"} 60.75"#,
            r#"egosense_motion_latency_seconds_count{name="re\"ar"} 0"#,
        ] {
            assert!(text.lines().any(|line| line == sample), "{sample} is not in:\n{text}");
        }
    }
}
