//! DeltaDirect's head, as the baseline: one linear layer on the token-mean delta of the Video-LLM's projector.
//!
//! It gives one displacement and cannot say whose it is, so that is reported as the object's, and its
//! opposite as the camera's.

use crate::compute::{Buffer, ComputeStream, Transfer};
use crate::message::Motion;
use crate::motion::{Readout, strongest};
use crate::nets::Model;
use crate::nets::encoder::{Encoder, Sampling, Tokens};
use crate::{Frame, Result};

/// What reads the deltas.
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
    /// What takes the place of the flow readout, if anything does.
    pub(crate) fn readout(self, stream: &dyn ComputeStream, model: &Model) -> Result<Option<Box<dyn Readout>>> {
        Ok(match self {
            Self::Flow => None,
            Self::Paper => Some(Box::new(PaperHead::load(stream, model)?)),
        })
    }
}

struct PaperHead {
    encoder: Encoder,
    before: Option<Tokens>,
    delta: Buffer<f32>,
    /// From the delta to a displacement in picture widths.
    weight: Vec<f32>,
    /// The share of held-out generated pairs whose direction it named, which is all the confidence it has.
    accuracy: f32,
}

impl PaperHead {
    fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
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
}

impl Readout for PaperHead {
    fn step(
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
