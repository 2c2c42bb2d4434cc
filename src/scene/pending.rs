//! Raw keyframes that wait for the query lane to finish its job and compress them into memory's backlog.

use super::keyframe::KeyframeCandidate;
use crate::message::Forget;

const CAPACITY: usize = 16;

/// A bounded queue, oldest first. When keyframes come faster than they are taken, it keeps an even spread in time.
///
/// It has one spare slot, so that a new keyframe can be added before one is chosen to be dropped.
#[derive(Default)]
pub struct PendingKeyframes(Box<heapless::Vec<KeyframeCandidate, { CAPACITY + 1 }>>);

impl PendingKeyframes {
    /// Adds the newest. If the queue is full, it drops the keyframe that leaves the smallest gap in time.
    pub fn push(&mut self, view: KeyframeCandidate) {
        // The spare slot is always free here.
        let _ = self.0.push(view);
        if self.0.len() > CAPACITY {
            let gap = |index: usize| self.0[index + 1].frame.t - self.0[index - 1].frame.t;
            let index = (1..CAPACITY).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(0);
            let dropped = self.0.remove(index);
            self.0[index].unchanged_until = dropped.unchanged_until;
        }
    }

    /// Takes the oldest.
    pub fn pop(&mut self) -> Option<KeyframeCandidate> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }

    /// Drops those that `forget` covers, and counts them.
    pub fn forget(&mut self, forget: &Forget) -> usize {
        let before = self.0.len();
        self.0.retain(|view| !forget.covers(view.frame.t, view.frame.stamp_ns));
        for view in self.0.iter_mut() {
            view.unchanged_until = f64::MIN;
        }
        before - self.0.len()
    }

    /// The `stamp_ns` of the one that has waited longest.
    pub fn oldest_ns(&self) -> Option<u64> {
        self.0.first().map(|view| view.frame.stamp_ns)
    }

    /// How many wait.
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_stays_bounded_and_in_order_and_never_loses_either_end(steps in prop::collection::vec(prop::option::weighted(0.8, 0.01..9.0), 0..200)) {
            let mut pending = PendingKeyframes::default();
            let mut t = 0.0;
            for step in steps {
                let times = |pending: &PendingKeyframes| pending.0.iter().map(|view| view.frame.t).collect::<Vec<_>>();
                let oldest = times(&pending).first().copied();
                let Some(step) = step else {
                    prop_assert_eq!(pending.pop().map(|view| view.frame.t), oldest);
                    continue;
                };
                t += step;
                pending.push(KeyframeCandidate { frame: crate::Frame { t, ..Default::default() }, movers: Default::default(), unchanged_until: 0.0 });
                let times = times(&pending);
                prop_assert!(times.len() <= CAPACITY && times.is_sorted());
                prop_assert_eq!((times[0], times[times.len() - 1]), (oldest.unwrap_or(t), t));
            }
        }
    }

    #[test]
    fn a_flood_keeps_both_ends_and_an_even_spread() {
        let mut pending = PendingKeyframes::default();
        for t in 0..200 {
            pending.push(KeyframeCandidate {
                frame: crate::Frame { t: f64::from(t), ..Default::default() },
                movers: Default::default(),
                unchanged_until: 0.0,
            });
        }
        let times: Vec<f64> = std::iter::from_fn(|| pending.pop()).map(|view| view.frame.t).collect();
        assert_eq!((times.len(), times[0], times[CAPACITY - 1]), (CAPACITY, 0.0, 199.0));
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 2.0 * 200.0 / CAPACITY as f64), "{times:?}");
    }
}
