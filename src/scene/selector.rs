//! Keyframe selection, from the camera's travel, the change in the motion tokens, and new movers.

use std::sync::Arc;

use super::keyframe::KeyframeCandidate;
use crate::message::{Direction, Motion, Movers};
use crate::motion::{Components, Estimator, components};
use crate::space::SpatialContext;
use crate::{Frame, Result};

/// Camera travel, in picture widths, after which the view is new. Any point then shows in about three keyframes.
const NEW_VIEW_TRAVEL: f32 = 0.3;
/// A new view waits for the camera to slow, for a sharper picture, but not beyond this travel.
const MAX_TRAVEL: f32 = 0.5;
/// The share of tokens that changes when something small is put down.
const MIN_CHANGED_SHARE: f32 = 0.01;
/// How often that may cause a keyframe.
const CHANGE_INTERVAL_S: f64 = 1.5;
/// The share that changes at a cut.
const CUT_SHARE: f32 = 0.5;
/// A mover that no keyframe shows gets one after it has lasted this long, so that it can be named,
const MOVER_S: f64 = 0.3;
/// but no more often than this.
const MOVER_INTERVAL_S: f64 = 4.0;

/// Follows the camera's travel and the tokens' change since the last keyframe.
#[derive(Default)]
pub struct KeyframeSelector {
    travel: Components,
    /// The moving average of the camera's speed.
    mean_speed: f32,
    t: f64,
    unchanged_until: f64,
    last_keyframe: Option<f64>,
    movers: Movers,
    /// The id of the dominant mover, and the time since which it has been dominant.
    dominant_id: Option<u64>,
    dominant_since: f64,
    /// When a mover last caused a keyframe.
    mover_keyframe: Option<f64>,
    /// The depth and pose of the last keyframe, and of the frame before this one.
    keyframe_spatial: Option<Arc<SpatialContext>>,
    previous_spatial: Option<Arc<SpatialContext>>,
}

fn norm(components: Components) -> f32 {
    components.iter().map(|component| component * component).sum::<f32>().sqrt()
}

impl KeyframeSelector {
    /// Returns `frame`, which `estimator` has just stepped, if it should be a keyframe.
    pub fn consider(
        &mut self,
        estimator: &mut Estimator,
        frame: &Frame,
        motion: &Motion,
    ) -> Result<Option<KeyframeCandidate>> {
        let aspect = frame.layout.aspect();
        let speeds = components(&motion.camera, aspect);
        let dt = (frame.t - self.t) as f32;
        self.t = frame.t;
        for (travel, speed) in self.travel.iter_mut().zip(speeds) {
            *travel += speed * dt;
        }
        let is_slowing = norm(speeds) <= self.mean_speed;
        self.mean_speed += 0.2 * (norm(speeds) - self.mean_speed);

        let changed = estimator.changed_share();
        if changed <= MIN_CHANGED_SHARE && self.last_keyframe.is_some() {
            self.unchanged_until = frame.t;
        }
        // A still camera's only keyframe may be from before its depth or its poses began to come.
        let completeness =
            |spatial: &Option<Arc<SpatialContext>>| spatial.as_deref().map_or(0, |known| known.completeness());
        let has_more_spatial = completeness(&self.previous_spatial) > completeness(&self.keyframe_spatial);
        self.previous_spatial = frame.spatial.clone();
        let is_new_view = norm(self.travel) > if is_slowing { NEW_VIEW_TRAVEL } else { MAX_TRAVEL };
        let has_changed = changed > MIN_CHANGED_SHARE || has_more_spatial;
        let is_cut = changed > CUT_SHARE && motion.camera.direction == Direction::Unknown;
        let wanted = self
            .last_keyframe
            .is_none_or(|last| is_new_view || is_cut || (has_changed && frame.t - last >= CHANGE_INTERVAL_S));
        self.movers = motion.movers;
        (self.is_new_mover(motion) || wanted).then(|| self.select(estimator, frame)).transpose()
    }

    fn is_new_mover(&mut self, motion: &Motion) -> bool {
        let id = motion.object.id;
        if self.dominant_id != id {
            self.dominant_id = id;
            self.dominant_since = motion.t;
        }
        let since = self.dominant_since;
        let unseen = id.is_some() && motion.t - since >= MOVER_S && self.last_keyframe.is_some_and(|last| last < since);
        let wanted = unseen && self.mover_keyframe.is_none_or(|last| motion.t - last >= MOVER_INTERVAL_S);
        if wanted {
            self.mover_keyframe = Some(motion.t);
        }
        wanted
    }

    /// Makes the next frame a keyframe.
    pub fn force_keyframe(&mut self) {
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
        wanted.then(|| self.select(estimator, frame)).transpose()
    }

    fn select(&mut self, estimator: &mut Estimator, frame: &Frame) -> Result<KeyframeCandidate> {
        estimator.mark_keyframe()?;
        self.keyframe_spatial = frame.spatial.clone();
        self.travel = [0.0; 4];
        self.last_keyframe = Some(frame.t);
        let unchanged_until = std::mem::replace(&mut self.unchanged_until, frame.t);
        Ok(KeyframeCandidate { frame: frame.retained(), movers: self.movers, unchanged_until })
    }
}
