//! What the motion lane is told to do, and the record of which watches run.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Instant;

use super::mailbox::Sender;
use super::tracks::{Found, MOST_MISSED};
use super::watches::{Change, MOST_WATCHES};
use crate::scene::TrackCorrection;

/// A fix, and the count of frames that it has been carried through.
#[derive(Clone, Copy)]
pub(super) struct DatedFix {
    pub fix: TrackCorrection,
    pub frames: u64,
}

/// All that has been asked since the motion lane's last frame. It stays bounded while no frames come.
#[derive(Default)]
pub(super) struct Commands {
    /// By the watches' numbers, which rise.
    pub watches: BTreeMap<u64, Change>,
    /// What each keyframe showed of the things that are tracked, oldest first.
    pub detections: VecDeque<Vec<Found>>,
    /// The next frame is to be a keyframe.
    pub keyframe: bool,
    /// When the first and the last of some fresh queries arrived.
    pub fresh: Option<RangeInclusive<Instant>>,
    /// They have been carried out. The sender frees them, since `free` may lock the arena of the thread that allocated.
    pub is_spent: bool,
}

/// The sending end. Every watch begins and ends here, so it knows which run without asking the motion lane.
pub(super) struct Commander {
    sender: Sender<Commands>,
    running: Vec<u64>,
}

impl Commander {
    pub fn new(sender: Sender<Commands>) -> Self {
        Self { sender, running: Vec::new() }
    }

    fn send(&mut self, write: impl FnOnce(&mut Commands)) {
        self.sender.send(|commands| {
            if commands.is_spent {
                *commands = Commands::default();
            }
            write(commands);
        });
    }

    /// Says whether the watch was running.
    fn change_watch(&mut self, number: u64, change: impl FnOnce(&mut Change)) -> bool {
        let is_running = self.is_running(number);
        if is_running {
            self.send(|commands| change(commands.watches.entry(number).or_default()));
        }
        is_running
    }

    /// The numbers of the watches, oldest first.
    pub fn running(&self) -> &[u64] {
        &self.running
    }

    pub fn is_running(&self, number: u64) -> bool {
        self.running.contains(&number)
    }

    /// Numbers rise. At the limit the oldest ends, since its client may have gone without cancelling.
    pub fn begin_watch(&mut self, number: u64, track_id: u64, fix: Option<DatedFix>) {
        if self.running.len() == MOST_WATCHES {
            self.cancel_watch(self.running[0]);
        }
        self.running.push(number);
        self.send(|Commands { watches, .. }| {
            watches.insert(number, Change { begins: true, track_id: Some(track_id), fix, ends: false });
            // Watches that begin and end with no frame between would otherwise pile up while a source is down.
            if watches.len() > 2 * MOST_WATCHES {
                watches.retain(|_, change| !(change.begins && change.ends));
            }
        });
    }

    /// Says which object a watch that was waiting is now on.
    pub fn identify_watch(&mut self, number: u64, track_id: u64) {
        self.change_watch(number, |change| change.track_id = Some(track_id));
    }

    /// Says whether the watch goes on.
    pub fn correct_watch(&mut self, number: u64, fix: DatedFix) -> bool {
        self.change_watch(number, |change| change.fix = Some(fix))
    }

    /// Says whether the watch was running.
    pub fn cancel_watch(&mut self, number: u64) -> bool {
        let was_running = self.change_watch(number, |change| change.ends = true);
        self.running.retain(|&other| other != number);
        was_running
    }

    pub fn cancel_watches(&mut self) {
        while let Some(&number) = self.running.last() {
            self.cancel_watch(number);
        }
    }

    /// Takes all that the newest keyframe shows.
    pub fn correct_tracks(&mut self, mut found: Vec<Found>) {
        found.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.send(|Commands { detections, .. }| {
            // A track that only older keyframes show would have ended by now.
            if detections.len() > usize::from(MOST_MISSED) {
                detections.pop_front();
            }
            detections.push_back(found);
        });
    }

    pub fn request_keyframe(&mut self) {
        self.send(|commands| commands.keyframe = true);
    }

    /// Asks for a frame that is captured after a fresh query `arrived`.
    pub fn request_snapshot(&mut self, arrived: Instant) {
        self.send(|commands| widen(&mut commands.fresh, arrived));
    }
}

/// Makes `span` take in `moment`.
pub(super) fn widen(span: &mut Option<RangeInclusive<Instant>>, moment: Instant) {
    let (first, last) = span.take().map_or((moment, moment), RangeInclusive::into_inner);
    *span = Some(first.min(moment)..=last.max(moment));
}
