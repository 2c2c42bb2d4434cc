//! Names, in the forms that the decoder and the detector each need.

use std::ops::Range;
use std::sync::Arc;

use half::f16;

use super::score::Shows;
use super::wording::{Role, Wording, same_name};
use crate::Result;
use crate::compute::Lane;
use crate::nets::decoder::Vocabulary;
use crate::nets::names::{self, NameEncoder};
use crate::scene::{Memory, Place};

/// Tokens in the longest phrase that is tried as a name.
const LONGEST_NAME: usize = 12;

pub struct Name {
    pub text: String,
    pub tokens: Vec<u32>,
    pub embedding: Vec<f16>,
}

impl Name {
    /// The box in memory that most likely shows it.
    pub fn best_box(&self, memory: &Memory) -> Option<(Place, Shows)> {
        let all = memory.places().map(|place| (place, Shows::of(memory.detection(place), &self.embedding)));
        all.map(|(place, shows)| (shows.log_odds(), place, shows))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, place, shows)| (place, shows))
    }
}

/// A name that a query holds.
#[derive(Clone)]
pub struct Mention {
    pub name: Arc<Name>,
    pub words: Range<usize>,
    pub role: Role,
    pub listed: bool,
}

/// The built-in names, and the means to add a query's own.
pub struct Lexicon {
    pub names: Vec<Arc<Name>>,
    encoder: NameEncoder,
}

fn name(vocabulary: &Vocabulary, text: &str, embedding: &[f16]) -> Result<Arc<Name>> {
    Ok(Arc::new(Name {
        text: text.into(),
        tokens: vocabulary.encode(&format!(" {text}"))?,
        embedding: embedding.into(),
    }))
}

impl Lexicon {
    /// `embeddings` are those of the built-in names.
    pub fn new(encoder: NameEncoder, embeddings: &[f16], vocabulary: &Vocabulary) -> Result<Self> {
        let all = names::built_in().zip(embeddings.chunks(encoder.width()));
        Ok(Self {
            names: all.map(|(text, embedding)| name(vocabulary, text, embedding)).collect::<Result<_>>()?,
            encoder,
        })
    }

    /// The built-in names in a query, and its other noun phrases.
    pub fn mentions(&mut self, lane: &dyn Lane, vocabulary: &Vocabulary, wording: &Wording) -> Result<Vec<Mention>> {
        let phrases = wording.phrases();
        let (mut mentions, mut unlisted) = (Vec::<Mention>::new(), Vec::new());
        for phrase in &phrases {
            let exact = self.names.iter().find(|name| name.text == phrase.text);
            match exact.or_else(|| self.names.iter().find(|name| same_name(&name.text, &phrase.text))) {
                Some(name) => mentions.push(Mention {
                    name: name.clone(),
                    words: phrase.words.clone(),
                    role: phrase.role,
                    listed: true,
                }),
                None if phrase.is_noun_phrase && vocabulary.encode(&phrase.text)?.len() <= LONGEST_NAME => {
                    unlisted.push(phrase)
                }
                None => {}
            }
        }
        // "Coffee" and "machine" are not asked for by "coffee machine".
        let listed: Vec<Range<usize>> = mentions.iter().map(|mention| mention.words.clone()).collect();
        let whole = |words: &Range<usize>| {
            !listed.iter().any(|other| other != words && other.start <= words.start && words.end <= other.end)
        };
        mentions.retain(|mention| whole(&mention.words));
        unlisted.retain(|phrase| whole(&phrase.words));

        let captions: Vec<String> = unlisted.iter().map(|phrase| names::caption(&phrase.text)).collect();
        for (phrase, embedding) in
            unlisted.iter().zip(self.encoder.embed(lane, &captions)?.chunks(self.encoder.width()))
        {
            let name = name(vocabulary, &phrase.text, embedding)?;
            mentions.push(Mention { name, words: phrase.words.clone(), role: phrase.role, listed: false });
        }
        Ok(mentions)
    }
}
