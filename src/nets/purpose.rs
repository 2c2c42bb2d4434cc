//! The purpose head, which scores how well each object name serves a task such as "something to cut with".
//!
//! It is a linear map from the decoder's hidden state after the task into the detector's text embedding space.

use half::f16;

use super::{Model, owlvit, smolvlm};
use crate::Result;
use crate::compute::cpu::dot;

/// How the log-probability of a name's first token is mixed into the name's logit.
#[derive(Clone, Copy, Default)]
struct Mix {
    /// The weight of the log-probability after the task.
    task: f32,
    /// The weight of its prior, which is measured after tasks that say nothing.
    prior: f32,
}

/// With no head, this mix is the whole logit.
const FALLBACK_MIX: Mix = Mix { task: 0.9, prior: -0.2 };

#[derive(Default)]
pub struct PurposeHead {
    weight: Vec<f32>,
    bias: Vec<f32>,
    mix: Mix,
}

/// The head's output for one task: a direction in the detector's text embedding space.
#[derive(Default)]
pub struct Purpose {
    direction: Vec<f16>,
    mix: Mix,
}

impl PurposeHead {
    /// Loads the head. If the Video-LLM has none, or one trained for another detector, only the decoder's own
    /// log-probabilities are used.
    pub fn load(video_llm: &Model, detector: &Model) -> Result<Self> {
        let Some(head) =
            video_llm.purpose_head()?.filter(|head| head.metadata("detector") == detector.manifest.repository)
        else {
            tracing::warn!("these models have no purpose head, so tasks that name no object are answered less well");
            return Ok(Self { mix: FALLBACK_MIX, ..Self::default() });
        };
        let name_width = detector.config::<owlvit::Config>()?.text_config.width;
        let hidden_width = video_llm.config::<smolvlm::Config>()?.text_config.transformer.width;
        let mix = head.get("mix", &[2])?.values();
        let weight = head.get("map.weight", &[name_width, hidden_width])?;
        let bias = head.get("map.bias", &[name_width])?;
        Ok(Self { weight: weight.values(), bias: bias.values(), mix: Mix { task: mix[0], prior: mix[1] } })
    }

    /// Applies the head to the decoder's last hidden state.
    pub fn read(&self, hidden_state: &[f32]) -> Purpose {
        let output = |(row, bias): (&[f32], &f32)| {
            f16::from_f32(bias + row.iter().zip(hidden_state).map(|(weight, x)| weight * x).sum::<f32>())
        };
        let direction = self.weight.chunks(hidden_state.len()).zip(&self.bias).map(output).collect();
        Purpose { direction, mix: self.mix }
    }
}

impl Purpose {
    /// The logit that the name with this embedding serves the task. The second argument holds the log-probability of
    /// the name's first token after the task, and its prior.
    pub fn logit(&self, name: &[f16], [after_task, prior]: [f32; 2]) -> f32 {
        dot(&self.direction, &name[..self.direction.len()]) + self.mix.task * after_task + self.mix.prior * prior
    }
}
