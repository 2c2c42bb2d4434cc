//! Prints a runtime's messages on stdout from a separate thread, so that a blocked terminal never stalls the runtime.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::output::{HumanReadable, Output, ignore_broken_pipe};
use super::service::ShutdownHandle;
use crate::message::{Alert, Message, SourceState, Status, Tracks, Watch};
use crate::{Answer, Event, Motion, Result, Sink};

/// How many records may wait to be printed. Further ones are dropped.
const QUEUE_CAPACITY: usize = 1024;
/// The shortest time between two changes of motion that are printed as text, in seconds.
const MIN_MOTION_INTERVAL_S: f64 = 0.5;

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

/// A sink that queues each message for the printing thread.
#[derive(Clone)]
pub struct Printer(SyncSender<Record>);

impl Printer {
    /// `name` marks each line when there are several runtimes. The service is shut down if stdout cannot be written.
    pub fn start(name: Option<String>, output: Output, shutdown: ShutdownHandle) -> Self {
        let (sender, records) = sync_channel(QUEUE_CAPACITY);
        std::thread::spawn(move || {
            if let Err(error) = print_records(&records, name.as_deref(), output) {
                shutdown.shut_down(ignore_broken_pipe(error));
            }
        });
        Self(sender)
    }

    /// Prints an update of a watch. It is not part of the sink, since only the client that asked for a watch prints it.
    pub fn print_watch(&self, watch: Watch) {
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

/// Prints a record as JSON, or else as text if it `is_notable`.
fn print(record: &(impl Message + HumanReadable), is_notable: bool, name: Option<&str>, output: Output) -> Result<()> {
    if is_notable || output.json { output.print_from(name, record) } else { Ok(()) }
}

/// With `--json`, prints every record. As text, prints only answers, alerts, a change of direction or of the tracks in
/// view, and the end of the source.
fn print_records(records: &Receiver<Record>, name: Option<&str>, output: Output) -> Result<()> {
    let mut printed_directions = None;
    let mut printed_at = f64::MIN;
    let mut last_state = SourceState::Running;
    let mut last_track_ids = Vec::new();
    for record in records {
        match record {
            Record::Motion(motion) => {
                let directions = Some((motion.camera.direction, motion.object.direction));
                let has_changed = directions != printed_directions && motion.t >= printed_at + MIN_MOTION_INTERVAL_S;
                if has_changed {
                    printed_directions = directions;
                    printed_at = motion.t;
                }
                print(&motion, has_changed, name, output)?;
            }
            Record::Event(event) => print(&event, false, name, output)?,
            Record::Watch(watch) => print(&watch, false, name, output)?,
            Record::Tracks(tracks) => {
                let track_ids: Vec<_> = tracks.tracks.iter().map(|track| track.track_id).collect();
                print(&tracks, track_ids != last_track_ids, name, output)?;
                last_track_ids = track_ids;
            }
            Record::Alert(alert) => print(&alert, true, name, output)?,
            Record::Answer(answer) => print(&answer, true, name, output)?,
            Record::Status(status) => {
                let has_just_ended = last_state == SourceState::Running && status.state == SourceState::Ended;
                print(&status, has_just_ended && status.fault.is_none(), name, output)?;
                last_state = status.state;
            }
        }
    }
    Ok(())
}
