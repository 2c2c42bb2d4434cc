//! What the commands print: messages on stdout, as JSON Lines or as text, and errors and progress on stderr.

use std::fs::File;
use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde_json::Value;

use crate::eval::Scores;
use crate::message::{Alert, Alerts, Forgotten, Message, Object, Status, Tracks, Watch};
use crate::{Answer, Error, Event, Motion, Result, Summary};

/// The deepest level of a plan that `explain` indents further.
const MAX_PLAN_INDENT: usize = 16;
const MAX_CANDIDATES_SHOWN: usize = 5;

/// The process's original stdout, after [`Output::reserve`].
static STDOUT: Mutex<Option<File>> = Mutex::new(None);

/// A message that has a text form, which is printed unless `--json` is given.
pub trait HumanReadable {
    fn to_text(&self) -> String;
}

/// Writes to stdout in the format that the user chose.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Reserves stdout for this type. From then on, what libraries and child processes print goes to stderr.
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

    pub fn print(self, record: &(impl Message + HumanReadable)) -> Result<()> {
        self.line(&if self.json { record.to_json() } else { record.to_text() })
    }

    /// Like [`Self::print`], with the name of the runtime that sent the record.
    pub fn print_from(self, name: Option<&str>, record: &(impl Message + HumanReadable)) -> Result<()> {
        match name {
            Some(name) if self.json => {
                self.line(&format!("{{\"name\":{},{}", serde_json::json!(name), &record.to_json()[1..]))
            }
            Some(name) => self.line(&format!("{name}: {}", record.to_text())),
            None => self.print(record),
        }
    }

    /// Prints a record only with `--json`, for those that are too frequent to read as text.
    pub fn print_json(self, record: &impl Message) -> Result<()> {
        if self.json { self.line(&record.to_json()) } else { Ok(()) }
    }
}

/// Treats a broken pipe as success: a reader that has exited, as `head` does, has all that it wanted.
pub fn ignore_broken_pipe(error: Error) -> Result<()> {
    match error {
        Error::Io { source, .. } if source.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        error => Err(error),
    }
}

pub fn print_error(error: &Error) {
    let _ = writeln!(std::io::stderr(), "egosense: {error}");
}

/// Prints a command's error, if there is one, and returns the process's exit code.
pub fn exit_code(result: Result<()>) -> u8 {
    match result.or_else(ignore_broken_pipe) {
        Ok(()) => 0,
        Err(error) => {
            print_error(&error);
            error.exit_code()
        }
    }
}

/// A progress bar on stderr, which is shown only if that is a terminal.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

impl HumanReadable for Motion {
    fn to_text(&self) -> String {
        let Self { t, camera, object, latency_ms, .. } = self;
        format!(
            "{t:8.2} s  camera {:<13} {:.2}  object {:<7} {:.2}  {latency_ms:5.1} ms",
            camera.direction, camera.confidence, object.direction, object.confidence
        )
    }
}

impl HumanReadable for Event {
    fn to_text(&self) -> String {
        let Self { start, end, direction, distance, peak_speed, turn, .. } = self;
        let subject = self.id.map_or("camera".into(), |id| format!("object {id}"));
        format!(
            "{start:7.2} to {end:.2} s: {subject} {direction}, {distance:.2} widths at up to {peak_speed:.2} a second, turning {turn:.2} rad"
        )
    }
}

impl HumanReadable for Summary {
    fn to_text(&self) -> String {
        let Self { source, frames, width, height, camera, object } = self;
        format!(
            "{source}: camera {} ({:.2}), object {} ({:.2}); {frames} frames of {width}x{height}",
            camera.direction, camera.confidence, object.direction, object.confidence
        )
    }
}

impl HumanReadable for Answer {
    fn to_text(&self) -> String {
        let mut text = String::new();
        if let Some(transcript) = self.transcript.as_ref().filter(|transcript| !transcript.is_empty()) {
            text += &format!("Heard: {transcript}\n");
        }
        text += &self.text;
        for object in &self.objects {
            let Object { label, score, start, end, best, .. } = object;
            let robot = object.robot.as_ref().map_or(String::new(), |robot| format!(" ({robot})"));
            let location = object.place.as_ref().or(object.position.as_ref());
            let location = location.map_or(String::new(), |at| format!(", at {:.2?} m in {}", at.point, at.frame));
            text += &format!("\n  {label}{robot}: score {score:.2}, in view {start:.1} to {end:.1} s");
            text += &format!(", best at {:.1} s in {:.2?}{location}", best.t, best.rect.0);
        }
        if let Some(model) = &self.reasoner {
            text += &format!("\nReasoner: {model}");
        }
        for warning in &self.warnings {
            text += &format!("\nWarning: {warning}");
        }
        text
    }
}

/// The text of `ask --explain`: the plan as a tree with each step's result, and the alternatives that were considered.
pub fn explain(answer: &Answer) -> String {
    let list = |key| answer.plan.get(key).and_then(Value::as_array).into_iter().flatten();
    let text = |item: &Value, key: &str| item[key].as_str().unwrap_or_default().to_owned();
    let number = |item: &Value, key: &str| item[key].as_f64().unwrap_or_default();
    let mut lines = vec!["Plan:".to_owned()];
    for step in list("steps") {
        let indent = "  ".repeat((number(step, "depth") as usize).min(MAX_PLAN_INDENT) + 1);
        let argument = step["text"].as_str().map_or(String::new(), |argument| format!(" {argument:?}"));
        lines.push(format!("{indent}{}{argument}: {}", text(step, "module"), text(step, "result")));
    }
    let candidate = |item| format!("{} {:.2}", text(item, "name"), number(item, "score"));
    let check = |item| format!("{} {:+.1}", text(item, "name"), number(item, "log_odds"));
    let tried_plan = |item| format!("{} ({:.2})", text(item, "outline"), number(item, "support"));
    let mut add_line = |title: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.push(format!("{title}: {}", items.join(", ")));
        }
    };
    add_line("Candidates", list("candidates").take(MAX_CANDIDATES_SHOWN).map(candidate).collect());
    add_line("Checked, in log-odds", list("checks").map(check).collect());
    add_line("Plans tried", list("tried").map(tried_plan).collect());
    lines.join("\n")
}

impl HumanReadable for Watch {
    fn to_text(&self) -> String {
        let place = match (self.rect, self.turn) {
            (Some(rect), _) => format!("in {:.2?}, confidence {:.2}", rect.0, self.confidence),
            _ if self.gone => "gone".into(),
            (None, Some(turn)) => format!("out of view; turn {}", turn.direction),
            (None, None) => "out of view".into(),
        };
        format!("{:8.2} s  {place}", self.t)
    }
}

impl HumanReadable for Tracks {
    fn to_text(&self) -> String {
        let tracks =
            self.tracks.iter().map(|track| format!("{} {} in {:.2?}", track.label, track.track_id, track.rect.0));
        let tracks = tracks.collect::<Vec<_>>().join("; ");
        format!("{:8.2} s  {}", self.t, if tracks.is_empty() { "none in view" } else { &tracks })
    }
}

impl HumanReadable for Alert {
    fn to_text(&self) -> String {
        format!("{:8.2} s  alert {}: {}", self.t, self.alert, self.text)
    }
}

impl HumanReadable for Alerts {
    fn to_text(&self) -> String {
        let lines =
            self.alerts.iter().map(|alert| format!("{}: {} (fired: {})", alert.alert, alert.query, alert.fired));
        if self.alerts.is_empty() { "No alert is set.".into() } else { lines.collect::<Vec<_>>().join("\n") }
    }
}

impl HumanReadable for Forgotten {
    fn to_text(&self) -> String {
        format!(
            "Erased, with any movements and views of that time. Keyframes forgotten: {}. Kept: {}.",
            self.keyframes, self.kept
        )
    }
}

/// A runtime's status in one line, for `echo` and for systemd.
pub fn status_line(status: &Status) -> String {
    let Status { source, state, ready, frames, dropped, keyframes, .. } = status;
    let state = if *ready { format!("{state:?}").to_lowercase() } else { "loading the models".into() };
    let faults: String = status.faults().map(|fault| format!("; {fault}")).collect();
    format!("{source} {state}, {frames} frames, {dropped} dropped, {keyframes} keyframes{faults}")
}

/// `run` prints a status as text only when its source ends.
impl HumanReadable for Status {
    fn to_text(&self) -> String {
        format!("{} has ended after {} frames; queries are served until Ctrl-C", self.source, self.frames)
    }
}

impl HumanReadable for Scores {
    fn to_text(&self) -> String {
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
