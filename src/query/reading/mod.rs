//! The one place where English is read. The reader network labels a query, and its labels become [`Reading`]s.

mod cues;
mod decode;
mod labels;
pub mod numbers;
mod options;

use std::ops::Range;

pub use cues::Handled;
pub use labels::*;
pub use options::options;
use serde_json::{Value, json};

use crate::Result;
use crate::compute::ComputeStream;
use crate::nets::Model;
use crate::nets::reader::Reader;

/// Words that the reader labels together.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub bytes: Range<usize>,
    pub kind: Kind,
    pub values: Values,
}

/// One way to take a query.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub text: String,
    pub form: Form,
    pub tense: Option<Tense>,
    /// In the order of the text.
    pub spans: Vec<Span>,
    /// The steps that need a thing which is not named.
    pub needs: Vec<Range<usize>>,
    /// The clauses that limit the time.
    pub times: Vec<Range<usize>>,
    /// The form's probability, times that of the span that is least sure.
    pub probability: f32,
}

impl Reading {
    /// Some of the text, in lower case and with single spaces.
    pub fn words(&self, bytes: &Range<usize>) -> String {
        self.text[bytes.clone()].split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
    }

    /// Leaves out relations, attributes and times, for `--without parser`.
    pub fn simplify(&mut self) {
        use Kind::*;
        self.spans.retain(|span| {
            !matches!(span.kind, Landmark | Excluded | Attribute | Quantity | Recent | Sighting | Action | Movement)
        });
        self.times.clear();
    }

    /// The labels, for people and for the training programs.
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

pub struct Parser(Reader);

impl Parser {
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let reader = Reader::load(stream, model)?;
        decode::check(&reader.labels).map_err(|why| model.fault(why))?;
        Ok(Self(reader))
    }

    /// The readings whose form is `allowed`, the likeliest first. There is at least one.
    #[tracing::instrument(name = "parse", level = "debug", skip_all)]
    pub fn read(&mut self, stream: &dyn ComputeStream, text: &str, allowed: fn(Form) -> bool) -> Result<Vec<Reading>> {
        let logits = self.0.read(stream, text)?;
        let mut readings = decode::readings(&self.0.labels, &logits, text, allowed);
        readings.iter_mut().for_each(Reading::join_reasons);
        Ok(readings)
    }
}

/// A reading from the markup that the reader is trained on, so that what follows it is tested with no model.
#[cfg(test)]
pub fn marked(form: Form, markup: &str) -> Reading {
    use Kind::*;
    let kinds = [
        Target,
        Tool,
        Destination,
        Landmark,
        Excluded,
        Purpose,
        Attribute,
        Quantity,
        Recent,
        Sighting,
        Action,
        Movement,
        Camera,
        Way,
        Comparison,
        Ordinal,
        Negation,
        Unmeasured,
        Choice,
    ];
    let (spans, needs, times) = Default::default();
    let mut reading = Reading { text: String::new(), form, tense: None, spans, needs, times, probability: 1.0 };
    let mut opened = 0;
    for piece in regex::Regex::new(r"\[(.*?)=(.)(.*?)\]|.").unwrap().captures_iter(markup) {
        let start = reading.text.len();
        match (&piece[0], piece.get(1)) {
            ("{" | "<", _) => opened = start,
            ("}", _) => reading.needs.push(opened..start),
            (">", _) => reading.times.push(opened..start),
            (plain, None) => reading.text += plain,
            (_, Some(words)) => {
                reading.text += words.as_str();
                let kind = kinds["TUDLXPAQRSEMCVKNGBY".find(&piece[2]).unwrap()];
                let groups = ["relation", "reference", "order", "way", "comparison", "ordinal", "choice", "mark"];
                let group = |value: &str| {
                    groups.into_iter().find(|group| serde_json::from_value::<Values>(json!({*group: value})).is_ok())
                };
                let values = piece[3].split_whitespace().map(|value| (group(value).unwrap(), value));
                let values = serde_json::from_value(Value::from_iter(values)).unwrap();
                reading.spans.push(Span { bytes: start..reading.text.len(), kind, values });
            }
        }
    }
    reading
}
