//! The objects whose boxes are published on every frame. The query lane finds them, and the motion lane follows them.

use super::commands::DatedFix;
use super::history::History;
use crate::Frame;
use crate::message::Watch;
use crate::scene::{BoxTracker, Integral, Reduced, Step};

pub const MOST_WATCHES: usize = 8;

/// What has been asked of one watch since the last frame.
#[derive(Default)]
pub struct Change {
    pub begins: bool,
    pub track_id: Option<u64>,
    pub fix: Option<DatedFix>,
    pub ends: bool,
}

#[derive(Clone, Copy)]
struct Watched {
    number: u64,
    track_id: u64,
    /// There is none while it waits for a thing that has not been seen.
    follower: Option<BoxTracker>,
    ended: bool,
}

impl Watched {
    fn message(&self, t: f64, stamp_ns: u64) -> Watch {
        let follower = self.follower.as_ref();
        Watch {
            watch: self.number,
            track_id: self.track_id,
            t,
            stamp_ns,
            rect: follower.and_then(BoxTracker::in_view),
            turn: follower.and_then(BoxTracker::turn),
            confidence: follower.map_or(0.0, |follower| follower.confidence),
            gone: follower.is_some_and(BoxTracker::is_gone),
            ended: self.ended,
        }
    }
}

/// One more slot than the limit, so that the oldest can say that it has ended while the newest begins.
#[derive(Default)]
pub struct Watches {
    slots: [Option<Watched>; MOST_WATCHES + 1],
}

type Messages = [Option<Watch>; MOST_WATCHES + 1];

impl Watches {
    fn find(&mut self, number: u64) -> Option<&mut Watched> {
        self.slots.iter_mut().flatten().find(|watched| watched.number == number && !watched.ended)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    /// Changes come oldest watch first, so those that end have made room for those that begin.
    pub fn change(&mut self, number: u64, change: &Change, history: &History) {
        if change.begins {
            // An empty slot, or else that of the oldest that has ended.
            let slot = self.slots.iter_mut().min_by_key(|slot| slot.as_ref().map(|old| (!old.ended, old.number)));
            slot.into_iter()
                .for_each(|slot| *slot = Some(Watched { number, track_id: 0, follower: None, ended: false }));
        }
        let Some(watched) = self.find(number) else { return };
        watched.track_id = change.track_id.unwrap_or(watched.track_id);
        watched.ended = change.ends;
        if let Some(fix) = change.fix.as_ref().map(|dated| history.carry(dated)) {
            watched.follower.get_or_insert(BoxTracker::new(fix)).correct(fix);
        }
    }

    pub fn step(&mut self, step: &Step, aspect: f32, frame: &Reduced, integral: &mut Integral) -> Messages {
        self.slots.each_mut().map(|slot| {
            let watched = slot.as_mut()?;
            watched.follower.iter_mut().for_each(|follower| follower.step(step, aspect, frame, integral));
            let message = watched.message(step.t, step.stamp_ns);
            slot.take_if(|watched| watched.ended);
            Some(message)
        })
    }

    /// Ends them all at the source's last frame.
    pub fn end(&mut self, last: &Frame) -> Messages {
        self.slots.each_mut().map(|slot| Some(Watched { ended: true, ..slot.take()? }.message(last.t, last.stamp_ns)))
    }
}
