//! Turns the stamps of a bag's frames into playback times.

/// If the stamps jump by more than this and the log times do not, the robot's clock is taken to have been set.
const CLOCK_JUMP_NS: u64 = 10_000_000_000;

#[derive(Clone, Copy)]
struct Stamps {
    header_ns: u64,
    log_ns: u64,
}

/// The last call of [`Clock::spread`].
#[derive(Clone, Copy)]
struct Spread {
    input_ns: u64,
    output_ns: u64,
    /// The step from the output before it.
    step_ns: u64,
}

/// Follows the stamps, but removes clock jumps: a robot that boots in 1970 and then learns the date must not leave
/// decades to be played.
#[derive(Default)]
pub struct Clock {
    last: Option<Stamps>,
    time_ns: u64,
    last_spread: Option<Spread>,
}

impl Clock {
    /// Returns the playback time of the next picture.
    pub fn advance(&mut self, stamp_ns: u64, log_ns: u64) -> u64 {
        let Some(last) = self.last.replace(Stamps { header_ns: stamp_ns, log_ns }) else {
            self.time_ns = stamp_ns;
            return stamp_ns;
        };
        let by_stamps = stamp_ns.wrapping_sub(last.header_ns) as i64;
        let by_log = log_ns.wrapping_sub(last.log_ns) as i64;
        let was_set = by_stamps.unsigned_abs() > CLOCK_JUMP_NS && by_stamps.abs_diff(by_log) > CLOCK_JUMP_NS;
        self.time_ns = self.time_ns.saturating_add_signed(if was_set { by_log } else { by_stamps });
        self.time_ns
    }

    /// A simulator's clock may tick more slowly than its camera, so frames with one time share the gap to the next
    /// evenly. `later` are the times that follow this one.
    pub fn spread(&mut self, time_ns: u64, later: impl Iterator<Item = u64>) -> u64 {
        let last = self.last_spread.unwrap_or(Spread { input_ns: u64::MAX, output_ns: time_ns, step_ns: 0 });
        let step_ns = match later.zip(2..).find(|(next_ns, _)| *next_ns != time_ns) {
            Some((next_ns, steps)) if next_ns > last.output_ns => (next_ns - last.output_ns) / steps,
            _ => last.step_ns.max(1),
        };
        let output_ns = if time_ns == last.input_ns { last.output_ns.saturating_add(step_ns) } else { time_ns };
        self.last_spread =
            Some(Spread { input_ns: time_ns, output_ns, step_ns: output_ns.saturating_sub(last.output_ns) });
        output_ns
    }
}
