//! A test helper that writes readings by hand.

use serde_json::{Value, json};

use super::{Form, Reading, Span, SpanKind, SpanValues};

/// Builds a reading from the markup that the reader is trained on, so that later stages can be tested without a model.
pub fn marked(form: Form, markup: &str) -> Reading {
    use SpanKind::*;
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
    let mut reading = Reading {
        text: String::new(),
        form,
        tense: None,
        spans: Vec::new(),
        needs: Vec::new(),
        times: Vec::new(),
        probability: 1.0,
    };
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
                    groups
                        .into_iter()
                        .find(|group| serde_json::from_value::<SpanValues>(json!({*group: value})).is_ok())
                };
                let values = piece[3].split_whitespace().map(|value| (group(value).unwrap(), value));
                let values = serde_json::from_value(Value::from_iter(values)).unwrap();
                reading.spans.push(Span { bytes: start..reading.text.len(), kind, values });
            }
        }
    }
    reading
}
