//! DeltaDirect's head, as the baseline: one linear layer on the token-mean delta of the Video-LLM's projector.
//!
//! It predicts one displacement, and cannot tell camera motion from object motion. So the displacement is reported as the
//! object's, and its negation as the camera's.

use crate::compute::{Buffer, ComputeStream, Transfer};
use crate::message::Motion;
use crate::motion::{Readout, dominant_direction};
use crate::nets::Model;
use crate::nets::encoder::{ClipSampling, Encoder, Tokens};
use crate::{Frame, Result};

/// The head that estimates motion from deltas, which are the differences between consecutive frames' tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Head {
    /// Per-token deltas of the motion projector, as a flow field.
    #[default]
    Flow,
    /// DeltaDirect's: the token-mean delta of the Video-LLM's projector, and one linear layer. A baseline.
    Paper,
}

impl Head {
    /// Loads the readout that replaces the built-in flow readout. It is `None` for [`Self::Flow`].
    pub(crate) fn readout(self, stream: &dyn ComputeStream, model: &Model) -> Result<Option<Box<dyn Readout>>> {
        Ok(match self {
            Self::Flow => None,
            Self::Paper => Some(Box::new(PaperHead::load(stream, model)?)),
        })
    }
}

struct PaperHead {
    encoder: Encoder,
    previous_tokens: Option<Tokens>,
    delta: Buffer<f32>,
    /// The linear layer, of shape `[2, width]`, from the delta to a displacement in picture widths.
    weight: Vec<f32>,
    /// Its accuracy on held-out generated pairs. The head predicts no confidence, so this is reported instead.
    accuracy: f32,
}

impl PaperHead {
    fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let encoder = Encoder::for_clips(stream, model, ClipSampling::PAPER.size)?;
        let weights = model.paper_head()?;
        let width = encoder.shape[1];
        Ok(Self {
            weight: weights.get("weight", &[2, width])?.values(),
            accuracy: weights.get("accuracy", &[1])?.values()[0],
            delta: stream.alloc_shared(width)?,
            previous_tokens: None,
            encoder,
        })
    }
}

impl Readout for PaperHead {
    fn step(
        &mut self,
        stream: &mut dyn ComputeStream,
        frame: &Frame,
        span: Option<f64>,
        motion: &mut Motion,
    ) -> Result<()> {
        let previous = self.previous_tokens.take();
        let current = self.encoder.encode(stream, frame)?;
        if let Some((previous, span)) = previous.zip(span) {
            stream.mean_delta(current.shape, &previous.buffer, &current.buffer, &mut self.delta)?;
            let delta: Vec<f32> = stream.download(&self.delta, current.shape[1])?;
            let [x, y] = [0, 1].map(|axis| {
                let weights = &self.weight[axis * delta.len()..];
                let displacement: f32 = weights.iter().zip(&delta).map(|(a, b)| a * b).sum();
                displacement / span as f32
            });
            let direction = |x, y| dominant_direction([x, y, 0.0, 0.0], f32::MIN_POSITIVE).0;
            let camera = &mut motion.camera;
            camera.direction = direction(-x, -y);
            camera.velocity = [-x, -y];
            camera.confidence = self.accuracy;
            let object = &mut motion.object;
            object.direction = direction(x, y);
            object.velocity = [x, y];
            object.confidence = self.accuracy;
        }
        self.previous_tokens = Some(current);
        Ok(())
    }
}
