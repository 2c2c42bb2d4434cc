//! The time of a bag's frames.

/// Stamps that leap by this much, where the times of logging do not, have had their clock set.
const LEAP_NS: u64 = 10_000_000_000;

/// Follows the stamps. A robot that starts in 1970 and then learns the date must not leave decades to be played.
#[derive(Default)]
pub struct Clock {
    /// The last picture's stamp, and its time of logging.
    last: Option<[u64; 2]>,
    time_ns: u64,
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
}
