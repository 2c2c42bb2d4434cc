//! Alerts: things that someone waits to see. One fires once for each appearance.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::nouns::same_name;
use super::plan::Thing;
use crate::message::StandingAlert;

pub const MOST_ALERTS: usize = 16;
/// A thing that is missed for less than this has not left. It is longer than one keyframe lasts when something moves.
const ABSENT_S: f64 = 2.0;
/// Keyframes whose counts are remembered.
const MOST_COUNTS: usize = 256;

/// What a standing query looks for in each keyframe.
#[derive(Clone)]
pub struct Wanted(pub(super) Vec<Thing>);

/// How many were seen in each keyframe, by its number and with its time. The backlog makes them come out of order.
#[derive(Default)]
struct Counts(BTreeMap<u64, (f64, usize)>);

impl Counts {
    /// Says whether there are more than at any other time in this appearance.
    fn note(&mut self, keyframe: u64, t: f64, count: usize) -> bool {
        let mut most = 0;
        let mut seen_at = t;
        for &(t, count) in self.0.range(..keyframe).rev().map(|(_, entry)| entry) {
            match count {
                0 if seen_at - t >= ABSENT_S => break,
                0 => {}
                _ => (most, seen_at) = (most.max(count), t),
            }
        }
        let mut absent_since = None;
        for &(t, count) in self.0.range(keyframe + 1..).map(|(_, entry)| entry) {
            match count {
                _ if absent_since.is_some_and(|since| t - since >= ABSENT_S) => break,
                0 => absent_since = absent_since.or(Some(t)),
                _ => (most, absent_since) = (most.max(count), None),
            }
        }
        self.0.insert(keyframe, (t, count));
        if self.0.len() > MOST_COUNTS {
            self.0.pop_first();
        }
        count > most
    }
}

struct Entry {
    listed: StandingAlert,
    wanted: Wanted,
    /// The number of the first keyframe that it is about.
    since: u64,
    counts: Counts,
}

/// The alerts that are set. Any thread may list or cancel them, and none holds the lock for long.
#[derive(Default)]
pub struct Alerts {
    entries: Mutex<Vec<Entry>>,
    numbers: AtomicU64,
}

impl Alerts {
    /// Watches take their numbers from here too, so that one request cancels either.
    pub fn next_number(&self) -> u64 {
        self.numbers.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Gives its number, unless there are too many. Asking for the same thing again sets no second alert.
    pub(super) fn set(&self, query: &str, things: &[Thing], since: u64) -> Option<u64> {
        let mut entries = self.entries.lock();
        if let Some(same) = entries.iter().find(|entry| entry.wanted.0 == things) {
            return Some(same.listed.alert);
        }
        let alert = (entries.len() < MOST_ALERTS).then(|| self.next_number())?;
        let names = things.iter().filter_map(Thing::name).map(String::from).collect();
        let listed = StandingAlert { alert, query: query.into(), names, fired: 0 };
        entries.push(Entry { listed, wanted: Wanted(things.into()), since, counts: Counts::default() });
        Some(alert)
    }

    pub fn list(&self) -> Vec<StandingAlert> {
        self.entries.lock().iter().map(|entry| entry.listed.clone()).collect()
    }

    pub fn cancel(&self, alert: u64) -> bool {
        self.entries.lock().extract_if(.., |entry| entry.listed.alert == alert).count() > 0
    }

    /// Cancels those that `words` give by name or number; or all, if the words single none out. It gives those that it did.
    pub(super) fn cancel_named(&self, words: &[String], is_for_all: bool) -> Vec<StandingAlert> {
        let is_meant = |listed: &StandingAlert| {
            let own = listed.names.iter().flat_map(|name| name.split(' '));
            is_for_all
                || words.contains(&listed.alert.to_string())
                || own.into_iter().any(|own| words.iter().any(|word| same_name(word, own)))
        };
        self.entries.lock().extract_if(.., |entry| is_meant(&entry.listed)).map(|entry| entry.listed).collect()
    }

    /// Those that have yet to look at the keyframe with this number.
    pub fn due(&self, keyframe: u64) -> Vec<(StandingAlert, Wanted)> {
        let entries = self.entries.lock();
        let due = entries.iter().filter(|entry| keyframe >= entry.since && !entry.counts.0.contains_key(&keyframe));
        due.map(|entry| (entry.listed.clone(), entry.wanted.clone())).collect()
    }

    /// Takes how many a keyframe shows, and says whether the alert fires.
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
