//! The small network that tells a mover from parallax, noise and the robot's own body.
//! models/training/train_movers.py trains it.

use super::features::{FEATURE_COUNT, MoverFeatures};
use crate::Result;
use crate::nets::{ANY, Weights};

const WEIGHTS: &[u8] = include_bytes!("../../models/heads/movers.safetensors");

/// A multilayer perceptron with one hidden layer of ReLUs and a sigmoid output.
pub struct MoverClassifier {
    /// One row of [`FEATURE_COUNT`] weights for each hidden unit.
    hidden_weights: Vec<f32>,
    hidden_biases: Vec<f32>,
    output_weights: Vec<f32>,
    output_bias: f32,
}

impl MoverClassifier {
    pub fn load() -> Result<Self> {
        let weights = Weights::new(WEIGHTS, "movers.safetensors", "")?;
        let hidden = weights.get("hidden.weight", &[ANY, FEATURE_COUNT])?;
        let units = hidden.dims[0];
        Ok(Self {
            hidden_weights: hidden.values(),
            hidden_biases: weights.get("hidden.bias", &[units])?.values(),
            output_weights: weights.get("out.weight", &[1, units])?.values(),
            output_bias: weights.get("out.bias", &[1])?.values()[0],
        })
    }

    /// The probability that a candidate moves independently of the camera.
    pub fn probability(&self, features: &MoverFeatures) -> f32 {
        let inputs = features.to_array();
        let activations = self.hidden_weights.chunks(FEATURE_COUNT).zip(&self.hidden_biases).map(|(row, bias)| {
            let sum: f32 = row.iter().zip(inputs).map(|(weight, input)| weight * input).sum();
            (bias + sum).max(0.0)
        });
        let sum: f32 = activations.zip(&self.output_weights).map(|(activation, weight)| weight * activation).sum();
        let logit = self.output_bias + sum;
        1.0 / (1.0 + (-logit).exp())
    }
}
