//! Gathers the evidence that a box shows a name: the detector's over all views of its instance, and the verifier's.

use std::sync::Arc;

use half::f16;

use super::lexicon::Name;
use super::run::Run;
use super::scope::Scope;
use super::score::{Claim, Crop, NameFeatures, chance};
use crate::Result;
use crate::compute::cpu::dot;
use crate::scene::{BoxRef, Instance, Memory};

/// Below this logit most of the detector's boxes on the training photos are wrong.
const FAINT: f32 = -2.0;
/// Two boxes vie for one thing from this IoU, or when this share of the smaller lies in the larger.
const RIVALS: [f32; 2] = [0.3, 0.8];
/// A box with an edge outside this is cut off by the picture.
const WHOLE: std::ops::Range<f32> = 0.01..0.99;
/// The verifier's log-probabilities are taken to be no lower than this.
const LEAST_SHARE: f32 = -12.0;
/// The log-odds taken from a name that nobody asked for, since it is only the best of about a thousand.
const UNASKED: f32 = -0.5;
/// Names that each of the two networks proposes for a box.
const PROPOSED: usize = 4;

/// One box, with its instance.
pub struct Views {
    pub place: BoxRef,
    instance: Instance,
    /// The keyframes that are searched.
    crowd: usize,
}

impl Views {
    pub fn of(memory: &Memory, place: BoxRef, scope: &Scope) -> Self {
        Self { place, instance: memory.instance(place), crowd: scope.keyframes.len().max(1) }
    }

    pub fn shows(&self, memory: &Memory, name: &[f16]) -> NameFeatures {
        let keyframe = &memory.keyframes()[self.place.keyframe];
        let seen = memory.detection(self.place);
        let logit = seen.logit(name);
        let is_zoomed = self.place.index >= keyframe.whole;
        // A closer look has logits of its own, so it vies only with its like.
        let (whole, zoomed) = keyframe.boxes.split_at(keyframe.whole);
        let rivals = (if is_zoomed { zoomed } else { whole }).iter();
        let rivals =
            rivals.filter(|other| other.rect.iou(seen.rect) > RIVALS[0] || other.rect.overlap(seen.rect) > RIVALS[1]);
        let others = self.instance.sightings.iter().filter(|other| **other != self.place);
        let others: Vec<f32> = others.map(|other| memory.detection(*other).logit(name)).collect();
        let sharpness = self.instance.sightings.iter().filter_map(|other| memory.keyframes()[other.keyframe].sharpness);
        let sharpest = sharpness.fold(0.0, f32::max);
        NameFeatures {
            bias: 1.0,
            logit,
            margin: (logit - seen.best_logit).min(0.0),
            lag: logit - rivals.map(|other| other.logit(name)).fold(logit, f32::max),
            size: seen.rect.area().ln(),
            cut: f32::from(seen.rect.0.iter().any(|edge| !WHOLE.contains(edge))),
            zoomed: f32::from(is_zoomed),
            views: others.iter().map(|other| chance(other - FAINT)).sum::<f32>().ln_1p(),
            steadiness: others.iter().map(|other| other - logit).sum::<f32>() / (others.len() + 1) as f32,
            misses: (self.instance.misses.min(20) as f32).ln_1p(),
            blur: keyframe.sharpness.map_or(0.0, |own| (own / sharpest.max(own)).ln()),
            crowd: (self.crowd.min(100) as f32).ln(),
        }
    }

    pub fn claim(&self, memory: &Memory, name: &Name) -> Claim {
        Claim { shows: self.shows(memory, &name.embedding), crop: None, need: None }
    }
}

/// What the verifier makes of one crop.
pub struct Opinion {
    embedding: Box<[f16]>,
    /// Its logit for each listed name, and the log of the sum of their exponentials.
    logits: Vec<f32>,
    total: f32,
}

impl Run<'_> {
    /// Shows a box to the verifier, unless it has been shown or the query's effort is spent.
    pub fn opinion(&mut self, place: BoxRef) -> Result<Option<Opinion>> {
        if !self.options.checks {
            return Ok(None);
        }
        if self.memory.crop_embedding(place).is_none() && self.effort.take_crop() {
            self.memory.verify(place, |crop| self.models.verifier.embed_picture(self.stream, crop))?;
        }
        Ok(self.memory.crop_embedding(place).map(|embedding| self.opinion_of(embedding)))
    }

    /// `embedding` is the verifier's, of a crop.
    pub fn opinion_of(&self, embedding: &[f16]) -> Opinion {
        let verifier = &self.models.verifier;
        let listed = self.models.lexicon.captions.chunks(embedding.len());
        let logits: Vec<f32> = listed.map(|name| verifier.scale * dot(embedding, name) + verifier.bias).collect();
        let most = logits.iter().copied().fold(f32::MIN, f32::max);
        let total = most + logits.iter().map(|logit| (logit - most).exp()).sum::<f32>().ln();
        Opinion { embedding: embedding.into(), logits, total }
    }

    /// By the best of the name and its synonyms.
    pub fn crop(&mut self, opinion: &Opinion, name: &Name) -> Result<Crop> {
        let mut logit = f32::MIN;
        for text in &name.known_as {
            let caption = self.models.lexicon.caption(self.stream, &mut self.models.verifier, text)?;
            logit =
                logit.max(self.models.verifier.scale * dot(&opinion.embedding, &caption) + self.models.verifier.bias);
        }
        let share = (logit - opinion.total).clamp(LEAST_SHARE, 0.0);
        Ok(Crop { logit, share, probability: share.exp() })
    }

    /// The probability that a box shows a name, from the detector alone.
    pub fn first_look(&self, place: BoxRef, name: &Name, scope: &Scope) -> f32 {
        chance(self.models.grounding.shown(&Views::of(self.memory, place, scope).claim(self.memory, name)))
    }

    /// The same with the verifier's word, if that can be had.
    pub fn second_look(&mut self, place: BoxRef, name: &Name, scope: &Scope) -> Result<f32> {
        let opinion = if scope.checks { self.opinion(place)? } else { None };
        Ok(chance(self.log_odds(&Views::of(self.memory, place, scope), opinion.as_ref(), name)?))
    }

    pub fn log_odds(&mut self, views: &Views, opinion: Option<&Opinion>, name: &Name) -> Result<f32> {
        let crop = opinion.map(|opinion| self.crop(opinion, name)).transpose()?;
        Ok(self.models.grounding.shown(&Claim { crop, ..views.claim(self.memory, name) }))
    }

    /// The listed name that a box most likely shows, and the probability of that. With `verify` both networks propose names.
    pub fn identify(&mut self, place: BoxRef, scope: &Scope, verify: bool) -> Result<Option<(Arc<Name>, f32)>> {
        let opinion = if verify { self.opinion(place)? } else { None };
        let names = &self.models.lexicon.names;
        let best = |logits: &[f32]| {
            let mut order: Vec<usize> = (0..logits.len()).collect();
            order.sort_unstable_by(|a, b| logits[*b].total_cmp(&logits[*a]));
            Vec::from_iter(order.into_iter().take(PROPOSED).map(|index| names[index].clone()))
        };
        let mut proposed =
            best(&Vec::from_iter(names.iter().map(|name| self.memory.detection(place).logit(&name.embedding))));
        proposed.extend(opinion.iter().flat_map(|opinion| best(&opinion.logits)));
        let views = Views::of(self.memory, place, scope);
        let mut rated = Vec::new();
        for name in proposed {
            let score = chance(self.log_odds(&views, opinion.as_ref(), &name)? + UNASKED);
            rated.push((name, score));
        }
        Ok(rated.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)))
    }
}
