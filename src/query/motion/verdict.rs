//! Holds a question against the records of what it is about.

use super::choices::Choice;
use super::clause::{Clause, LAST, Measure};
use super::record::Record;
use super::words::Words;
use crate::Direction;

/// A question, and the record of each thing that it speaks of.
pub struct Case<'a> {
    pub words: &'a Words,
    pub stem: Clause,
    pub choices: &'a [Choice],
    /// In the order of the question. There is at least one.
    pub records: Vec<Record>,
}

/// The answer, and the records that it rests on.
pub type Verdict = (String, Vec<Record>);

fn sentence(words: &str) -> String {
    let mut letters = words.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

fn amount(record: &Record, measure: Measure) -> String {
    let unit = if measure == Measure::Speed { " a second" } else { "" };
    format!("{:.2} picture widths{unit}", record.measure(measure))
}

/// Whether `clause` holds of a record, if that is clear.
fn holds(clause: &Clause, record: &Record) -> Option<bool> {
    let moved = !record.events.is_empty();
    let truth = match &clause.directions[..] {
        [] if clause.still || clause.neither => !moved,
        [] if clause.either.is_some() => clause.either?.iter().any(|&way| record.went(way) == Some(true)),
        [] if clause.spin => record.round().is_some(),
        [] => moved,
        [_, _, ..] if clause.negated => return None,
        _ if !moved => false,
        directions => {
            // To turn to the right is to turn clockwise, for a thing that only spins.
            let spins = clause.spin && record.ways().iter().all(|way| Some(*way) == record.round());
            let each = directions.iter().map(|&direction| match direction {
                Direction::Right if spins => record.went(Direction::Clockwise),
                Direction::Left if spins => record.went(Direction::Anticlockwise),
                other => record.went(other),
            });
            let each: Vec<Option<bool>> = each.collect();
            let order: Vec<usize> =
                directions.iter().filter_map(|way| record.ways().iter().position(|went| went == way)).collect();
            !each.contains(&Some(false)) && each.into_iter().all(|went| went.is_some()).then_some(order.is_sorted())?
        }
    };
    Some(truth != clause.negated)
}

impl Case<'_> {
    /// The lone choice that `fits`, before `fact`.
    fn choose(&self, fact: &str, fits: impl Fn(&Choice, &Clause) -> bool) -> String {
        let fitting: Vec<&Choice> = self.choices.iter().filter(|choice| fits(choice, &choice.clause)).collect();
        match fitting[..] {
            [choice] => format!("{}. {} {}", choice.letter, sentence(&choice.text), sentence(fact)),
            _ => format!("I cannot choose: {fact}."),
        }
    }

    /// `fact`, after a yes or a no where one is asked for.
    fn confirm(&self, truth: Option<bool>, fact: &str) -> String {
        let says = |choice: &Choice, words: &str| choice.words.has(words);
        match truth.filter(|_| !self.words.is_beyond_measuring()) {
            _ if !self.words.is_yes_or_no() => sentence(fact),
            Some(truth) if self.choices.iter().any(|choice| says(choice, "yes true")) => {
                self.choose(fact, |choice, _| says(choice, if truth { "yes true" } else { "no false" }))
            }
            Some(true) => format!("Yes. {}", sentence(fact)),
            Some(false) => format!("No. {}", sentence(fact)),
            None => format!("I cannot tell: {fact}."),
        }
    }

    fn offers_more_than_yes_or_no(&self) -> bool {
        !self.choices.is_empty() && !self.choices.iter().any(|choice| choice.words.has("yes true"))
    }

    /// The record among `records` that a choice speaks of.
    fn named_by(choice: &Choice, clause: &Clause, records: &[Record]) -> Option<usize> {
        let text = choice.text.to_lowercase();
        records.iter().position(|record| match record.name.as_str() {
            "the camera" => clause.camera,
            name => clause.any_object || name.rsplit(' ').next().is_some_and(|noun| text.contains(noun)),
        })
    }

    pub fn verdict(&self) -> Verdict {
        let offered = self.choices.iter().map(|choice| &choice.clause);
        let comparison = self.stem.comparison.or_else(|| offered.filter_map(|clause| clause.comparison).next());
        match (comparison, &self.records[..]) {
            (Some(comparison), _) => self.compare(comparison),
            (None, [record]) => self.describe(record),
            (None, _) => self.tell_apart(),
        }
    }

    /// Which way, and whether.
    fn describe(&self, record: &Record) -> Verdict {
        let record = match self.stem.ordinals[..] {
            [ordinal] if !record.events.is_empty() && self.stem.directions.len() < 2 => match record.bout(ordinal) {
                Some(bout) => bout,
                None => {
                    return (
                        format!("I cannot tell: {} did not move that many times.", record.name),
                        vec![record.clone()],
                    );
                }
            },
            _ => record.clone(),
        };
        let fact = record.words(self.stem.spin);
        let text = if self.offers_more_than_yes_or_no() {
            let says_something = |clause: &Clause| {
                !clause.directions.is_empty() || clause.either.is_some() || clause.still || clause.negated
            };
            // Of "left" and "left, then up", the one that says all of it fits.
            let whole = |clause: &Clause| clause.directions.len() >= record.ways().len() || self.stem.spin;
            let true_of = |clause: &Clause| says_something(clause) && holds(clause, &record) == Some(true);
            let any_whole = self.choices.iter().map(|choice| &choice.clause).any(|c| true_of(c) && whole(c));
            self.choose(&fact, |_, clause| true_of(clause) && (whole(clause) || !any_whole))
        } else {
            let unmeasured = self.stem.directions.is_empty() && !record.events.is_empty() && self.words.says_more();
            self.confirm(holds(&self.stem, &record).filter(|_| !unmeasured), &fact)
        };
        (text, vec![record])
    }

    /// Which of several moved.
    fn tell_apart(&self) -> Verdict {
        let mut records = self.records.clone();
        let truths: Vec<Option<bool>> = records.iter().map(|record| holds(&self.stem, record)).collect();
        let count = truths.iter().filter(|truth| **truth == Some(true)).count();
        // "Is it the camera that moves, and not the cup?" is about the first.
        let first = holds(&Clause { negated: false, ..self.stem.clone() }, &records[0]);
        records.sort_by_key(|record| record.events.is_empty());
        let fact = records.iter().map(|record| record.words(self.stem.spin)).collect::<Vec<_>>().join("; ");
        let text = if self.offers_more_than_yes_or_no() {
            self.choose(&fact, |choice, clause| match Self::named_by(choice, clause, &self.records) {
                _ if clause.both => count == records.len(),
                _ if clause.neither || (clause.still && !clause.camera) => count == 0,
                Some(index) if !clause.directions.is_empty() => holds(clause, &self.records[index]) == Some(true),
                named => count == 1 && named.is_some_and(|index| truths[index] == Some(true)),
            })
        } else if self.words.has("both and") && !self.stem.negated {
            self.confirm(truths.iter().all(Option::is_some).then_some(count == records.len()), &fact)
        } else {
            self.confirm(first, &fact)
        };
        (text, records)
    }

    /// Faster or farther: of two things, or of two of one thing's movements.
    fn compare(&self, (measure, more): (Measure, bool)) -> Verdict {
        let (record, mut ordinals) = (&self.records[0], self.stem.ordinals.clone());
        let pair: Vec<Record> = if self.records.len() > 1 && ordinals.is_empty() {
            self.records[..2].into()
        } else if record.events.is_empty() {
            return (self.confirm(Some(false), &record.words(false)), vec![record.clone()]);
        } else if ordinals.is_empty() && self.choices.is_empty() && !self.words.has("which same equal equally") {
            // Fast and far are matters of opinion, so the figure is the answer.
            let fact = format!("{}: {}", record.words(false), amount(record, measure));
            return (self.confirm(None, &fact), vec![record.clone()]);
        } else {
            ordinals = match ordinals[..] {
                [] if record.bouts().len() > LAST => vec![0, 0],
                [] if record.bouts().len() == LAST => {
                    let (mut ranked, bouts) = (vec![0, 1, 2], record.bouts());
                    ranked.sort_by(|&a, &b| bouts[a].measure(measure).total_cmp(&bouts[b].measure(measure)));
                    if more { vec![ranked[2], ranked[1]] } else { ranked[..2].into() }
                }
                [] | [0] => vec![0, 1],
                [LAST] => vec![LAST, 0],
                [only] => vec![only, only - 1],
                _ => ordinals[..2].into(),
            };
            let pair: Option<Vec<Record>> = ordinals.iter().map(|&ordinal| record.bout(ordinal)).collect();
            match pair.filter(|pair| pair[0].events != pair[1].events) {
                Some(pair) => pair,
                None => {
                    return (
                        format!("I cannot tell: there are not just two movements to compare; {}.", record.words(false)),
                        vec![record.clone()],
                    );
                }
            }
        };

        let final_bout = record.bouts().len().saturating_sub(1);
        let exceeds = pair[0].exceeds(&pair[1], measure);
        let winner = exceeds.map(|exceeds| usize::from(exceeds != more));
        let fact = match winner {
            Some(winner) => {
                let how = [["went less far", "went farther"], ["was slower", "was faster"]]
                    [usize::from(measure == Measure::Speed)][usize::from(more)];
                format!(
                    "{} {how}: {} against {:.2}",
                    pair[winner].name,
                    amount(&pair[winner], measure),
                    pair[1 - winner].measure(measure)
                )
            }
            None => format!(
                "the two were about the same, at {} and {:.2}",
                amount(&pair[0], measure),
                pair[1].measure(measure)
            ),
        };
        let text = if self.offers_more_than_yes_or_no() {
            self.choose(&fact, |choice, clause| {
                let by_order = clause.ordinals.first().map(|said| {
                    ordinals
                        .iter()
                        .position(|known| known == said || (*known.min(said) == final_bout && *known.max(said) == LAST))
                });
                let named =
                    by_order.unwrap_or_else(|| Self::named_by(choice, clause, &pair).or(clause.comparison.map(|_| 0)));
                let more = clause.comparison.map_or(more, |(_, more)| more);
                if clause.same {
                    exceeds.is_none()
                } else {
                    named.is_some() && named == exceeds.map(|exceeds| usize::from(exceeds != more))
                }
            })
        } else if self.stem.same {
            self.confirm(Some(exceeds.is_none()), &fact)
        } else {
            self.confirm(winner.map(|winner| (winner == 0) != self.stem.negated), &fact)
        };
        (text, pair)
    }
}
