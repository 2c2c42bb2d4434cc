//! Tells a repeated (duplicate) frame from a scene that has come to rest.
//!
//! A source that is slower than its stream, or a clip in slow motion, shows some pictures several times. Such a frame
//! has no new information, and the flow of the next new picture covers the whole time since the last new one.

/// A frame may be a repeat when its flow is below this many tokens, and below this fraction of the last new picture's.
/// Re-encoding gives a repeated frame a flow of up to 0.05.
const MAX_FROZEN_FLOW: f32 = 0.08;
const MAX_FROZEN_SHARE: f32 = 0.25;
/// With less flow than this, in tokens, the scene was already at rest.
const MIN_MOVING_FLOW: f32 = 0.1;
/// A picture may be held for this many times as long as the one before, since playback at 0.7× doubles only some frames.
const HOLD_GROWTH: f64 = 2.2;
/// The bounds of that limit. The lower is shorter than the rest that ends a movement.
const MIN_HOLD_S: f64 = 0.15;
const MAX_HOLD_S: f64 = 0.45;
/// After this long with no repeat, the stream is no longer expected to have them.
const REPEATING_S: f64 = 1.0;

/// How a frame relates to the one before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    /// A new picture, whose flow covers this many seconds.
    New(f32),
    /// The same picture, in a stream that is known to repeat pictures. Whatever moved is assumed to be moving still.
    Repeat,
    /// The same picture, which may be either the first repeat or a sudden stop.
    Frozen,
}

/// A run of frozen frames after which the motion went on, which shows that the stream repeats pictures.
#[derive(Clone, Copy)]
struct Freeze {
    ended_at: f64,
    duration_s: f64,
}

#[derive(Default)]
pub struct RepeatDetector {
    /// The time of the last new picture.
    new_t: f64,
    /// The peak flow of the last new picture, in tokens.
    activity: f32,
    /// How long the picture before that one was held, if it showed motion too.
    held_s: Option<f64>,
    /// Whether the last frame showed the same picture again.
    is_frozen: bool,
    last_freeze: Option<Freeze>,
}

impl RepeatDetector {
    /// `activity` is the frame's peak flow in tokens, which was measured over `span` seconds.
    pub fn classify(&mut self, t: f64, span: f32, activity: f32) -> FrameKind {
        let age_s = t - self.new_t;
        let max_hold_s = self.held_s.map_or(MAX_HOLD_S, |held| (HOLD_GROWTH * held).clamp(MIN_HOLD_S, MAX_HOLD_S));
        let was_moving = self.activity >= MIN_MOVING_FLOW && age_s <= max_hold_s;
        // At a high frame rate the span reaches back several frames, so the same step is measured again.
        let is_same_step =
            self.last_freeze.is_some_and(|freeze| freeze.ended_at == self.new_t) && age_s < 0.75 * f64::from(span);
        if was_moving && (is_same_step || activity < MAX_FROZEN_FLOW.min(MAX_FROZEN_SHARE * self.activity)) {
            self.is_frozen = true;
            let is_expected =
                self.last_freeze.is_some_and(|freeze| t - freeze.ended_at < REPEATING_S && age_s < freeze.duration_s);
            return if is_expected { FrameKind::Repeat } else { FrameKind::Frozen };
        }
        let resumes = self.is_frozen && was_moving;
        if resumes {
            self.last_freeze = Some(Freeze { ended_at: t, duration_s: age_s });
        }
        self.is_frozen = false;
        self.held_s = was_moving.then_some(age_s);
        self.new_t = t;
        self.activity = activity;
        FrameKind::New(if resumes { span.max(age_s as f32) } else { span })
    }
}

#[cfg(test)]
mod tests {
    use super::FrameKind::*;
    use super::*;

    fn classify(activities: impl IntoIterator<Item = f32>) -> Vec<FrameKind> {
        let mut repeats = RepeatDetector::default();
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
        assert!(found.iter().all(|kind| [New(1.0 / 32.0), Frozen].contains(kind)), "{found:?}");
    }
}
