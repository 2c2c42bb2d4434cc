//! Computes the features that score a box against a name: the detector's, over all views of its instance, and the
//! verifier's.

use std::sync::Arc;

use half::f16;

use super::executor::Executor;
use super::scope::SearchScope;
use crate::Result;
use crate::compute::cpu::dot;
use crate::query::lexicon::Name;
use crate::query::score::{CropFeatures, Evidence, NameFeatures, sigmoid};
use crate::scene::{BoxRef, Instance, Memory};

/// Below this logit most of the detector's boxes on the training photos are wrong.
const WEAK_LOGIT: f32 = -2.0;
/// Two boxes compete for the same object above this IoU.
const COMPETING_IOU: f32 = 0.3;
/// They also compete when more than this share of the smaller lies in the larger.
const COMPETING_OVERLAP: f32 = 0.8;
/// A box with an edge outside this range is cut off by the picture's border.
const INTERIOR: std::ops::Range<f32> = 0.01..0.99;
/// The verifier's log-probabilities are clamped to at least this.
const MIN_LOG_PROBABILITY: f32 = -12.0;
/// The log-odds added for a name that nobody asked for, since it is only the best of about a thousand.
const UNASKED_PENALTY: f32 = -0.5;
/// The detector and the verifier each propose this many names for a box.
const TOP_K_NAMES: usize = 4;

/// A box, with the other sightings of its instance.
pub struct InstanceViews {
    pub box_ref: BoxRef,
    instance: Instance,
    /// The number of keyframes that are searched.
    keyframes_searched: usize,
}

impl InstanceViews {
    pub fn of(memory: &Memory, box_ref: BoxRef, scope: &SearchScope) -> Self {
        Self { box_ref, instance: memory.instance(box_ref), keyframes_searched: scope.keyframes.len().max(1) }
    }

    pub fn features(&self, memory: &Memory, name: &[f16]) -> NameFeatures {
        let keyframe = &memory.keyframes()[self.box_ref.keyframe];
        let detection = memory.detection(self.box_ref);
        let logit = detection.logit(name);
        let is_zoomed = self.box_ref.index >= keyframe.whole_picture_boxes;
        // Logits from a zoom are not comparable with those from the whole picture, so each competes only with its own
        // kind.
        let (whole, zoomed) = keyframe.boxes.split_at(keyframe.whole_picture_boxes);
        let competitors = (if is_zoomed { zoomed } else { whole }).iter();
        let competitors = competitors.filter(|other| {
            other.rect.iou(detection.rect) > COMPETING_IOU || other.rect.overlap(detection.rect) > COMPETING_OVERLAP
        });
        let others = self.instance.sightings.iter().filter(|other| **other != self.box_ref);
        let others: Vec<f32> = others.map(|other| memory.detection(*other).logit(name)).collect();
        let sharpness = self.instance.sightings.iter().filter_map(|other| memory.keyframes()[other.keyframe].sharpness);
        let sharpest = sharpness.fold(0.0, f32::max);
        NameFeatures {
            bias: 1.0,
            logit,
            margin: (logit - detection.best_logit).min(0.0),
            lag: logit - competitors.map(|other| other.logit(name)).fold(logit, f32::max),
            size: detection.rect.area().ln(),
            cut: f32::from(detection.rect.0.iter().any(|edge| !INTERIOR.contains(edge))),
            zoomed: f32::from(is_zoomed),
            views: others.iter().map(|other| sigmoid(other - WEAK_LOGIT)).sum::<f32>().ln_1p(),
            steadiness: others.iter().map(|other| other - logit).sum::<f32>() / (others.len() + 1) as f32,
            misses: (self.instance.misses.min(20) as f32).ln_1p(),
            blur: keyframe.sharpness.map_or(0.0, |own| (own / sharpest.max(own)).ln()),
            crowd: (self.keyframes_searched.min(100) as f32).ln(),
        }
    }

    pub fn claim(&self, memory: &Memory, name: &Name) -> Evidence {
        Evidence { detector: self.features(memory, &name.embedding), crop: None, need: None }
    }
}

/// The verifier's output for one crop.
pub struct VerifierOutput {
    embedding: Box<[f16]>,
    /// Its logit for each listed name.
    logits: Vec<f32>,
    /// The log-sum-exp of `logits`, which is the softmax's normaliser.
    log_sum_exp: f32,
}

impl Executor<'_> {
    /// The verifier's output for a box. It runs the verifier unless memory has the crop's embedding, and returns `None`
    /// if second looks are off or the budget is spent.
    pub fn verify_box(&mut self, box_ref: BoxRef) -> Result<Option<VerifierOutput>> {
        if !self.options.allows_second_look {
            return Ok(None);
        }
        if self.memory.crop_embedding(box_ref).is_none() && self.budget.take_crop() {
            self.memory.verify(box_ref, |crop| self.models.verifier.embed_picture(self.stream, crop))?;
        }
        Ok(self.memory.crop_embedding(box_ref).map(|embedding| self.verifier_output(embedding)))
    }

    /// Scores the verifier's `embedding` of a crop against every listed name.
    pub fn verifier_output(&self, embedding: &[f16]) -> VerifierOutput {
        let verifier = &self.models.verifier;
        let listed = self.models.lexicon.captions.chunks(embedding.len());
        let logits: Vec<f32> = listed.map(|name| verifier.scale * dot(embedding, name) + verifier.bias).collect();
        let max_logit = logits.iter().copied().fold(f32::MIN, f32::max);
        let log_sum_exp = max_logit + logits.iter().map(|logit| (logit - max_logit).exp()).sum::<f32>().ln();
        VerifierOutput { embedding: embedding.into(), logits, log_sum_exp }
    }

    /// The verifier's features for `name`, from whichever of its synonyms has the highest logit.
    pub fn crop_features(&mut self, verified_crop: &VerifierOutput, name: &Name) -> Result<CropFeatures> {
        let mut logit = f32::MIN;
        for text in &name.known_as {
            let caption = self.models.lexicon.caption(self.stream, &mut self.models.verifier, text)?;
            let verifier = &self.models.verifier;
            logit = logit.max(verifier.scale * dot(&verified_crop.embedding, &caption) + verifier.bias);
        }
        let share = (logit - verified_crop.log_sum_exp).clamp(MIN_LOG_PROBABILITY, 0.0);
        Ok(CropFeatures { logit, share, probability: share.exp() })
    }

    /// The probability that a box shows a name, from the detector alone.
    pub fn detector_score(&self, box_ref: BoxRef, name: &Name, scope: &SearchScope) -> f32 {
        let claim = InstanceViews::of(self.memory, box_ref, scope).claim(self.memory, name);
        sigmoid(self.models.grounding.name_log_odds(&claim))
    }

    /// The same probability with the verifier's evidence too, if the scope and the budget allow that.
    pub fn verified_score(&mut self, box_ref: BoxRef, name: &Name, scope: &SearchScope) -> Result<f32> {
        let verified_crop = if scope.allows_second_look { self.verify_box(box_ref)? } else { None };
        Ok(sigmoid(self.log_odds(&InstanceViews::of(self.memory, box_ref, scope), verified_crop.as_ref(), name)?))
    }

    /// The log-odds that a box shows a name, with the verifier's evidence if there is any.
    pub fn log_odds(
        &mut self,
        views: &InstanceViews,
        verified_crop: Option<&VerifierOutput>,
        name: &Name,
    ) -> Result<f32> {
        let crop = verified_crop.map(|verified_crop| self.crop_features(verified_crop, name)).transpose()?;
        Ok(self.models.grounding.name_log_odds(&Evidence { crop, ..views.claim(self.memory, name) }))
    }

    /// The listed name that a box most likely shows, and the probability of that. With `verify` both networks propose
    /// names.
    pub fn identify(&mut self, box_ref: BoxRef, scope: &SearchScope, verify: bool) -> Result<Option<(Arc<Name>, f32)>> {
        let verified_crop = if verify { self.verify_box(box_ref)? } else { None };
        let names = &self.models.lexicon.names;
        let top_k = |logits: &[f32]| {
            let mut order: Vec<usize> = (0..logits.len()).collect();
            order.sort_unstable_by(|a, b| logits[*b].total_cmp(&logits[*a]));
            Vec::from_iter(order.into_iter().take(TOP_K_NAMES).map(|index| names[index].clone()))
        };
        let mut proposed =
            top_k(&Vec::from_iter(names.iter().map(|name| self.memory.detection(box_ref).logit(&name.embedding))));
        proposed.extend(verified_crop.iter().flat_map(|verified_crop| top_k(&verified_crop.logits)));
        let views = InstanceViews::of(self.memory, box_ref, scope);
        let mut scored = Vec::new();
        for name in proposed {
            let score = sigmoid(self.log_odds(&views, verified_crop.as_ref(), &name)? + UNASKED_PENALTY);
            scored.push((name, score));
        }
        Ok(scored.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)))
    }
}
