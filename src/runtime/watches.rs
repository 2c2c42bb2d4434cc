//! The objects whose boxes are published on every frame. The query lane finds them, and the motion lane follows them.

use crate::Frame;
use crate::message::Watch;
use crate::scene::{Fix, Follower, Integral, Reduced, Step};

pub const MOST_WATCHES: usize = 8;

#[derive(Clone, Copy)]
struct Watched {
    number: u64,
    track_id: u64,
    /// There is none while it waits for a thing that has not been seen.
    follower: Option<Follower>,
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
            rect: follower.and_then(Follower::in_view),
            turn: follower.and_then(Follower::turn),
            confidence: follower.map_or(0.0, |follower| follower.confidence),
            gone: follower.is_some_and(Follower::is_gone),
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

    pub fn is_running(&mut self, number: u64) -> bool {
        self.find(number).is_some()
    }

    /// Numbers rise. At the limit the oldest ends, since its client may have gone without cancelling.
    pub fn begin(&mut self, number: u64, track_id: u64, fix: Option<Fix>) {
        self.slots.sort_by_key(|slot| slot.as_ref().map(|watched| (!watched.ended, watched.number)));
        self.slots[0] = Some(Watched { number, track_id, follower: fix.map(Follower::new), ended: false });
        self.slots[1].iter_mut().for_each(|oldest| oldest.ended = true);
    }

    /// Says which object a watch that was waiting is now on.
    pub fn identify(&mut self, number: u64, track_id: u64) {
        self.find(number).into_iter().for_each(|watched| watched.track_id = track_id);
    }

    pub fn cancel(&mut self, number: u64) -> bool {
        self.find(number).map(|watched| watched.ended = true).is_some()
    }

    /// Says whether the watch goes on. With no fix it ends.
    pub fn correct(&mut self, number: u64, fix: Option<Fix>) -> bool {
        let Some(watched) = self.find(number) else { return false };
        match fix {
            Some(fix) => watched.follower.get_or_insert(Follower::new(fix)).correct(fix),
            None => watched.ended = true,
        }
        !watched.ended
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
