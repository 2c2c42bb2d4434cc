//! From a task or a question, and the memory, to an answer.

mod lexicon;
mod motion;
mod needs;
mod question;
mod score;
mod task;
mod wording;

use half::f16;
use lexicon::Lexicon;
use needs::Needs;
pub use wording::same_name;
use wording::{Kind, Wording};

use crate::Result;
use crate::compute::Lane;
use crate::message::{Answer, AnswerStatus, Query};
use crate::nets::Model;
use crate::nets::decoder::{Context, Decoder};
use crate::nets::encoder::Encoder;
use crate::nets::names::NameEncoder;
use crate::scene::Memory;

/// Tokens for a question's pictures, its words and the reply.
const CHAT_CAPACITY: usize = 768;

/// The decoder and the names.
pub struct Answerer {
    decoder: Decoder,
    needs: Needs,
    chat: Context,
    lexicon: Lexicon,
}

impl Answerer {
    /// `embeddings` are those that `names` gives for the built-in names.
    pub fn load(lane: &dyn Lane, video_llm: &Model, names: NameEncoder, embeddings: &[f16]) -> Result<Self> {
        let mut decoder = Decoder::load(lane, video_llm)?;
        Ok(Self {
            needs: Needs::new(lane, &mut decoder)?,
            chat: decoder.context(lane, CHAT_CAPACITY)?,
            lexicon: Lexicon::new(names, embeddings, &decoder.vocabulary)?,
            decoder,
        })
    }

    /// A question may need keyframes that `encoder` has not reached yet.
    #[tracing::instrument(name = "query", level = "debug", skip_all)]
    pub fn answer(
        &mut self,
        lane: &mut dyn Lane,
        memory: &mut Memory,
        encoder: &mut Encoder,
        query: &Query,
    ) -> Result<Answer> {
        if memory.keyframes().is_empty() {
            return Ok(Answer::new(query, AnswerStatus::NotFound, "I have not seen anything yet."));
        }
        if motion::is_about_motion(query.text()) {
            return match memory.reel.as_deref() {
                Some(reel) => self.watch_reel(lane, reel, query),
                None => self.measure(lane, (memory, encoder), query),
            };
        }
        let wording = Wording::new(query.text());
        let mentions = self.lexicon.mentions(lane, &self.decoder.vocabulary, &wording)?;
        match wording.kind() {
            Kind::Task => self.ground(lane, memory, query, &mentions),
            Kind::YesOrNo | Kind::Open => self.reply(lane, (memory, encoder), query, &wording, &mentions),
        }
    }
}
