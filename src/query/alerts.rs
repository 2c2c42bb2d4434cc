//! Alerts: requests to be told when a thing is seen. An alert fires once for each appearance.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::nouns::same_name;
use super::plan::Thing;
use crate::message::StandingAlert;

pub const MAX_ALERTS: usize = 16;
/// The debounce time: a thing that goes undetected for less than this has not left. It is longer than the interval
/// between keyframes while something moves.
const MIN_ABSENCE_S: f64 = 2.0;
/// The most keyframes whose counts an alert remembers.
const MAX_COUNTS: usize = 256;

/// What a standing query looks for in each keyframe.
#[derive(Clone)]
pub struct WatchTargets(pub(super) Vec<Thing>);

/// Maps a keyframe's number to its time and to the number of instances that it shows. Keyframes in the backlog are
/// examined out of order, so entries arrive out of order too.
#[derive(Default)]
struct Counts(BTreeMap<u64, (f64, usize)>);

impl Counts {
    /// Records a keyframe's count, and returns whether it exceeds every other count in the same appearance.
    fn note(&mut self, keyframe: u64, t: f64, count: usize) -> bool {
        let mut max_count = 0;
        let mut seen_at = t;
        for &(t, count) in self.0.range(..keyframe).rev().map(|(_, entry)| entry) {
            match count {
                0 if seen_at - t >= MIN_ABSENCE_S => break,
                0 => {}
                _ => {
                    max_count = max_count.max(count);
                    seen_at = t;
                }
            }
        }
        let mut absent_since = None;
        for &(t, count) in self.0.range(keyframe + 1..).map(|(_, entry)| entry) {
            match count {
                _ if absent_since.is_some_and(|since| t - since >= MIN_ABSENCE_S) => break,
                0 => absent_since = absent_since.or(Some(t)),
                _ => {
                    max_count = max_count.max(count);
                    absent_since = None;
                }
            }
        }
        self.0.insert(keyframe, (t, count));
        if self.0.len() > MAX_COUNTS {
            self.0.pop_first();
        }
        count > max_count
    }
}

struct Entry {
    listed: StandingAlert,
    wanted: WatchTargets,
    /// The number of the first keyframe that the alert applies to.
    since: u64,
    counts: Counts,
}

/// The alerts that are set. Any thread may list or cancel them, and none holds the mutex for long.
#[derive(Default)]
pub struct Alerts {
    entries: Mutex<Vec<Entry>>,
    numbers: AtomicU64,
}

impl Alerts {
    /// Allocates an id. Watches take theirs from here too, so that one request can cancel either.
    pub fn next_number(&self) -> u64 {
        self.numbers.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Sets an alert and returns its id, or `None` if there are too many. A repeated request returns the existing id.
    pub(super) fn set(&self, query: &str, things: &[Thing], since: u64) -> Option<u64> {
        let mut entries = self.entries.lock();
        if let Some(same) = entries.iter().find(|entry| entry.wanted.0 == things) {
            return Some(same.listed.alert);
        }
        let alert = (entries.len() < MAX_ALERTS).then(|| self.next_number())?;
        let names = things.iter().filter_map(Thing::name).map(String::from).collect();
        let listed = StandingAlert { alert, query: query.into(), names, fired: 0 };
        entries.push(Entry { listed, wanted: WatchTargets(things.into()), since, counts: Counts::default() });
        Some(alert)
    }

    pub fn list(&self) -> Vec<StandingAlert> {
        self.entries.lock().iter().map(|entry| entry.listed.clone()).collect()
    }

    pub fn cancel(&self, alert: u64) -> bool {
        self.entries.lock().extract_if(.., |entry| entry.listed.alert == alert).count() > 0
    }

    /// Cancels the alerts that `words` give by name or by id, or all of them with `is_for_all`, and returns those.
    pub(super) fn cancel_named(&self, words: &[String], is_for_all: bool) -> Vec<StandingAlert> {
        let is_meant = |listed: &StandingAlert| {
            let mut name_words = listed.names.iter().flat_map(|name| name.split(' '));
            is_for_all
                || words.contains(&listed.alert.to_string())
                || name_words.any(|name_word| words.iter().any(|word| same_name(word, name_word)))
        };
        self.entries.lock().extract_if(.., |entry| is_meant(&entry.listed)).map(|entry| entry.listed).collect()
    }

    /// The alerts that have not yet checked the keyframe with this number.
    pub fn due(&self, keyframe: u64) -> Vec<(StandingAlert, WatchTargets)> {
        let entries = self.entries.lock();
        let due = entries.iter().filter(|entry| keyframe >= entry.since && !entry.counts.0.contains_key(&keyframe));
        due.map(|entry| (entry.listed.clone(), entry.wanted.clone())).collect()
    }

    /// Records how many instances a keyframe shows, and returns whether the alert fires.
    pub fn note(&self, alert: u64, keyframe: u64, t: f64, count: usize) -> bool {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.iter_mut().find(|entry| entry.listed.alert == alert) else { return false };
        let fires = entry.counts.note(keyframe, t, count);
        entry.listed.fired += u64::from(fires);
        fires
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fires_once_for_each_appearance_in_whatever_order_the_keyframes_come() {
        // There, missed once, there, away, and back.
        let counts = [1, 1, 0, 1, 0, 0, 0, 1, 1];
        let fired = |order: &[usize]| {
            let mut seen = Counts::default();
            Vec::from_iter(order.iter().copied().filter(|&at| seen.note(at as u64, 1.5 * at as f64, counts[at])))
        };
        assert_eq!(fired(&[0, 1, 2, 3, 4, 5, 6, 7, 8]), [0, 7]);
        assert_eq!(fired(&[8, 7, 6, 5, 4, 3, 2, 1, 0]), [8, 3]);
        let mut seen = Counts::default();
        assert_eq!(
            [(0, 1), (1, 2), (2, 1), (3, 2)].map(|(at, count)| seen.note(at, at as f64, count)),
            [true, true, false, false]
        );
    }
}
