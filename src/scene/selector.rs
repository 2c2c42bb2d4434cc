//! Chooses keyframes from the motion lane's deltas.

use std::sync::Arc;

use super::KeyframeCandidate;
use crate::message::{Direction, Motion, Movers};
use crate::motion::{Components, Estimator, components};
use crate::space::SpatialContext;
use crate::{Frame, Result};

/// Camera travel, in picture widths, after which the view is new. Any point then shows in about three keyframes.
const NEW_VIEW: f32 = 0.3;
/// A new view waits for the camera to slow, for a sharper picture, but not beyond this travel.
const OVERDUE: f32 = 0.5;
/// The share of tokens that changes when something small is put down.
const SOME_CHANGE: f32 = 0.01;
/// How often that may cause a keyframe.
const CHANGE_INTERVAL_S: f64 = 1.5;
/// The share that changes at a cut.
const CUT: f32 = 0.5;
/// A mover that no keyframe shows gets one after it has lasted this long, so that it can be named,
const MOVER_S: f64 = 0.3;
/// but no more often than this.
const MOVER_INTERVAL_S: f64 = 4.0;

/// Follows the camera's travel and the tokens' change since the last keyframe.
#[derive(Default)]
pub struct KeyframeSelector {
    travel: Components,
    usual_speed: f32,
    t: f64,
    unchanged_until: f64,
    last_keyframe: Option<f64>,
    movers: Movers,
    /// The dominant mover and since when it has been that; and when a mover last caused a keyframe.
    dominant: (Option<u64>, f64),
    mover_keyframe: Option<f64>,
    /// The depth and pose of the last keyframe, and of the frame before this one.
    surrounds: [Option<Arc<SpatialContext>>; 2],
}

fn size(parts: Components) -> f32 {
    parts.iter().map(|part| part * part).sum::<f32>().sqrt()
}

impl KeyframeSelector {
    /// Gives the frame that `estimator` last stepped as a view, if it is a keyframe.
    pub fn consider(
        &mut self,
        estimator: &mut Estimator,
        frame: &Frame,
        motion: &Motion,
    ) -> Result<Option<KeyframeCandidate>> {
        let aspect = frame.layout.aspect();
        let speeds = components(&motion.camera, aspect);
        let dt = (frame.t - std::mem::replace(&mut self.t, frame.t)) as f32;
        self.travel.iter_mut().zip(speeds).for_each(|(travel, speed)| *travel += speed * dt);
        let slowing = size(speeds) <= self.usual_speed;
        self.usual_speed += 0.2 * (size(speeds) - self.usual_speed);

        let changed = estimator.changed_share();
        if changed <= SOME_CHANGE && self.last_keyframe.is_some() {
            self.unchanged_until = frame.t;
        }
        // A still camera's only keyframe may be from before its depth or its poses began to come.
        let [kept, latest] =
            self.surrounds.each_ref().map(|around| around.as_ref().map_or(0, |around| around.completeness()));
        self.surrounds[1] = frame.spatial.clone();
        let wanted = self.last_keyframe.is_none_or(|last| {
            size(self.travel) > if slowing { NEW_VIEW } else { OVERDUE }
                || ((changed > SOME_CHANGE || latest > kept) && frame.t - last >= CHANGE_INTERVAL_S)
                || (changed > CUT && motion.camera.direction == Direction::Unknown)
        });
        self.movers = motion.movers;
        (self.is_new_mover(motion) || wanted).then(|| self.take(estimator, frame)).transpose()
    }

    fn is_new_mover(&mut self, motion: &Motion) -> bool {
        if self.dominant.0 != motion.object.id {
            self.dominant = (motion.object.id, motion.t);
        }
        let (id, since) = self.dominant;
        let unseen = id.is_some() && motion.t - since >= MOVER_S && self.last_keyframe.is_some_and(|last| last < since);
        let wanted = unseen && self.mover_keyframe.is_none_or(|last| motion.t - last >= MOVER_INTERVAL_S);
        if wanted {
            self.mover_keyframe = Some(motion.t);
        }
        wanted
    }

    /// Makes the next frame a keyframe.
    pub fn insist(&mut self) {
        self.last_keyframe = None;
        self.unchanged_until = f64::MIN;
    }

    /// The last moment at which the view was still that of the last keyframe.
    pub fn unchanged_until(&self) -> f64 {
        self.unchanged_until
    }

    /// Gives a stream's last frame, if it shows anything that the last keyframe does not.
    pub fn finish(&mut self, estimator: &mut Estimator, frame: &Frame) -> Result<Option<KeyframeCandidate>> {
        let wanted = self.last_keyframe.is_some() && self.unchanged_until < frame.t;
        wanted.then(|| self.take(estimator, frame)).transpose()
    }

    fn take(&mut self, estimator: &mut Estimator, frame: &Frame) -> Result<KeyframeCandidate> {
        estimator.mark_keyframe()?;
        self.surrounds[0] = frame.spatial.clone();
        self.travel = [0.0; 4];
        self.last_keyframe = Some(frame.t);
        let unchanged_until = std::mem::replace(&mut self.unchanged_until, frame.t);
        Ok(KeyframeCandidate { frame: frame.retained(), movers: self.movers, unchanged_until })
    }
}
