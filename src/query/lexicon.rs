//! Names, in the forms that the decoder and the detector each need.

use std::collections::HashSet;
use std::sync::Arc;

use half::f16;

use super::nouns::same_name;
use crate::Result;
use crate::compute::Lane;
use crate::nets::decoder::Vocabulary;
use crate::nets::detector::Detection;
use crate::nets::names::{self, NameEncoder};

pub struct Name {
    pub text: String,
    pub tokens: Vec<u32>,
    pub embedding: Vec<f16>,
    pub is_built_in: bool,
}

/// The built-in names, and the means to add a query's own.
pub struct Lexicon {
    pub names: Vec<Arc<Name>>,
    words: HashSet<&'static str>,
    encoder: NameEncoder,
}

fn name(vocabulary: &Vocabulary, text: &str, embedding: &[f16], is_built_in: bool) -> Result<Arc<Name>> {
    Ok(Arc::new(Name {
        text: text.into(),
        tokens: vocabulary.encode(&format!(" {text}"))?,
        embedding: embedding.into(),
        is_built_in,
    }))
}

impl Lexicon {
    /// `embeddings` are those of the built-in names.
    pub fn new(encoder: NameEncoder, embeddings: &[f16], vocabulary: &Vocabulary) -> Result<Self> {
        let all = names::built_in().zip(embeddings.chunks(encoder.width()));
        Ok(Self {
            names: all.map(|(text, embedding)| name(vocabulary, text, embedding, true)).collect::<Result<_>>()?,
            words: names::built_in().flat_map(|name| name.split([' ', '-'])).collect(),
            encoder,
        })
    }

    /// Whether a built-in name holds `word`, or its singular.
    pub fn has_word(&self, word: &str) -> bool {
        ["", "s", "es"].into_iter().filter_map(|ending| word.strip_suffix(ending)).any(|stem| self.words.contains(stem))
    }

    /// The built-in name that is `text`, or its plural or singular.
    fn listed(&self, text: &str) -> Option<&Arc<Name>> {
        let exact = self.names.iter().find(|name| name.text == text);
        exact.or_else(|| self.names.iter().find(|name| same_name(&name.text, text)))
    }

    /// Any words, as a name.
    pub fn name(&mut self, lane: &dyn Lane, vocabulary: &Vocabulary, text: &str) -> Result<Arc<Name>> {
        let text = text.trim().to_lowercase();
        match self.listed(&text) {
            // The detector is asked for its own form of the name, and the user hears theirs.
            Some(listed) => name(vocabulary, &text, &listed.embedding, true),
            None => name(vocabulary, &text, &self.embed(lane, names::caption(&text))?, false),
        }
    }

    pub fn embed(&mut self, lane: &dyn Lane, text: String) -> Result<Vec<f16>> {
        self.encoder.embed(lane, &[text])
    }

    /// What the detector would call a box.
    pub fn label(&self, seen: &Detection) -> Option<&Arc<Name>> {
        let logits = self.names.iter().map(|name| (seen.logit(&name.embedding), name));
        logits.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
    }
}
