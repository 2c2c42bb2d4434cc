//! What goes to stdout: JSON Lines, or the same in words.

use std::fs::File;
use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::eval::Scores;
use crate::message::{Alert, Alerts, Forgotten, Message, Status, Tracks, Watch};
use crate::{Answer, Error, Event, Motion, Result, Summary};

/// The process's first stdout, once it is reserved.
static STDOUT: Mutex<Option<File>> = Mutex::new(None);

/// A record, as a person reads it.
pub trait Words {
    fn words(&self) -> String;
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// From here on nothing else reaches stdout: what libraries and child processes print goes to stderr.
    pub fn reserve(json: bool) -> Result<Self> {
        *STDOUT.lock() = Some(crate::capture::reserve_stdout().map_err(Error::at("standard output"))?);
        Ok(Self { json })
    }

    /// Unlike `println!`, this does not panic when the reader has gone.
    pub fn line(self, line: &str) -> Result<()> {
        let line = format!("{line}\n");
        let written = match STDOUT.lock().as_mut() {
            Some(reserved) => reserved.write_all(line.as_bytes()),
            None => std::io::stdout().write_all(line.as_bytes()),
        };
        written.map_err(Error::at("standard output"))
    }

    pub fn print(self, record: &(impl Message + Words)) -> Result<()> {
        self.line(&if self.json { record.to_json() } else { record.words() })
    }

    /// The same, marked with the runtime that it is from.
    pub fn print_from(self, name: Option<&str>, record: &(impl Message + Words)) -> Result<()> {
        match name {
            Some(name) if self.json => {
                self.line(&format!("{{\"name\":{},{}", serde_json::json!(name), &record.to_json()[1..]))
            }
            Some(name) => self.line(&format!("{name}: {}", record.words())),
            None => self.print(record),
        }
    }

    /// For a record that is too frequent to be put into words.
    pub fn print_json(self, record: &impl Message) -> Result<()> {
        if self.json { self.line(&record.to_json()) } else { Ok(()) }
    }
}

/// A reader of stdout that has left, as `head` does, has all that it wanted.
pub fn unless_reader_left(error: Error) -> Result<()> {
    match error {
        Error::Io { source, .. } if source.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        error => Err(error),
    }
}

/// Shown on stderr, if that is a terminal.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

impl Words for Motion {
    fn words(&self) -> String {
        let Self { t, camera, object, latency_ms, .. } = self;
        let camera = (camera.direction, camera.confidence);
        let object = (object.direction, object.confidence);
        format!(
            "{t:8.2} s  camera {:<13} {:.2}  object {:<7} {:.2}  {latency_ms:5.1} ms",
            camera.0, camera.1, object.0, object.1
        )
    }
}

impl Words for Event {
    fn words(&self) -> String {
        let Self { start, end, direction, distance, peak_speed, turn, .. } = self;
        let subject = self.id.map_or("camera".into(), |id| format!("object {id}"));
        format!(
            "{start:7.2} to {end:.2} s: {subject} {direction}, {distance:.2} widths at up to {peak_speed:.2} a second, turning {turn:.2} rad"
        )
    }
}

impl Words for Summary {
    fn words(&self) -> String {
        let Self { source, frames, width, height, camera, object } = self;
        format!(
            "{source}: camera {} ({:.2}), object {} ({:.2}); {frames} frames of {width}x{height}",
            camera.direction, camera.confidence, object.direction, object.confidence
        )
    }
}

impl Words for Answer {
    fn words(&self) -> String {
        let objects = self.objects.iter().map(|object| {
            let label = &object.label;
            let score = object.score;
            let start = object.start;
            let end = object.end;
            let best = object.best;
            let robot = object.robot.as_ref().map_or(String::new(), |robot| format!(" ({robot})"));
            let at = object.place.as_ref().or(object.position.as_ref());
            let at = at.map_or(String::new(), |at| format!(", at {:.2?} m in {}", at.point, at.frame));
            format!(
                "\n  {label}{robot}: score {score:.2}, in view {start:.1} to {end:.1} s, best at {:.1} s in {:.2?}{at}",
                best.t, best.rect.0
            )
        });
        self.transcript
            .iter()
            .filter(|words| !words.is_empty())
            .map(|words| format!("Heard: {words}\n"))
            .chain([self.text.clone()])
            .chain(objects)
            .chain(self.reasoner.iter().map(|model| format!("\nReasoner: {model}")))
            .chain(self.warnings.iter().map(|warning| format!("\nWarning: {warning}")))
            .collect()
    }
}

/// An answer's plan as a tree, with each step's result, and what else was weighed.
pub fn explain(answer: &Answer) -> String {
    let list = |key| answer.plan.get(key).and_then(|list| list.as_array()).map_or(&[][..], Vec::as_slice);
    let text = |item: &serde_json::Value, key: &str| item[key].as_str().unwrap_or_default().to_owned();
    let number = |item: &serde_json::Value, key: &str| item[key].as_f64().unwrap_or_default();
    let mut lines = vec!["Plan:".to_owned()];
    lines.extend(list("steps").iter().map(|step| {
        let indent = "  ".repeat((number(step, "depth") as usize).min(16) + 1);
        let words = step["text"].as_str().map(|words| format!(" {words:?}"));
        format!("{indent}{}{}: {}", text(step, "module"), words.unwrap_or_default(), text(step, "result"))
    }));
    let mut add = |title: &str, items: Vec<String>| {
        lines.extend((!items.is_empty()).then(|| format!("{title}: {}", items.join(", "))))
    };
    add(
        "Candidates",
        list("candidates")
            .iter()
            .take(5)
            .map(|one| format!("{} {:.2}", text(one, "name"), number(one, "score")))
            .collect(),
    );
    add(
        "Checked, in log-odds",
        list("checks").iter().map(|one| format!("{} {:+.1}", text(one, "name"), number(one, "log_odds"))).collect(),
    );
    add(
        "Plans tried",
        list("tried").iter().map(|one| format!("{} ({:.2})", text(one, "outline"), number(one, "support"))).collect(),
    );
    lines.join("\n")
}

impl Words for Watch {
    fn words(&self) -> String {
        let place = match (self.rect, self.turn) {
            (Some(rect), _) => format!("in {:.2?}, confidence {:.2}", rect.0, self.confidence),
            _ if self.gone => "gone".into(),
            (None, Some(turn)) => format!("out of view; turn {}", turn.direction),
            (None, None) => "out of view".into(),
        };
        format!("{:8.2} s  {place}", self.t)
    }
}

impl Words for Tracks {
    fn words(&self) -> String {
        let tracks =
            self.tracks.iter().map(|track| format!("{} {} in {:.2?}", track.label, track.track_id, track.rect.0));
        let tracks = tracks.collect::<Vec<_>>().join("; ");
        format!("{:8.2} s  {}", self.t, if tracks.is_empty() { "none in view" } else { &tracks })
    }
}

impl Words for Alert {
    fn words(&self) -> String {
        format!("{:8.2} s  alert {}: {}", self.t, self.alert, self.text)
    }
}

impl Words for Alerts {
    fn words(&self) -> String {
        let lines = self.alerts.iter().map(|one| format!("{}: {} (fired: {})", one.alert, one.query, one.fired));
        if self.alerts.is_empty() { "No alert is set.".into() } else { lines.collect::<Vec<_>>().join("\n") }
    }
}

impl Words for Forgotten {
    fn words(&self) -> String {
        format!(
            "Erased, with any movements and views of that time. Keyframes forgotten: {}. Kept: {}.",
            self.keyframes, self.kept
        )
    }
}

/// A status in one line.
pub fn health(status: &Status) -> String {
    let Status { source, state, ready, frames, dropped, keyframes, .. } = status;
    let state = if *ready { format!("{state:?}").to_lowercase() } else { "loading the models".into() };
    let faults: String = status.faults().map(|fault| format!("; {fault}")).collect();
    format!("{source} {state}, {frames} frames, {dropped} dropped, {keyframes} keyframes{faults}")
}

impl Words for Status {
    fn words(&self) -> String {
        format!("{} has ended after {} frames; queries are served until Ctrl-C", self.source, self.frames)
    }
}

impl Words for Scores {
    fn words(&self) -> String {
        let row = |(kind, count): (&String, &crate::eval::Count)| {
            format!(
                "{kind:<44} {:>4} of {:<4} {:5.1}%",
                count.right,
                count.of,
                100.0 * count.right as f32 / count.of as f32
            )
        };
        let means = self
            .means
            .iter()
            .map(|(kind, mean)| format!("{kind:<44} mean of {:<4} {:5.1}%", mean.of, 100.0 * mean.mean));
        self.scores.iter().map(row).chain(means).collect::<Vec<_>>().join("\n")
    }
}
