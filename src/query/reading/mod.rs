//! Natural-language understanding, and the only place where English is interpreted. The reader network classifies a
//! query's intent and tags its words, and those labels are decoded into [`Reading`]s.

mod cues;
mod decode;
mod labels;
#[cfg(test)]
mod markup;
pub mod numbers;
mod options;
mod parser;

use std::ops::Range;

pub use cues::Handled;
pub use labels::*;
#[cfg(test)]
pub use markup::marked;
pub use options::options;
pub use parser::Parser;
use serde_json::{Value, json};

/// A run of words that the reader gave one label.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub bytes: Range<usize>,
    pub kind: SpanKind,
    pub values: SpanValues,
}

/// One interpretation of a query.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub text: String,
    pub form: Form,
    pub tense: Option<Tense>,
    /// In the order of the text.
    pub spans: Vec<Span>,
    /// The byte ranges of the steps that need a thing which the query does not name.
    pub needs: Vec<Range<usize>>,
    /// The byte ranges of the clauses that restrict the time.
    pub times: Vec<Range<usize>>,
    /// The form's probability, times that of the least certain span.
    pub probability: f32,
}

impl Reading {
    /// A part of the text, in lower case and with single spaces.
    pub fn words(&self, bytes: &Range<usize>) -> String {
        self.text[bytes.clone()].split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
    }

    /// Leaves out relations, attributes and times, for `--without parser`.
    pub fn simplify(&mut self) {
        use SpanKind::*;
        self.spans.retain(|span| {
            !matches!(span.kind, Landmark | Excluded | Attribute | Quantity | Recent | Sighting | Action | Movement)
        });
        self.times.clear();
    }

    /// The labels as JSON, for debugging and for the training programs.
    pub fn to_json(&self) -> Value {
        let span = |span: &Span| {
            let values = json!(span.values);
            let values: Vec<_> = values.as_object().into_iter().flatten().filter_map(|(_, one)| one.as_str()).collect();
            let bytes = [span.bytes.start, span.bytes.end];
            json!({"text": self.text[span.bytes.clone()], "bytes": bytes, "kind": span.kind, "values": values})
        };
        json!({
            "text": self.text, "form": self.form, "tense": self.tense,
            "spans": Vec::from_iter(self.spans.iter().map(span)),
            "needs": Vec::from_iter(self.needs.iter().map(|need| &self.text[need.clone()])),
        })
    }
}
