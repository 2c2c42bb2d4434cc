//! A candidate's score: the log-odds that its name serves the task, plus those that its box shows it.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// Below this logit most of the detector's boxes on the training photos are wrong.
const FAINT: f32 = -2.0;

/// What speaks for a name. As weights, the same fields hold each one's factor.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Serves {
    /// Always 1.
    pub bias: f32,
    /// The decoder's log-probability of the name, after this task.
    pub likelihood: f32,
    /// That of its first token after tasks that say nothing.
    pub prior: f32,
    /// 1 if the task names it as its object.
    pub named: f32,
    /// 1 if it is the task's own wording and not a built-in name.
    pub unlisted: f32,
    /// 1 if the task names it as what an unnamed thing is for.
    pub purpose: f32,
    /// 1 if the task names it as a landmark.
    pub landmark: f32,
    /// For a name that the task does not hold: the decoder's probability for the names that it does.
    pub rival: f32,
    /// For such a name: 1 if the task's object is a built-in name.
    pub displaced: f32,
}

/// What speaks for a box.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Shows {
    /// The detector's logit for the name.
    pub logit: f32,
    /// How far that is below the level at which the detector is mostly right, or about 0.
    pub faint: f32,
    /// How far the logit falls short of the box's best name.
    pub margin: f32,
    /// The log of the box's share of the picture.
    pub size: f32,
}

/// models/grounding.toml, which models/training/fit_grounding.py writes.
#[derive(Deserialize)]
struct Weights {
    threshold: f32,
    serves: Serves,
    shows: Shows,
}

static WEIGHTS: LazyLock<Weights> = LazyLock::new(|| {
    toml::from_str(include_str!("../../models/grounding.toml")).expect("the built-in weights are valid")
});

/// The least score of an object in an answer.
pub fn threshold() -> f32 {
    WEIGHTS.threshold
}

fn weigh<const N: usize>(features: [f32; N], weights: [f32; N]) -> f32 {
    features.iter().zip(weights).map(|(feature, weight)| feature * weight).sum()
}

impl Serves {
    pub fn log_odds(&self) -> f32 {
        let list = |s: &Self| {
            [s.bias, s.likelihood, s.prior, s.named, s.unlisted, s.purpose, s.landmark, s.rival, s.displaced]
        };
        weigh(list(self), list(&WEIGHTS.serves))
    }
}

impl Shows {
    pub fn of(detection: &crate::nets::detector::Detection, name: &[half::f16]) -> Self {
        let logit = detection.logit(name);
        let (faint, margin) = (-(FAINT - logit).exp().ln_1p(), (logit - detection.best_logit).min(0.0));
        Self { logit, faint, margin, size: detection.rect.area().ln() }
    }

    pub fn log_odds(&self) -> f32 {
        let list = |s: &Self| [s.logit, s.faint, s.margin, s.size];
        weigh(list(self), list(&WEIGHTS.shows))
    }
}
