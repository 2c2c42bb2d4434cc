//! DeltaDirect's head, as the baseline: one linear layer on the token-mean delta of the Video-LLM's projector.
//!
//! It gives one displacement and cannot say whose it is, so that is reported as the object's, and its
//! opposite as the camera's.

use super::naming::strongest;
use crate::compute::{Buffer, ComputeStream, Transfer};
use crate::message::Motion;
use crate::nets::Model;
use crate::nets::encoder::{Encoder, Sampling, Tokens};
use crate::{Frame, Result};

pub struct Baseline {
    encoder: Encoder,
    before: Option<Tokens>,
    delta: Buffer<f32>,
    /// From the delta to a displacement in picture widths.
    weight: Vec<f32>,
    /// The share of held-out generated pairs whose direction it named, which is all the confidence it has.
    accuracy: f32,
}

impl Baseline {
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let encoder = Encoder::for_clips(stream, model, Sampling::PAPER.size)?;
        let weights = model.paper_head()?;
        let width = encoder.shape[1];
        Ok(Self {
            weight: weights.get("weight", &[2, width])?.values(),
            accuracy: weights.get("accuracy", &[1])?.values()[0],
            delta: stream.alloc_shared(width)?,
            before: None,
            encoder,
        })
    }

    /// `span` is the time since the frame before, if this one follows it.
    pub fn step(
        &mut self,
        stream: &mut dyn ComputeStream,
        frame: &Frame,
        span: Option<f64>,
        motion: &mut Motion,
    ) -> Result<()> {
        let before = self.before.take();
        let now = self.encoder.encode(stream, frame)?;
        if let Some((before, span)) = before.zip(span) {
            stream.mean_delta(now.shape, &before.buffer, &now.buffer, &mut self.delta)?;
            let delta: Vec<f32> = stream.download(&self.delta, now.shape[1])?;
            let [x, y] = [0, 1].map(|axis| {
                self.weight[axis * delta.len()..].iter().zip(&delta).map(|(a, b)| a * b).sum::<f32>() / span as f32
            });
            let name = |x, y| strongest([x, y, 0.0, 0.0], f32::MIN_POSITIVE).0;
            let camera = &mut motion.camera;
            let object = &mut motion.object;
            camera.direction = name(-x, -y);
            camera.velocity = [-x, -y];
            camera.confidence = self.accuracy;
            object.direction = name(x, y);
            object.velocity = [x, y];
            object.confidence = self.accuracy;
        }
        self.before = Some(now);
        Ok(())
    }
}
