//! Decodes the reader's logits into the likeliest reading, and the alternatives that differ from it in one label.

use std::ops::Range;

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, value};

use super::{Boundary, Clause, Form, Reading, Span, SpanKind, SpanValues};
use crate::nets::reader::{Labels, Logits, Word};

const CLASSIFIERS: &str =
    "form tense kind span clause step relation reference order way comparison ordinal choice mark";

/// Checks that the reader's head has every classifier that decoding needs.
pub fn check(labels: &Labels) -> Result<(), String> {
    let is_absent = |wanted: &&str| labels.iter().all(|(name, _)| name != wanted);
    CLASSIFIERS.split(' ').find(is_absent).map_or(Ok(()), |name| Err(format!("its reader_head has no {name} labels")))
}

/// The logits of some words, or of the whole query. Each row has a column for every label of every classifier.
struct Scores<'a> {
    labels: &'a Labels,
    rows: Vec<&'a [f32]>,
}

impl<'a> Scores<'a> {
    fn of(labels: &'a Labels, words: &'a [Word]) -> Self {
        Self { labels, rows: words.iter().map(|word| &word.logits[..]).collect() }
    }

    /// A softmax over one classifier's labels, from the mean logits of the rows, the likeliest first. The label `none`
    /// is `None`.
    fn ranked<T: DeserializeOwned>(&self, classifier: &str) -> Vec<(Option<T>, f32)> {
        let columns = self.labels.iter().flat_map(|(name, labels)| labels.iter().map(move |label| (name, label)));
        let mean = |column: usize| self.rows.iter().map(|row| row[column]).sum::<f32>() / self.rows.len() as f32;
        let mut ranked: Vec<(Option<T>, f32)> = (columns.enumerate())
            .filter(|(_, (name, _))| *name == classifier)
            .map(|(column, (_, label))| {
                (T::deserialize(StrDeserializer::<value::Error>::new(label)).ok(), mean(column))
            })
            .collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let max_logit = ranked.first().map_or(0.0, |best| best.1);
        let total: f32 = ranked.iter().map(|(_, logit)| (logit - max_logit).exp()).sum();
        ranked.iter_mut().for_each(|(_, logit)| *logit = (*logit - max_logit).exp() / total);
        ranked
    }

    fn best<T: DeserializeOwned>(&self, classifier: &str) -> Option<T> {
        self.ranked(classifier).into_iter().next()?.0
    }

    /// The likeliest label other than `none`.
    fn required<T: DeserializeOwned>(&self, classifier: &str) -> Option<T> {
        self.ranked(classifier).into_iter().find_map(|(label, _)| label)
    }

    fn values(&self, kind: SpanKind) -> SpanValues {
        use SpanKind::*;
        let mut values = SpanValues::default();
        match kind {
            Landmark => values.relation = self.required("relation"),
            Sighting | Action | Movement => values.order = self.required("order"),
            Way => values.way = self.required("way"),
            Comparison => values.comparison = self.required("comparison"),
            Ordinal => values.ordinal = self.required("ordinal"),
            Choice => values.choice = self.required("choice"),
            _ => {}
        }
        if kind.is_thing() {
            values.reference = self.best("reference");
        }
        if kind == Movement {
            values.way = self.best("way");
        }
        if matches!(kind, Target | Attribute | Quantity | Movement | Camera | Way | Ordinal) {
            values.mark = self.best("mark");
        }
        values
    }
}

fn begins(labels: &Labels, word: &Word, boundary: &str) -> bool {
    Scores::of(labels, std::slice::from_ref(word)).best(boundary) == Some(Boundary::Begins)
}

/// The runs of words that share a label of `classifier`. `boundary` says where a new one begins.
fn runs<'a, T: DeserializeOwned + PartialEq>(
    labels: &Labels,
    words: &'a [Word],
    classifier: &str,
    boundary: &str,
) -> Vec<(Option<T>, &'a [Word])> {
    let label = |word: &Word| Scores::of(labels, std::slice::from_ref(word)).best::<T>(classifier);
    let runs = words.chunk_by(|a, b| label(a).is_some() && label(a) == label(b) && !begins(labels, b, boundary));
    runs.map(|run| (label(&run[0]), run)).collect()
}

/// The byte range of some words, without punctuation at either end.
fn extent(text: &str, words: &[Word]) -> Option<Range<usize>> {
    let mut spoken = words.iter().filter(|word| text[word.bytes.clone()].chars().any(char::is_alphanumeric));
    let first = spoken.next()?;
    Some(first.bytes.start..spoken.next_back().unwrap_or(first).bytes.end)
}

/// The clauses of one kind. A need that does not begin a new step extends the previous one, across the words between.
fn clauses(labels: &Labels, words: &[Word], text: &str, wanted: Clause) -> Vec<Range<usize>> {
    let mut clauses: Vec<Range<usize>> = Vec::new();
    for (clause, run) in runs::<Clause>(labels, words, "clause", "step") {
        let Some(bytes) = extent(text, run).filter(|_| clause == Some(wanted)) else { continue };
        match clauses.last_mut() {
            Some(last) if wanted == Clause::Need && !begins(labels, &run[0], "step") => last.end = bytes.end,
            _ => clauses.push(bytes),
        }
    }
    clauses
}

/// A run of words, and the kinds that it may have.
struct Candidate<'a> {
    bytes: Range<usize>,
    scores: Scores<'a>,
    kinds: Vec<(Option<SpanKind>, f32)>,
}

pub fn readings(labels: &Labels, logits: &Logits, text: &str, allowed: fn(Form) -> bool) -> Vec<Reading> {
    let query = Scores { labels, rows: vec![&logits.query] };
    let forms = query.ranked::<Form>("form").into_iter().filter_map(|(form, probability)| Some((form?, probability)));
    let mut forms: Vec<(Form, f32)> = forms.filter(|(form, _)| allowed(*form)).collect();
    let total: f32 = forms.iter().map(|(_, probability)| probability).sum();
    forms.iter_mut().for_each(|(_, probability)| *probability /= total.max(f32::MIN_POSITIVE));
    let likeliest = forms.first().copied().unwrap_or((Form::Find, 0.0));

    let candidate = |(_, words)| {
        let scores = Scores::of(labels, words);
        Some(Candidate { bytes: extent(text, words)?, kinds: scores.ranked("kind"), scores })
    };
    let candidates: Vec<Candidate> =
        runs::<SpanKind>(labels, &logits.words, "kind", "span").into_iter().filter_map(candidate).collect();
    let needs = clauses(labels, &logits.words, text, Clause::Need);
    let times = clauses(labels, &logits.words, text, Clause::Time);

    // The candidate at index `changed`, if there is one, takes its second likeliest kind.
    let reading = |(form, probability): (Form, f32), changed: Option<usize>| {
        let mut spans = Vec::new();
        let mut min_probability = 1.0_f32;
        for (index, candidate) in candidates.iter().enumerate().filter(|_| form.is_search() || form == Form::Alert) {
            let Some(&(kind, kind_probability)) = candidate.kinds.get(usize::from(changed == Some(index))) else {
                continue;
            };
            min_probability = min_probability.min(kind_probability);
            spans.extend(kind.map(|kind| Span {
                bytes: candidate.bytes.clone(),
                kind,
                values: candidate.scores.values(kind),
            }));
        }
        Reading {
            text: text.into(),
            form,
            tense: query.best("tense"),
            spans,
            needs: needs.clone(),
            times: times.clone(),
            probability: probability * min_probability,
        }
    };
    let other_forms = forms.iter().skip(1).take(1).map(|&form| reading(form, None));
    let other_kinds = (0..candidates.len()).filter(|_| likeliest.0.is_search());
    let mut others: Vec<Reading> = other_forms.chain(other_kinds.map(|at| reading(likeliest, Some(at)))).collect();
    others.sort_by(|a, b| b.probability.total_cmp(&a.probability));
    std::iter::once(reading(likeliest, None)).chain(others).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Columns: find, thanks; none, target, landmark; continues, begins.
    fn decode(text: &str, rows: &[(Range<usize>, [f32; 5])], allowed: fn(Form) -> bool) -> Vec<Reading> {
        let names = [("form", "find thanks"), ("kind", "none target landmark"), ("span", "continues begins")];
        let labels = names.map(|(name, labels)| (name.into(), labels.split(' ').map(String::from).collect())).into();
        let word = |(bytes, row): &(Range<usize>, [f32; 5])| Word {
            bytes: bytes.clone(),
            logits: [&[0.0, 0.0], &row[..]].concat(),
        };
        let logits = Logits { query: vec![4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], words: rows.iter().map(word).collect() };
        readings(&labels, &logits, text, allowed)
    }

    #[test]
    fn words_join_into_spans_and_the_least_sure_one_gives_the_next_reading() {
        let rows = [
            (0..3, [0.0, 9.0, 0.0, 0.0, 1.0]),
            (4..7, [0.0, 9.0, 0.0, 1.0, 0.0]),
            (8..12, [0.0, 9.0, 8.0, 0.0, 1.0]),
            (12..13, [0.0, 9.0, 8.0, 1.0, 0.0]),
        ];
        let readings = decode("tea cup desk.", &rows, |_| true);
        let spans = |at: usize| Vec::from_iter(readings[at].spans.iter().map(|span| (span.bytes.clone(), span.kind)));
        assert_eq!(spans(0), [(0..7, SpanKind::Target), (8..12, SpanKind::Target)]);
        assert_eq!(spans(1), [(0..7, SpanKind::Target), (8..12, SpanKind::Landmark)]);
        assert!((readings[0].probability - 0.72).abs() < 0.01 && (readings[1].probability - 0.26).abs() < 0.01);

        let forced = decode("tea cup desk.", &rows, |form| form == Form::Thanks).swap_remove(0);
        assert_eq!((forced.form, forced.spans.len(), forced.probability), (Form::Thanks, 0, 1.0));
    }
}
