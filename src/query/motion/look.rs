//! Whether a box or a mover is the thing that was named.

use serde_json::json;

use crate::query::lexicon::Name;
use crate::query::question::PLAINLY_THERE;
use crate::query::run::Run;
use crate::scene::{BoxRef, Memory};
use crate::{Rect, Result};

/// The detector is sure of a box with this logit, if no other name's is higher by more than the second.
pub const SURE: [f32; 2] = [-2.5, 0.7];
/// The verifier's probabilities among the listed names. On crops of the training photos, nine in ten of the things
/// themselves reach the first, and one in ten of the other things in the crop reaches the second.
const PLAUSIBLE: f32 = 0.003;
const VERIFIED: f32 = 0.15;

/// What a crop has of a thing.
#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    Absent,
    /// The thing is in it, but may be only its background.
    InView,
    /// It is a crop of that thing.
    Itself,
}

/// Whether the detector is sure that a box, with this logit for a name, shows that.
pub fn is_sure(memory: &Memory, (place, logit): (BoxRef, f32)) -> bool {
    logit >= SURE[0].max(memory.detection(place).best_logit - SURE[1])
}

impl Run<'_> {
    /// The Video-LLM says yes to anything in a crop, and the verifier names what the crop is of.
    pub(super) fn look(&mut self, keyframe: usize, rect: Rect, name: &Name) -> Result<Look> {
        let crop = self.memory.crop_of(keyframe, rect)?;
        let embedding = self.models.verifier.embed_picture(self.stream, &crop)?;
        let verified = self.crop(&self.opinion_of(&embedding), name)?.probability;
        let ask = || self.models.video_llm.look_closely(self.stream, self.encoder, &crop, &name.text);
        let yes = (verified < VERIFIED).then(ask).transpose()?;
        let t = self.memory.keyframes()[keyframe].t;
        self.note("looks", json!({"name": name.text, "t": t, "box": rect, "verified": verified, "yes": yes}));
        Ok(match yes {
            Some(yes) if yes <= PLAINLY_THERE => Look::Absent,
            _ if verified < PLAUSIBLE => Look::InView,
            _ => Look::Itself,
        })
    }

    /// The same for a detected box, with its logit for the name.
    pub(super) fn look_at_box(&mut self, found: (BoxRef, f32), name: &Name) -> Result<Look> {
        if is_sure(self.memory, found) {
            return Ok(Look::Itself);
        }
        self.look(found.0.keyframe, self.memory.detection(found.0).rect, name)
    }
}
