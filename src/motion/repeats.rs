//! Tells a repeated frame from a rest.
//!
//! A source that is slower than its stream, or a clip in slow motion, shows some pictures several times. Such a frame
//! says nothing new, and the step after it took the whole time since the last new picture.

/// A frame may be a repeat when its flow is below this many tokens, and this share of the last new picture's.
/// Re-encoding leaves a repeat up to 0.05.
const FROZEN_TOKENS: f32 = 0.08;
const FROZEN_SHARE: f32 = 0.25;
/// With less flow than this, nothing was moving that could freeze.
const MOVING_TOKENS: f32 = 0.1;
/// A picture may stand for this many times as long as the one before it, since 0.7 times the speed doubles some frames.
const HOLD_GROWTH: f64 = 2.2;
/// It may always stand for the first of these, which is less than a rest, and never for more than the second.
const HOLD_S: [f64; 2] = [0.15, 0.45];
/// After this long with no repeat, the stream is no longer taken to have them.
const REPEATING_S: f64 = 1.0;

/// What a frame is to the one before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Novelty {
    /// A new picture, whose flow took this many seconds.
    New(f32),
    /// The same picture in a stream that repeats them, so what moved is moving on.
    Repeat,
    /// The same picture, which may be a first repeat or a sudden stop.
    Frozen,
}

#[derive(Default)]
pub struct Repeats {
    /// The time of the last new picture, and its flow.
    new_t: f64,
    activity: f32,
    /// How long the picture before that one stood, if it was in motion too.
    held_s: Option<f64>,
    /// Whether the last frame showed it again.
    is_frozen: bool,
    /// When motion last went on after frozen frames, and how long they had lasted.
    resumed: Option<(f64, f64)>,
}

impl Repeats {
    /// `activity` is the frame's fastest flow in tokens, which was measured over `span` seconds.
    pub fn classify(&mut self, t: f64, span: f32, activity: f32) -> Novelty {
        let stood_s = t - self.new_t;
        let longest_s = self.held_s.map_or(HOLD_S[1], |held| (HOLD_GROWTH * held).clamp(HOLD_S[0], HOLD_S[1]));
        let was_moving = self.activity >= MOVING_TOKENS && stood_s <= longest_s;
        // At a high frame rate the span reaches back several frames, and shows one step again.
        let is_seen_again = self.resumed.is_some_and(|(at, _)| at == self.new_t) && stood_s < 0.75 * f64::from(span);
        if was_moving && (is_seen_again || activity < FROZEN_TOKENS.min(FROZEN_SHARE * self.activity)) {
            self.is_frozen = true;
            let is_usual = self.resumed.is_some_and(|(at, lasted)| t - at < REPEATING_S && stood_s < lasted);
            return if is_usual { Novelty::Repeat } else { Novelty::Frozen };
        }
        let resumes = std::mem::take(&mut self.is_frozen) && was_moving;
        if resumes {
            self.resumed = Some((t, stood_s));
        }
        self.held_s = was_moving.then_some(stood_s);
        self.new_t = t;
        self.activity = activity;
        Novelty::New(if resumes { span.max(stood_s as f32) } else { span })
    }
}

#[cfg(test)]
mod tests {
    use super::Novelty::*;
    use super::*;

    fn classify(activities: impl IntoIterator<Item = f32>) -> Vec<Novelty> {
        let mut repeats = Repeats::default();
        let frames = (1..).zip(activities);
        frames.map(|(frame, activity)| repeats.classify(f64::from(frame) / 32.0, 1.0 / 32.0, activity)).collect()
    }

    #[test]
    fn a_step_after_repeats_took_their_time_too() {
        let found = classify([1.0, 0.0, 0.0, 0.0].repeat(2));
        assert_eq!(found, [New(1.0 / 32.0), Frozen, Frozen, Frozen, New(4.0 / 32.0), Repeat, Repeat, Repeat]);
    }

    #[test]
    fn a_sudden_stop_is_never_carried_on_and_the_next_start_is_not_slowed() {
        let found = classify([[1.0; 9], [0.0; 9], [1.0; 9]].concat());
        assert!(found.iter().all(|novelty| [New(1.0 / 32.0), Frozen].contains(novelty)), "{found:?}");
    }
}
