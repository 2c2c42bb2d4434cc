//! The purpose head: a linear map from the decoder's state after a task into the detector's space of names.

use half::f16;

use super::{Model, detector, smolvlm};
use crate::Result;
use crate::compute::cpu::dot;

/// With no head, a name's logit is this mix of its first token's log-probability now and by habit.
const PLAIN_MIX: [f32; 2] = [0.9, -0.2];

#[derive(Default)]
pub struct PurposeHead {
    weight: Vec<f32>,
    bias: Vec<f32>,
    mix: [f32; 2],
}

/// What one task calls for.
#[derive(Default)]
pub struct Purpose {
    direction: Vec<f16>,
    mix: [f32; 2],
}

impl PurposeHead {
    /// It maps nothing if the Video-LLM has no head, or one for another detector.
    pub fn load(video_llm: &Model, detector: &Model) -> Result<Self> {
        let Some(head) =
            video_llm.purpose_head()?.filter(|head| head.about("detector") == detector.manifest.repository)
        else {
            tracing::warn!("these models have no purpose head, so tasks that name no object are answered less well");
            return Ok(Self { mix: PLAIN_MIX, ..Self::default() });
        };
        let names = detector.config::<detector::Config>()?.text_config.width;
        let state = video_llm.config::<smolvlm::Config>()?.text_config.tower.width;
        let mix = head.get("mix", &[2])?.values();
        let weight = head.get("map.weight", &[names, state])?;
        let bias = head.get("map.bias", &[names])?;
        Ok(Self { weight: weight.values(), bias: bias.values(), mix: [mix[0], mix[1]] })
    }

    pub fn read(&self, state: &[f32]) -> Purpose {
        let one =
            |(row, bias): (&[f32], &f32)| f16::from_f32(bias + row.iter().zip(state).map(|(a, b)| a * b).sum::<f32>());
        Purpose { direction: self.weight.chunks(state.len()).zip(&self.bias).map(one).collect(), mix: self.mix }
    }
}

impl Purpose {
    /// `opening` is the log-probability of the name's first token, after the task and by habit.
    pub fn logit(&self, name: &[f16], opening: [f32; 2]) -> f32 {
        dot(&self.direction, &name[..self.direction.len()]) + self.mix[0] * opening[0] + self.mix[1] * opening[1]
    }
}
