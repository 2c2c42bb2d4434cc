//! The networks and the memory that a query is answered from.

use half::f16;

use super::lexicon::Lexicon;
use super::needs::NeedScorer;
use super::reasoner::Reasoner;
use super::score::Grounding;
use super::video_llm::VideoLlm;
use crate::Result;
use crate::compute::ComputeStream;
use crate::nets::Model;
use crate::nets::box_index::BoxIndex;
use crate::nets::detector::Detector;
use crate::nets::encoder::Encoder;
use crate::nets::names::NameEncoder;
use crate::nets::purpose::PurposeHead;
use crate::nets::verifier::Verifier;
use crate::scene::Memory;

/// One camera's memory, with the compute stream and the vision networks that a query may run on its keyframes.
pub struct Scene<'a> {
    pub stream: &'a mut dyn ComputeStream,
    pub memory: &'a mut Memory,
    pub encoder: &'a mut Encoder,
    pub detector: &'a mut Detector,
}

/// The validated files of the models that queries need.
pub struct Checkpoints {
    pub video_llm: Model,
    pub detector: Model,
    pub verifier: Model,
    pub reader: Model,
}

/// The built-in object names and the user's, with the detector's text encoder and its embedding of each name.
pub struct NameList {
    pub names: Vec<String>,
    pub encoder: NameEncoder,
    pub embeddings: Vec<f16>,
}

/// The networks and score weights that executing a plan uses.
pub struct Models {
    pub video_llm: VideoLlm,
    pub(super) need_scorer: NeedScorer,
    pub lexicon: Lexicon,
    /// Scores stored boxes on the GPU. It is `None` on the CPU back end.
    pub(super) box_index: Option<BoxIndex>,
    pub verifier: Verifier,
    pub grounding: Grounding,
    pub reasoner: Option<Reasoner>,
}

impl Models {
    pub(super) fn load(
        stream: &mut dyn ComputeStream,
        files: &Checkpoints,
        listed: NameList,
        grounding: Grounding,
    ) -> Result<Self> {
        let head = PurposeHead::load(&files.video_llm, &files.detector)?;
        let mut video_llm = VideoLlm::load(stream, &files.video_llm)?;
        let mut verifier = Verifier::load(stream, &files.verifier)?;
        let captions = verifier.embed_names(stream, &listed.names)?;
        let vocabulary = &video_llm.decoder.vocabulary;
        let box_index = BoxIndex::new(stream, listed.encoder.width())?;
        let lexicon = Lexicon::new(listed.encoder, &listed.names, &listed.embeddings, captions, vocabulary)?;
        let need_scorer = NeedScorer::new(stream, &mut video_llm.decoder, head, &lexicon.names)?;
        Ok(Self { video_llm, need_scorer, lexicon, box_index, verifier, grounding, reasoner: None })
    }
}
