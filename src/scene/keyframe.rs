//! Keyframes, which are the frames that memory keeps, and look-ups in a list of them that is sorted oldest first.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::observation::Observation;
use crate::Frame;
use crate::frame::Mount;
use crate::message::{Forget, Movers};
use crate::space::{Located, SpatialContext};

/// A frame that was chosen as a keyframe, and has yet to be added to memory.
#[derive(Clone)]
pub struct KeyframeCandidate {
    /// The picture.
    pub frame: Frame,
    /// What was moving in it.
    pub movers: Movers,
    /// The last time at which the camera still showed the view of the keyframe before.
    pub unchanged_until: f64,
}

/// One view, and the time for which the camera showed it. It dereferences to its [`Observation`].
#[derive(Clone)]
pub struct Keyframe {
    /// A serial number, which is never reused.
    pub number: u64,
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// The last time at which the camera still showed this view.
    pub until: f64,
    /// What was moving in it.
    pub movers: Movers,
    /// The largest fraction of its boxes that any later keyframe has too. Redundant keyframes are evicted first.
    pub(super) repeated: f32,
    pub(super) observation: Arc<Observation>,
    /// The 3D positions of its boxes, if the frame came with depth.
    pub(super) located: Option<Box<Located>>,
    /// The frame's depth and pose, which are kept only until the detector has examined it.
    pub(super) spatial: Option<(Arc<SpatialContext>, Mount)>,
}

impl std::ops::Deref for Keyframe {
    type Target = Observation;

    fn deref(&self) -> &Observation {
        &self.observation
    }
}

impl Keyframe {
    /// Ends its view at the start of the span to forget, if the view lasted into that span.
    pub(super) fn cut_short(&mut self, forget: &Forget) {
        let duration = self.until - self.t;
        if forget.reaches(self.until, self.stamp_ns.saturating_add((duration * 1e9) as u64), duration) {
            let by_clock = forget.from_ns.map(|from| self.t + from.saturating_sub(self.stamp_ns) as f64 / 1e9);
            self.until = forget.from.into_iter().chain(by_clock).fold(self.t, f64::max).min(self.until);
        }
    }
}

/// A reference to one box of one keyframe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BoxRef {
    /// The keyframe's index in memory. It changes when an older keyframe is evicted.
    pub keyframe: usize,
    /// The box's index in that keyframe's boxes.
    pub index: usize,
}

/// The index of the keyframe with this serial number.
pub(super) fn index_of(keyframes: &[Keyframe], number: u64) -> Option<usize> {
    keyframes.binary_search_by_key(&number, |keyframe| keyframe.number).ok()
}

/// The time of the keyframe before the one at `index`, or `f64::MIN` for the first.
pub(super) fn time_before(keyframes: &[Keyframe], index: usize) -> f64 {
    index.checked_sub(1).map_or(f64::MIN, |before| keyframes[before].t)
}

/// The number of keyframes whose times are in `span`.
pub(super) fn count_in(keyframes: &[Keyframe], span: &RangeInclusive<f64>) -> u32 {
    keyframes.iter().filter(|keyframe| span.contains(&keyframe.t)).count() as u32
}
