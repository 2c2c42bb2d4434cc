//! Logistic models of whether a box shows a name, and of whether it serves a purpose. `egosense eval fit` writes their weights.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Rect, Result};

/// From this score an object is more likely right than wrong.
pub const LIKELY: f32 = 0.5;
const FORMAT_VERSION: u32 = 1;

/// Defines a list of named features. As weights, the same fields hold each one's factor.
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

            fn weigh(&self, weights: &Self) -> f32 {
                self.values().zip(weights.values()).map(|(feature, weight)| feature * weight).sum()
            }
        }
    };
}

features! {
    /// What the detector's boxes say for a box showing a name.
    NameFeatures {
        /// Always 1.
        bias,
        /// The detector's logit for the name.
        logit,
        /// How far it falls short of the box's best name.
        margin,
        /// How far it falls short of the best box for the name that overlaps this one.
        lag,
        /// The log of the box's share of the picture.
        size,
        /// 1 if the picture's edge cuts it off.
        cut,
        /// 1 if it is from a closer look.
        zoomed,
        /// The log of 1 plus the instance's other sightings, each weighed by how plainly it shows the name.
        views,
        /// The mean logit of the instance's sightings, less this one's.
        steadiness,
        /// The log of 1 plus the pictures that showed the instance's place without it.
        misses,
        /// The log of its picture's sharpness over that of the instance's sharpest.
        blur,
        /// The log of the number of keyframes that were searched. Each is another chance of a false match.
        crowd,
    }
}

features! {
    /// What the verifier says of the box's crop.
    Crop {
        /// Its logit for the name.
        logit,
        /// The name's log-probability among the listed names.
        share,
        /// That probability.
        probability,
    }
}

features! {
    /// What speaks for a box serving a purpose.
    PurposeFeatures {
        /// Always 1.
        bias,
        /// The log of the sum, over all names, of the probabilities that the name is needed and that the box shows it.
        mass,
        /// The same with the root of the first, which gives the second choices more say.
        spread,
        /// For its likeliest name: the two log-probabilities, and the decoder's two of [`Need`].
        suits,
        shown,
        likelihood,
        prior,
    }
}

features! {
    /// From the best candidate's log-odds to those that it is right.
    Line {
        bias,
        scale,
    }
}

/// What speaks for a name being what a purpose needs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Need {
    /// The purpose head's log-probability for it, among the listed names.
    pub suits: f32,
    /// The decoder's log-probability of the name's first token after this task, and after tasks that say nothing.
    pub likelihood: f32,
    pub prior: f32,
}

/// The evidence that one box shows one name.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Claim {
    pub shows: NameFeatures,
    /// After a second look.
    pub crop: Option<Crop>,
    /// If the name is proposed for a purpose.
    pub need: Option<Need>,
}

/// A box that a search weighed.
#[derive(Serialize, Deserialize)]
pub struct Weighed {
    pub name: String,
    pub t: f64,
    #[serde(rename = "box")]
    pub rect: Rect,
    pub claims: Vec<Claim>,
}

/// The weights, as in models/grounding.toml.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grounding {
    version: u32,
    /// The least score of an object in an answer.
    pub threshold: f32,
    pub first_look: NameFeatures,
    /// These and `crop` take the place of `first_look` once the verifier has seen the box.
    pub second_look: NameFeatures,
    pub crop: Crop,
    pub purpose: PurposeFeatures,
    pub verified_purpose: PurposeFeatures,
    pub named_winner: Line,
    pub purpose_winner: Line,
}

pub fn chance(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

impl Grounding {
    /// Those in a user's file, or else the built-in ones.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let text = path.map_or(Ok(include_str!("../../models/grounding.toml").into()), std::fs::read_to_string);
        let parsed = text.map_err(|error| error.to_string()).and_then(|text| crate::text::toml::<Self>(&text));
        parsed.and_then(Self::checked).map_err(|why| {
            Error::Setting(format!("the scores in {} cannot be used: {why}", path.unwrap_or(Path::new("")).display()))
        })
    }

    fn checked(self) -> Result<Self, String> {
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
    pub fn shown(&self, claim: &Claim) -> f32 {
        match claim.crop {
            Some(crop) => claim.shows.weigh(&self.second_look) + crop.weigh(&self.crop),
            None => claim.shows.weigh(&self.first_look),
        }
    }

    /// For one box's claims of a purpose: the index of the likeliest, and what they all come to.
    pub fn serves(&self, claims: &[Claim]) -> Option<(usize, PurposeFeatures)> {
        let rate = |claim: &Claim| Some((claim.need?, chance(self.shown(claim)).max(1e-9).ln()));
        let rated: Vec<(Need, f32)> = claims.iter().map(rate).collect::<Option<_>>()?;
        let total = |power: f32| rated.iter().map(|(need, shown)| (power * need.suits + shown).exp()).sum::<f32>();
        let joint = |index: &usize| rated[*index].0.suits + rated[*index].1;
        let best = (0..rated.len()).max_by(|a, b| joint(a).total_cmp(&joint(b)))?;
        let (Need { suits, likelihood, prior }, shown) = rated[best];
        let [mass, spread] = [1.0, 0.5].map(|power| total(power).max(1e-12).ln());
        Some((best, PurposeFeatures { bias: 1.0, mass, spread, suits, shown, likelihood, prior }))
    }

    /// The index of a box's likeliest claim, and the log-odds that the box is what is sought.
    pub fn judge(&self, claims: &[Claim]) -> (usize, f32) {
        match self.serves(claims) {
            Some((best, serves)) if claims[best].crop.is_some() => (best, serves.weigh(&self.verified_purpose)),
            Some((best, serves)) => (best, serves.weigh(&self.purpose)),
            None => (0, self.shown(&claims[0])),
        }
    }

    /// The log-odds that a box is right, were it the answer.
    pub fn as_winner(&self, claims: &[Claim]) -> f32 {
        let line = if claims[0].need.is_some() { &self.purpose_winner } else { &self.named_winner };
        Line { bias: 1.0, scale: self.judge(claims).1 }.weigh(line)
    }
}
