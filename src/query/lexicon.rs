//! Object names, with the tokens and text embeddings that the decoder, the detector and the verifier need for each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use half::f16;

use super::nouns::{is_kind_of, same_name};
use crate::Result;
use crate::compute::ComputeStream;
use crate::nets::decoder::ChatTokenizer;
use crate::nets::detector::Detection;
use crate::nets::names::{self, NameEncoder};
use crate::nets::verifier::Verifier;

const SYNONYMS: &str = include_str!("../../models/synonyms.txt");
const CATEGORIES: &str = include_str!("../../models/kinds.txt");
/// The size of the cache of the verifier's text embeddings for unlisted names.
const MAX_CAPTIONS: usize = 512;

/// A category of object names. models/kinds.txt explains each, and lists its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    Support,
    Container,
    Usual,
    Fixture,
    Holder,
    Backdrop,
    Part,
}

/// An object name, ready to be scored.
pub struct Name {
    pub text: String,
    /// The decoder's tokens for the text, after a space.
    pub tokens: Vec<u32>,
    /// The detector's text embedding.
    pub embedding: Vec<f16>,
    /// Its listed form, or its own text if it has none, followed by its synonyms.
    pub known_as: Vec<String>,
    pub is_listed: bool,
}

/// The listed names, which are the built-in ones and the user's, and the text encoder for any others that a query uses.
pub struct Lexicon {
    pub names: Vec<Arc<Name>>,
    /// The verifier's text embedding of each listed name, concatenated.
    pub captions: Vec<f16>,
    other_captions: HashMap<String, Box<[f16]>>,
    categories: HashMap<Category, Vec<&'static str>>,
    words: HashSet<String>,
    encoder: NameEncoder,
}

/// Splits each line of a table into the names before its colon and those after it. A line with no colon gives all its
/// names on both sides.
fn entries(table: &'static str) -> impl Iterator<Item = [impl Iterator<Item = &'static str>; 2]> {
    let lines = table.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| {
        let (left, right) = line.split_once(':').unwrap_or((line, line));
        [left, right].map(|side| side.split(',').map(str::trim))
    })
}

fn known_as(text: &str) -> Vec<String> {
    let mut all = vec![text.to_owned()];
    for [mut left, right] in entries(SYNONYMS) {
        if left.any(|name| same_name(name, text)) {
            all.extend(right.filter(|name| *name != text).map(String::from));
        }
    }
    all
}

fn l2_normalised(values: &[f32]) -> Vec<f16> {
    let length = values.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    values.iter().map(|value| f16::from_f32(value / length)).collect()
}

impl Lexicon {
    /// `embeddings` and `captions` are the detector's and the verifier's text embeddings of the `listed` names.
    pub fn new(
        encoder: NameEncoder,
        listed: &[String],
        embeddings: &[f16],
        captions: Vec<f16>,
        vocabulary: &ChatTokenizer,
    ) -> Result<Self> {
        use Category::*;
        let name = |(text, embedding): (&String, &[f16])| {
            let tokens = vocabulary.encode(&format!(" {text}"))?;
            Ok(Arc::new(Name {
                text: text.clone(),
                tokens,
                embedding: embedding.into(),
                known_as: known_as(text),
                is_listed: true,
            }))
        };
        let members = |category: Category| {
            let label = format!("{category:?}").to_lowercase();
            let lines =
                entries(CATEGORIES).filter_map(|[mut left, right]| left.any(|own| own == label).then_some(right));
            (category, lines.flatten().collect())
        };
        Ok(Self {
            names: listed.iter().zip(embeddings.chunks(encoder.width())).map(name).collect::<Result<_>>()?,
            captions,
            other_captions: HashMap::new(),
            categories: [Support, Container, Usual, Fixture, Holder, Backdrop, Part].map(members).into(),
            words: listed.iter().flat_map(|name| name.split([' ', '-'])).map(String::from).collect(),
            encoder,
        })
    }

    /// Whether any listed name contains `word`, or its singular.
    pub fn has_word(&self, word: &str) -> bool {
        ["", "s", "es"].into_iter().filter_map(|ending| word.strip_suffix(ending)).any(|stem| self.words.contains(stem))
    }

    /// The listed name that is `text`, or its plural or singular.
    pub fn listed(&self, text: &str) -> Option<&Arc<Name>> {
        let exact = self.names.iter().find(|name| name.text == text);
        exact.or_else(|| self.names.iter().find(|name| same_name(&name.text, text)))
    }

    pub fn is(&self, name: &Name, category: Category) -> bool {
        let matches = if category == Category::Fixture { is_kind_of } else { same_name };
        self.categories[&category].iter().any(|member| name.known_as.iter().any(|text| matches(text, member)))
    }

    pub fn in_category(&self, category: Category) -> Vec<Arc<Name>> {
        self.names.iter().filter(|name| self.categories[&category].contains(&&*name.text)).cloned().collect()
    }

    /// Splits a name such as "fridge handle", which is not itself listed, into its whole and its part.
    pub fn whole_and_part<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let (whole, part) = text.rsplit_once(' ')?;
        let whole = whole.trim_end_matches("'s").trim_end_matches("’s");
        let is_known = |text: &str| self.listed(text).is_some() || known_as(text).len() > 1;
        let is_part = self.categories[&Category::Part].iter().any(|known| same_name(known, part));
        (is_part && is_known(whole) && !is_known(text)).then_some((whole, part))
    }

    /// Turns any text into a name. The embedding is the normalised sum of those of its listed form and its synonyms,
    /// while replies keep the user's own words.
    pub fn name(&mut self, stream: &dyn ComputeStream, vocabulary: &ChatTokenizer, text: &str) -> Result<Arc<Name>> {
        let text = text.trim().to_lowercase();
        let is_listed = self.listed(&text).is_some();
        let mut known_as = self.listed(&text).map_or_else(|| known_as(&text), |listed| listed.known_as.clone());
        known_as.extend(self.whole_and_part(&text).map(|(_, part)| part.to_owned()));
        let mut sum = vec![0.0; self.encoder.width()];
        for one in &known_as {
            let listed = self.names.iter().find(|name| name.text == *one).map(|name| name.embedding.clone());
            let embedding = listed.map_or_else(|| self.embed(stream, names::caption(one)), Ok)?;
            sum.iter_mut().zip(embedding).for_each(|(sum, value)| *sum += f32::from(value));
        }
        let tokens = vocabulary.encode(&format!(" {text}"))?;
        Ok(Arc::new(Name { text, tokens, embedding: l2_normalised(&sum), known_as, is_listed }))
    }

    /// The detector's embedding of `text`, exactly as it is given.
    pub fn embed(&mut self, stream: &dyn ComputeStream, text: String) -> Result<Vec<f16>> {
        self.encoder.embed(stream, &[text])
    }

    /// The verifier's text embedding of a name.
    pub fn caption(&mut self, stream: &dyn ComputeStream, verifier: &mut Verifier, text: &str) -> Result<Box<[f16]>> {
        let width = self.captions.len() / self.names.len();
        if let Some(index) = self.names.iter().position(|name| name.text == text) {
            return Ok(self.captions[index * width..][..width].into());
        }
        if !self.other_captions.contains_key(text) {
            if self.other_captions.len() == MAX_CAPTIONS {
                self.other_captions.clear();
            }
            self.other_captions.insert(text.into(), verifier.embed_name(stream, text)?);
        }
        Ok(self.other_captions[text].clone())
    }

    /// The listed name with the highest detector logit for a box.
    pub fn label(&self, detection: &Detection) -> Option<&Arc<Name>> {
        let logits = self.names.iter().map(|name| (detection.logit(&name.embedding), name));
        logits.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kinds_are_of_listed_names_and_synonyms_go_the_way_that_they_are_written() {
        for [mut category, members] in entries(CATEGORIES) {
            let is_part = category.any(|category| category == "part");
            let unlisted = Vec::from_iter(members.filter(|member| names::built_in().all(|name| name != *member)));
            assert!(is_part || unlisted.is_empty(), "{unlisted:?}");
        }
        assert_eq!(known_as("couch"), ["couch", "sofa"]);
        assert_eq!([known_as("puppies"), known_as("dog")], [vec!["puppies", "dog"], vec!["dog"]]);
    }
}
