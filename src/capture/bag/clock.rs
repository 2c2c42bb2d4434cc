//! The time of a bag's frames.

/// Stamps that leap by this much, where the times of logging do not, have had their clock set.
const LEAP_NS: u64 = 10_000_000_000;

/// Follows the stamps. A robot that starts in 1970 and then learns the date must not leave decades to be played.
#[derive(Default)]
pub struct Clock {
    /// The last picture's stamp, and its time of logging.
    last: Option<[u64; 2]>,
    time_ns: u64,
    /// The last time that was spread, what it became, and the step to that.
    spread: Option<[u64; 3]>,
}

impl Clock {
    pub fn advance(&mut self, stamp_ns: u64, log_ns: u64) -> u64 {
        let Some([last_stamp_ns, last_log_ns]) = self.last.replace([stamp_ns, log_ns]) else {
            self.time_ns = stamp_ns;
            return stamp_ns;
        };
        let by_stamps = stamp_ns.wrapping_sub(last_stamp_ns) as i64;
        let by_log = log_ns.wrapping_sub(last_log_ns) as i64;
        let was_set = by_stamps.unsigned_abs() > LEAP_NS && by_stamps.abs_diff(by_log) > LEAP_NS;
        self.time_ns = self.time_ns.saturating_add_signed(if was_set { by_log } else { by_stamps });
        self.time_ns
    }

    /// A simulator's clock may tick more slowly than its camera, so frames with one time share the gap to the next
    /// evenly. `later` are the times that follow this one.
    pub fn spread(&mut self, time_ns: u64, later: impl Iterator<Item = u64>) -> u64 {
        let [last_time_ns, last_ns, last_step_ns] = self.spread.unwrap_or([u64::MAX, time_ns, 0]);
        let step_ns = match later.zip(2..).find(|(next_ns, _)| *next_ns != time_ns) {
            Some((next_ns, steps)) if next_ns > last_ns => (next_ns - last_ns) / steps,
            _ => last_step_ns.max(1),
        };
        let spread_ns = if time_ns == last_time_ns { last_ns.saturating_add(step_ns) } else { time_ns };
        self.spread = Some([time_ns, spread_ns, spread_ns.saturating_sub(last_ns)]);
        spread_ns
    }
}
