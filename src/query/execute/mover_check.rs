//! Checks whether a box or a mover is the thing that a motion question names.

use serde_json::json;

use super::executor::Executor;
use super::question::CONFIDENT_YES;
use crate::query::lexicon::Name;
use crate::scene::{BoxRef, Memory};
use crate::{Rect, Result};

/// The lowest logit at which the detector is confident of a box's name.
pub const MIN_CONFIDENT_LOGIT: f32 = -2.5;
/// No other name's logit for the box may be higher by more than this.
const CONFIDENT_MARGIN: f32 = 0.7;
/// On crops of the training photos, the verifier gives at least this probability to nine in ten of the crops' own
/// objects.
const PLAUSIBLE_PROBABILITY: f32 = 0.003;
/// It gives this probability to only one in ten of the other things in a crop.
const VERIFIED_PROBABILITY: f32 = 0.15;

/// How a crop relates to a named thing.
#[derive(Clone, Copy, PartialEq)]
pub enum CropMatch {
    Absent,
    /// The thing is in the crop, but may be only its background.
    InView,
    /// The thing is the subject of the crop.
    Itself,
}

/// Whether the detector is sure that a box, with this logit for a name, shows that.
pub fn is_sure(memory: &Memory, (box_ref, logit): (BoxRef, f32)) -> bool {
    logit >= MIN_CONFIDENT_LOGIT.max(memory.detection(box_ref).best_logit - CONFIDENT_MARGIN)
}

impl Executor<'_> {
    /// Checks a crop of `rect`. The verifier says what the crop is of, while the Video-LLM says yes to anything in it.
    pub(super) fn check_crop(&mut self, keyframe: usize, rect: Rect, name: &Name) -> Result<CropMatch> {
        let crop = self.memory.crop_of(keyframe, rect)?;
        let embedding = self.models.verifier.embed_picture(self.stream, &crop)?;
        let verified = self.crop_features(&self.verifier_output(&embedding), name)?.probability;
        let ask = || self.models.video_llm.look_closely(self.stream, self.encoder, &crop, &name.text);
        let yes = (verified < VERIFIED_PROBABILITY).then(ask).transpose()?;
        let t = self.memory.keyframes()[keyframe].t;
        self.note("looks", json!({"name": name.text, "t": t, "box": rect, "verified": verified, "yes": yes}));
        Ok(match yes {
            Some(yes) if yes <= CONFIDENT_YES => CropMatch::Absent,
            _ if verified < PLAUSIBLE_PROBABILITY => CropMatch::InView,
            _ => CropMatch::Itself,
        })
    }

    /// The same for a detected box, with its logit for the name. A confident detection needs no crop.
    pub(super) fn check_box(&mut self, found: (BoxRef, f32), name: &Name) -> Result<CropMatch> {
        if is_sure(self.memory, found) {
            return Ok(CropMatch::Itself);
        }
        self.check_crop(found.0.keyframe, self.memory.detection(found.0).rect, name)
    }
}
