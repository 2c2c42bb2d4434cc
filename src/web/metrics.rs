//! What Prometheus scrapes, in its text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::message::{SourceState, Status};

/// The buckets' upper bounds, in seconds.
const BOUNDS: [f64; 14] = [0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, f64::INFINITY];

#[derive(Clone, Default)]
pub struct Histogram {
    within: [u64; BOUNDS.len()],
    sum: f64,
}

impl Histogram {
    pub fn add(&mut self, milliseconds: f32) {
        let seconds = f64::from(milliseconds) / 1e3;
        self.within.iter_mut().zip(BOUNDS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        self.sum += seconds;
    }

    fn samples(&self) -> Vec<Sample> {
        let label = |bound: f64| if bound.is_finite() { format!(",le=\"{bound}\"") } else { ",le=\"+Inf\"".into() };
        let buckets = BOUNDS.into_iter().zip(self.within).map(|(bound, count)| ("_bucket", label(bound), count as f64));
        let count = self.within[BOUNDS.len() - 1] as f64;
        buckets.chain([("_sum", String::new(), self.sum), ("_count", String::new(), count)]).collect()
    }
}

#[derive(Clone, Default)]
pub struct Metrics {
    pub status: Status,
    pub motion: Histogram,
    pub queries: Histogram,
    /// By status.
    pub answers: BTreeMap<String, u64>,
}

/// A suffix to the name, more labels, and the value.
type Sample = (&'static str, String, f64);
type Family = (&'static str, &'static str, &'static str, fn(&Metrics) -> Vec<Sample>);

fn one(value: u64) -> Vec<Sample> {
    vec![("", String::new(), value as f64)]
}

const FAMILIES: [Family; 19] = [
    ("ready", "gauge", "Whether the query models have loaded.", |m| one(m.status.ready.into())),
    ("source_up", "gauge", "Whether frames are arriving.", |m| one((m.status.state == SourceState::Running).into())),
    ("frames_total", "counter", "Motion messages.", |m| one(m.status.frames)),
    ("dropped_frames_total", "counter", "Frames skipped to stay current.", |m| one(m.status.dropped)),
    ("outages_total", "counter", "How often the source has been lost.", |m| one(m.status.outages)),
    ("keyframes", "gauge", "Keyframes in memory.", |m| one(m.status.keyframes as u64)),
    ("pending_keyframes", "gauge", "Keyframes waiting to be looked at.", |m| one(m.status.pending as u64)),
    ("pending_seconds", "gauge", "The age of the oldest of those.", |m| vec![("", String::new(), m.status.pending_s)]),
    ("waiting_queries", "gauge", "Queries waiting for their turn.", |m| one(m.status.waiting as u64)),
    ("cancelled_queries_total", "counter", "Queries whose client left.", |m| one(m.status.cancelled)),
    ("memory_bytes", "gauge", "What the scene memory holds.", |m| one(m.status.memory_bytes)),
    ("backend_fault", "gauge", "Whether a network runs on the CPU for want of an engine.", |m| {
        one(m.status.backend_fault.is_some().into())
    }),
    ("ros_fault", "gauge", "Whether ROS messages cannot pass.", |m| one(m.status.ros_fault.is_some().into())),
    ("source_fault", "gauge", "Whether the source is down, frozen or black.", |m| one(m.status.fault.is_some().into())),
    ("recording_fault", "gauge", "Whether recording has failed.", |m| one(m.status.recording_fault.is_some().into())),
    ("memory_fault", "gauge", "Whether memory is damaged or cannot be written.", |m| {
        one(m.status.memory_fault.is_some().into())
    }),
    ("motion_latency_seconds", "histogram", "From capture to a motion message.", |m| m.motion.samples()),
    ("query_latency_seconds", "histogram", "From a query's arrival to its answer.", |m| m.queries.samples()),
    ("answers_total", "counter", "Answers, by status.", |m| {
        m.answers.iter().map(|(status, count)| ("", format!(",status={status}"), *count as f64)).collect()
    }),
];

/// Each runtime's are labelled with its name.
pub fn render(runtimes: &[(&str, Metrics)]) -> String {
    let mut text = String::new();
    for (family, kind, help, samples) in FAMILIES {
        let _ = writeln!(text, "# HELP egosense_{family} {help}\n# TYPE egosense_{family} {kind}");
        for (name, metrics) in runtimes {
            for (suffix, labels, value) in samples(metrics) {
                let _ = writeln!(text, "egosense_{family}{suffix}{{name={}{labels}}} {value}", serde_json::json!(name));
            }
        }
    }
    text
}
