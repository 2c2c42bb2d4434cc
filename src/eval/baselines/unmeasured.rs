//! The baseline for motion questions: the Video-LLM answers from a few frames of the file, and nothing is measured.

use serde_json::{Map, Value, json};

use crate::compute::ComputeStream;
use crate::nets::Model;
use crate::nets::encoder::{ClipSampling, Encoder, Tokens};
use crate::query::{Finding, MotionAnswerer, MotionQuestion, VideoLlm};
use crate::scene::sample_evenly;
use crate::{Frame, Result};

/// The maximum number of frames that are held while a file is read.
const MAX_FRAMES: usize = 32;

/// Keeps every nth frame of a file of unknown length. When it fills up, it doubles n.
#[derive(Default)]
struct FrameSampler {
    frames: Vec<Frame>,
    stride_log2: u32,
}

impl FrameSampler {
    fn offer(&mut self, frame: &Frame) {
        if frame.index.is_multiple_of(1 << self.stride_log2) {
            self.frames.push(frame.retained());
        }
        if self.frames.len() == MAX_FRAMES {
            self.stride_log2 += 1;
            self.frames.retain(|frame| frame.index.is_multiple_of(1 << self.stride_log2));
        }
    }
}

/// Shows the Video-LLM a clip of the last file, and returns its answer however unsure it is.
pub struct UnmeasuredMotion {
    encoder: Encoder,
    clip_length: usize,
    sampler: FrameSampler,
    clip: Option<Vec<Tokens>>,
}

impl UnmeasuredMotion {
    pub fn load(stream: &dyn ComputeStream, video_llm: &Model) -> Result<Self> {
        let ClipSampling { frames, size } = ClipSampling::of(video_llm)?;
        let encoder = Encoder::for_clips(stream, video_llm, size)?;
        Ok(Self { encoder, clip_length: frames, sampler: FrameSampler::default(), clip: None })
    }

    pub fn begin_file(&mut self) {
        self.sampler = FrameSampler::default();
        self.clip = None;
    }

    pub fn offer(&mut self, frame: &Frame) {
        self.sampler.offer(frame);
    }

    /// Encodes frames that are evenly spread over those offered.
    pub fn finish_file(&mut self, stream: &mut dyn ComputeStream) -> Result<()> {
        let frames = std::mem::take(&mut self.sampler).frames;
        let chosen = sample_evenly(0..frames.len(), self.clip_length).into_iter();
        self.clip = Some(chosen.map(|index| self.encoder.encode(stream, &frames[index])).collect::<Result<_>>()?);
        Ok(())
    }

    /// Returns `None` until a file has been read.
    pub fn answerer(&self) -> Option<&dyn MotionAnswerer> {
        self.clip.is_some().then_some(self)
    }
}

impl MotionAnswerer for UnmeasuredMotion {
    fn answer(
        &self,
        question: &MotionQuestion,
        video_llm: &mut VideoLlm,
        stream: &mut dyn ComputeStream,
        notes: &mut Map<String, Value>,
    ) -> Result<Finding> {
        let pictures: Vec<&Tokens> = self.clip.iter().flatten().collect();
        notes.insert("kind".into(), json!("unmeasured"));
        notes.insert("frames".into(), json!(pictures.len()));
        if question.yes_or_no && question.options.is_empty() {
            let [yes, no] = video_llm.yes_or_no(stream, &pictures, &question.text)?;
            Ok(Finding::YesOrNo(Some(yes > no)))
        } else {
            Ok(Finding::Words(video_llm.generate(stream, &pictures, &question.text)?.0))
        }
    }
}
