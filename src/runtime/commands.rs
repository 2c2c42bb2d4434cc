//! The commands that the other threads send to the motion lane.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Instant;

use super::mailbox::Sender;
use super::stamped_correction::StampedCorrection;
use super::tracks::{MAX_MISSED_KEYFRAMES, TrackDetection};
use super::watches::{MAX_WATCHES, WatchUpdate};

/// Every command since the motion lane's last frame, merged into one message. Its size is bounded even if no frames come.
#[derive(Default)]
pub(super) struct Commands {
    /// The updates by watch number, and so oldest watch first.
    pub watches: BTreeMap<u64, WatchUpdate>,
    /// The detections for the tracks, in one list for each keyframe, oldest first.
    pub detections: VecDeque<Vec<TrackDetection>>,
    /// Whether the next frame must become a keyframe.
    pub force_keyframe: bool,
    /// The arrival times of the first and the last fresh query that need a snapshot.
    pub snapshot_requests: Option<RangeInclusive<Instant>>,
    /// Whether the motion lane has applied these commands. It leaves them for the sender to free, because `free` may
    /// lock the malloc arena of the thread that allocated them.
    pub is_applied: bool,
}

/// The sending end of the command channel.
///
/// Every watch begins and ends here, so it knows which are running without asking the motion lane.
pub(super) struct CommandSender {
    sender: Sender<Commands>,
    running_watches: Vec<u64>,
}

impl CommandSender {
    pub fn new(sender: Sender<Commands>) -> Self {
        Self { sender, running_watches: Vec::new() }
    }

    fn send(&mut self, write: impl FnOnce(&mut Commands)) {
        self.sender.send(|commands| {
            if commands.is_applied {
                *commands = Commands::default();
            }
            write(commands);
        });
    }

    /// Sends an update to a watch if it is running, and returns whether it is.
    fn update_watch(&mut self, number: u64, write: impl FnOnce(&mut WatchUpdate)) -> bool {
        let is_running = self.is_watch_running(number);
        if is_running {
            self.send(|commands| write(commands.watches.entry(number).or_default()));
        }
        is_running
    }

    /// Returns the numbers of the running watches, oldest first.
    pub fn running_watches(&self) -> &[u64] {
        &self.running_watches
    }

    pub fn is_watch_running(&self, number: u64) -> bool {
        self.running_watches.contains(&number)
    }

    /// Begins a watch, whose `number` must be higher than any before it.
    ///
    /// At the limit the oldest watch is cancelled, since its client may have left without cancelling it.
    pub fn begin_watch(&mut self, number: u64, track_id: u64, correction: Option<StampedCorrection>) {
        if self.running_watches.len() == MAX_WATCHES {
            self.cancel_watch(self.running_watches[0]);
        }
        self.running_watches.push(number);
        self.send(|Commands { watches, .. }| {
            watches.insert(number, WatchUpdate { begins: true, track_id: Some(track_id), correction, ends: false });
            // Watches that begin and end with no frame between would otherwise pile up while a source is down.
            if watches.len() > 2 * MAX_WATCHES {
                watches.retain(|_, update| !(update.begins && update.ends));
            }
        });
    }

    /// Tells a watch that was waiting for its object which one has been found.
    pub fn set_watch_track_id(&mut self, number: u64, track_id: u64) {
        self.update_watch(number, |update| update.track_id = Some(track_id));
    }

    /// Corrects a watch's box tracker, and returns whether the watch is still running.
    pub fn correct_watch(&mut self, number: u64, correction: StampedCorrection) -> bool {
        self.update_watch(number, |update| update.correction = Some(correction))
    }

    /// Cancels a watch, and returns whether it was running.
    pub fn cancel_watch(&mut self, number: u64) -> bool {
        let was_running = self.update_watch(number, |update| update.ends = true);
        self.running_watches.retain(|&other| other != number);
        was_running
    }

    pub fn cancel_all_watches(&mut self) {
        while let Some(&number) = self.running_watches.last() {
            self.cancel_watch(number);
        }
    }

    /// Sends all of the newest keyframe's detections to the tracks, highest score first.
    pub fn correct_tracks(&mut self, mut detections: Vec<TrackDetection>) {
        detections.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.send(|commands| {
            // A track that appears only in older keyframes would have ended by now.
            if commands.detections.len() > usize::from(MAX_MISSED_KEYFRAMES) {
                commands.detections.pop_front();
            }
            commands.detections.push_back(detections);
        });
    }

    pub fn request_keyframe(&mut self) {
        self.send(|commands| commands.force_keyframe = true);
    }

    /// Asks for a frame that is captured after the time at which a fresh query `arrived`.
    pub fn request_snapshot(&mut self, arrived: Instant) {
        self.send(|commands| extend_range(&mut commands.snapshot_requests, arrived));
    }
}

/// Extends `range` so that it includes `time`.
pub(super) fn extend_range(range: &mut Option<RangeInclusive<Instant>>, time: Instant) {
    let (first, last) = range.take().map_or((time, time), RangeInclusive::into_inner);
    *range = Some(first.min(time)..=last.max(time));
}
