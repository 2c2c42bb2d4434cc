//! Logistic regression models of whether a box shows a name, and of whether it serves a purpose.
//!
//! `egosense eval fit` fits their weights. The field names of the feature structs are the keys of models/grounding.toml
//! and of users' `--scores` files.

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Rect, Result};

/// From this score an object is more likely right than wrong.
pub const LIKELY: f32 = 0.5;
const FORMAT_VERSION: u32 = 1;

/// Defines a feature vector with named fields. The same struct holds the weight of each feature.
macro_rules! features {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $field: f32,)*
        }

        impl $name {
            pub fn values(&self) -> impl Iterator<Item = f32> + use<> {
                [$(self.$field),*].into_iter()
            }

            pub fn from_values(values: &mut impl Iterator<Item = f32>) -> Self {
                Self { $($field: values.next().unwrap_or_default(),)* }
            }

            fn dot(&self, weights: &Self) -> f32 {
                self.values().zip(weights.values()).map(|(feature, weight)| feature * weight).sum()
            }
        }
    };
}

features! {
    /// The detector's evidence that a box shows a name.
    NameFeatures {
        /// Always 1.
        bias,
        /// The detector's logit for the name.
        logit,
        /// That logit minus the box's best logit over the listed names, and at most 0.
        margin,
        /// That logit minus the highest logit for the name among this box and those that overlap it.
        lag,
        /// The log of the box's share of the picture.
        size,
        /// 1 if the picture's edge cuts it off.
        cut,
        /// 1 if the box was detected in a zoom.
        zoomed,
        /// The log of 1 plus the number of the instance's other sightings, each weighted by how clearly it shows the
        /// name.
        views,
        /// The mean logit of the instance's sightings, minus this one's.
        steadiness,
        /// The log of 1 plus the number of keyframes that showed the instance's location without it.
        misses,
        /// The log of the ratio of its keyframe's sharpness to that of the instance's sharpest keyframe.
        blur,
        /// The log of the number of keyframes that were searched. Each is another chance of a false match.
        crowd,
    }
}

features! {
    /// The verifier's evidence that the crop of a box shows a name.
    CropFeatures {
        /// Its logit for the name.
        logit,
        /// The name's log-probability, by a softmax over the listed names.
        share,
        /// That probability.
        probability,
    }
}

features! {
    /// The evidence that a box serves a purpose.
    PurposeFeatures {
        /// Always 1.
        bias,
        /// The log of the sum, over the proposed names, of P(the name is needed) × P(the box shows it).
        mass,
        /// The same with the square root of the first factor, which gives lower-ranked names more weight.
        spread,
        /// [`NeedFeatures::suits`] of the likeliest name.
        suits,
        /// The log-probability that the box shows that name.
        shown,
        /// [`NeedFeatures::likelihood`] of that name.
        likelihood,
        /// [`NeedFeatures::prior`] of that name.
        prior,
    }
}

features! {
    /// Platt scaling: a linear map from the best candidate's log-odds to the log-odds that it is the right answer.
    PlattScaling {
        bias,
        scale,
    }
}

/// The evidence that a name is what a purpose needs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NeedFeatures {
    /// The purpose head's log-probability for it, by a softmax over the listed names.
    pub suits: f32,
    /// The decoder's log-probability of the name's first token after this task.
    pub likelihood: f32,
    /// The same after content-free tasks.
    pub prior: f32,
}

/// The evidence that one box shows one name.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Evidence {
    #[serde(rename = "shows")]
    pub detector: NameFeatures,
    /// The verifier's evidence, once the box has had a second look.
    pub crop: Option<CropFeatures>,
    /// Present if the name was proposed for a purpose.
    pub need: Option<NeedFeatures>,
}

/// A box that a search scored, with its evidence for each name. `eval fit` trains on these.
#[derive(Serialize, Deserialize)]
pub struct ScoredBox {
    pub name: String,
    pub t: f64,
    #[serde(rename = "box")]
    pub rect: Rect,
    pub claims: Vec<Evidence>,
}

/// The weights of all the score models, as in models/grounding.toml.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grounding {
    version: u32,
    /// The minimum score of an object in an answer.
    pub threshold: f32,
    /// For a box that only the detector has seen.
    pub first_look: NameFeatures,
    /// These weights and `crop` replace `first_look` once the verifier has seen the box.
    pub second_look: NameFeatures,
    pub crop: CropFeatures,
    pub purpose: PurposeFeatures,
    /// These replace `purpose` once the verifier has seen the box.
    pub verified_purpose: PurposeFeatures,
    /// The calibration of the best candidate in a search by name.
    pub named_winner: PlattScaling,
    /// The same in a search by purpose.
    pub purpose_winner: PlattScaling,
}

/// The logistic sigmoid, which turns log-odds into a probability.
pub fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

impl Grounding {
    /// Loads the weights from a user's file or, without one, the built-in weights.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let unusable = |why: &dyn Display| {
            Error::Setting(format!("the scores in {} cannot be used: {why}", path.unwrap_or(Path::new("")).display()))
        };
        let text = match path {
            Some(path) => std::fs::read_to_string(path).map_err(|error| unusable(&error))?,
            None => include_str!("../../models/grounding.toml").into(),
        };
        let weights = crate::text::toml::<Self>(&text).map_err(|error| unusable(&error))?;
        weights.validated().map_err(|why| unusable(&why))
    }

    fn validated(self) -> Result<Self, String> {
        let looks = self.first_look.values().chain(self.second_look.values()).chain(self.crop.values());
        let purposes = self.purpose.values().chain(self.verified_purpose.values());
        let mut weights = looks.chain(purposes).chain(self.named_winner.values()).chain(self.purpose_winner.values());
        match self.version {
            FORMAT_VERSION if !(0.0..=1.0).contains(&self.threshold) => Err("the threshold is not from 0 to 1".into()),
            FORMAT_VERSION if !weights.all(|weight| weight.abs() < 1e6) => Err("a weight is no usable number".into()),
            FORMAT_VERSION => Ok(self),
            version => Err(format!("they are version {version}, and this release reads {FORMAT_VERSION}")),
        }
    }

    /// The log-odds that the box shows the name, given that someone asks for it.
    pub fn name_log_odds(&self, claim: &Evidence) -> f32 {
        match claim.crop {
            Some(crop) => claim.detector.dot(&self.second_look) + crop.dot(&self.crop),
            None => claim.detector.dot(&self.first_look),
        }
    }

    /// Combines one box's evidence for each proposed name into the index of the likeliest name and the purpose
    /// features. It returns `None` in a search by name.
    pub fn purpose_features(&self, claims: &[Evidence]) -> Option<(usize, PurposeFeatures)> {
        let score = |claim: &Evidence| Some((claim.need?, sigmoid(self.name_log_odds(claim)).max(1e-9).ln()));
        let scored: Vec<(NeedFeatures, f32)> = claims.iter().map(score).collect::<Option<_>>()?;
        let total = |power: f32| scored.iter().map(|(need, shown)| (power * need.suits + shown).exp()).sum::<f32>();
        let joint = |index: &usize| scored[*index].0.suits + scored[*index].1;
        let best = (0..scored.len()).max_by(|a, b| joint(a).total_cmp(&joint(b)))?;
        let (NeedFeatures { suits, likelihood, prior }, shown) = scored[best];
        let [mass, spread] = [1.0, 0.5].map(|power| total(power).max(1e-12).ln());
        Some((best, PurposeFeatures { bias: 1.0, mass, spread, suits, shown, likelihood, prior }))
    }

    /// The index of a box's likeliest name, and the log-odds that the box is what the search is for.
    pub fn best_log_odds(&self, claims: &[Evidence]) -> (usize, f32) {
        match self.purpose_features(claims) {
            Some((best, features)) if claims[best].crop.is_some() => (best, features.dot(&self.verified_purpose)),
            Some((best, features)) => (best, features.dot(&self.purpose)),
            None => (0, self.name_log_odds(&claims[0])),
        }
    }

    /// The calibrated log-odds that a box is right, if it is given as the answer.
    pub fn calibrated_log_odds(&self, claims: &[Evidence]) -> f32 {
        let line = if claims[0].need.is_some() { &self.purpose_winner } else { &self.named_winner };
        PlattScaling { bias: 1.0, scale: self.best_log_odds(claims).1 }.dot(line)
    }
}
