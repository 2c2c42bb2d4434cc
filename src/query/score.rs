//! A candidate's score: the log-odds that its name serves the task, plus those that its box shows it.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::nets::detector::Detection;

/// From this score an object is more likely right than wrong.
pub const LIKELY: f32 = 0.5;
/// Below this logit most of the detector's boxes on the training photos are wrong.
const FAINT: f32 = -2.0;

/// What speaks for a name. As weights, the same fields hold each one's factor.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Serves {
    /// Always 1.
    pub bias: f32,
    /// The decoder's log-probability of the name's first token, after this task.
    pub likelihood: f32,
    /// The same after tasks that say nothing.
    pub prior: f32,
    /// The purpose head's log-probability for it, among the built-in names.
    pub suits: f32,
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
    /// From the best candidate's log-odds to those that it is right.
    winner: Line,
    /// From a box's log-odds to those that it shows the name, whatever the task.
    alone: Line,
    /// The same for a name that the query gives, which is likelier to be there.
    asked: Line,
    /// From the Video-LLM's log-odds that the thing is in the picture to what they add.
    check: Line,
}

#[derive(Deserialize)]
struct Line {
    scale: f32,
    bias: f32,
}

impl Line {
    fn at(&self, x: f32) -> f32 {
        self.scale * x + self.bias
    }
}

static WEIGHTS: LazyLock<Weights> = LazyLock::new(|| {
    toml::from_str(include_str!("../../models/grounding.toml")).expect("the built-in weights are valid")
});

/// The least score of an object in an answer.
pub fn threshold() -> f32 {
    WEIGHTS.threshold
}

pub fn chance(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

pub fn winner(log_odds: f32) -> f32 {
    WEIGHTS.winner.at(log_odds)
}

pub fn checked(log_odds: f32) -> f32 {
    WEIGHTS.check.at(log_odds)
}

fn weigh<const N: usize>(features: [f32; N], weights: [f32; N]) -> f32 {
    features.iter().zip(weights).map(|(feature, weight)| feature * weight).sum()
}

impl Serves {
    pub fn log_odds(&self) -> f32 {
        let list = |s: &Self| [s.bias, s.likelihood, s.prior, s.suits];
        weigh(list(self), list(&WEIGHTS.serves))
    }
}

impl Shows {
    pub fn of(detection: &Detection, name: &[half::f16]) -> Self {
        Self::at(detection, detection.logit(name))
    }

    pub fn at(detection: &Detection, logit: f32) -> Self {
        let (faint, margin) = (-(FAINT - logit).exp().ln_1p(), (logit - detection.best_logit).min(0.0));
        Self { logit, faint, margin, size: detection.rect.area().ln() }
    }

    pub fn log_odds(&self) -> f32 {
        let list = |s: &Self| [s.logit, s.faint, s.margin, s.size];
        weigh(list(self), list(&WEIGHTS.shows))
    }

    /// The log-odds that the box shows the name.
    pub fn alone(&self) -> f32 {
        WEIGHTS.alone.at(self.log_odds())
    }

    /// The same for a name that the query gives.
    pub fn asked(&self) -> f32 {
        WEIGHTS.asked.at(self.log_odds())
    }
}
