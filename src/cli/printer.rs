//! A runtime's messages on stdout. A thread of their own writes them, so a stuck terminal holds nothing back.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::output::{Output, Words, unless_reader_left};
use crate::message::{Alert, Message, SourceState, Status, Tracks, Watch};
use crate::{Answer, Event, Motion, Result, Sink};

/// Records that may wait. Past this they are dropped.
const BACKLOG: usize = 1024;

// A boxed motion would cost the motion lane an allocation.
#[allow(clippy::large_enum_variant)]
enum Record {
    Motion(Motion),
    Event(Event),
    Answer(Answer),
    Watch(Watch),
    Tracks(Tracks),
    Alert(Alert),
    Status(Status),
}

#[derive(Clone)]
pub struct Printer(SyncSender<Record>);

impl Printer {
    /// `name` marks each line, where there are several runtimes. `end` is called once stdout cannot be written.
    pub fn start(name: Option<String>, output: Output, end: impl FnOnce(Result<()>) + Send + 'static) -> Self {
        let (sender, records) = sync_channel(BACKLOG);
        std::thread::spawn(move || {
            print(&records, name.as_deref(), output).map_err(|error| end(unless_reader_left(error)))
        });
        Self(sender)
    }

    /// For one who asked for a watch.
    pub fn watched(&self, watch: Watch) {
        let _ = self.0.try_send(Record::Watch(watch));
    }
}

impl Sink for Printer {
    fn reads_data(&self) -> bool {
        false
    }

    fn motion(&self, motion: &Motion) {
        let _ = self.0.try_send(Record::Motion(*motion));
    }

    fn event(&self, event: &Event) {
        let _ = self.0.try_send(Record::Event(*event));
    }

    fn answer(&self, answer: &Answer) {
        let _ = self.0.try_send(Record::Answer(answer.clone()));
    }

    fn tracks(&self, tracks: &Tracks) {
        let _ = self.0.try_send(Record::Tracks(tracks.clone()));
    }

    fn alert(&self, alert: &Alert) {
        let _ = self.0.try_send(Record::Alert(alert.clone()));
    }

    fn status(&self, status: &Status) {
        let _ = self.0.try_send(Record::Status(status.clone()));
    }
}

fn show(record: &(impl Message + Words), in_words: bool, name: Option<&str>, output: Output) -> Result<()> {
    if in_words || output.json { output.print_from(name, record) } else { Ok(()) }
}

/// Prints every record as JSON; in words, only answers, alerts, a change of motion or of the tracks in view, and the source's end.
fn print(records: &Receiver<Record>, name: Option<&str>, output: Output) -> Result<()> {
    let mut directions = None;
    let mut printed_at = f64::MIN;
    let mut state = SourceState::Running;
    let mut in_view = Vec::new();
    records.iter().try_for_each(|record| match record {
        Record::Motion(motion) => {
            let now = Some((motion.camera.direction, motion.object.direction));
            let is_news = now != directions && motion.t >= printed_at + 0.5;
            if is_news {
                directions = now;
                printed_at = motion.t;
            }
            show(&motion, is_news, name, output)
        }
        Record::Event(event) => show(&event, false, name, output),
        Record::Watch(watch) => show(&watch, false, name, output),
        Record::Tracks(tracks) => {
            let before = std::mem::replace(&mut in_view, tracks.tracks.iter().map(|track| track.track_id).collect());
            show(&tracks, before != in_view, name, output)
        }
        Record::Alert(alert) => show(&alert, true, name, output),
        Record::Answer(answer) => show(&answer, true, name, output),
        Record::Status(status) => {
            let change = (std::mem::replace(&mut state, status.state), status.state);
            show(&status, change == (SourceState::Running, SourceState::Ended) && status.fault.is_none(), name, output)
        }
    })
}
