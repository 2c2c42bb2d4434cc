//! Evaluates a motion question against the records of its movers.

use super::record::{MotionRecord, RecordSubject};
use crate::Direction;
use crate::query::plan::{Measure, MotionClaim, MotionQuestion, Mover};
use crate::query::reading::{Choice, Ordinal};

/// How a verdict answers its question.
#[derive(Clone, Debug, PartialEq)]
pub enum Conclusion {
    /// The question is open, so the fact itself is the answer.
    Statement,
    Yes,
    No,
    Unsure,
    /// The letter and the text of the multiple-choice option that fits.
    Option(char, String),
    /// No single option fits.
    NoOption,
}

/// What was measured, or why nothing was.
pub enum MotionFact {
    /// How the subjects moved. With `spin`, the question is about spinning.
    Moved {
        records: Vec<MotionRecord>,
        spin: bool,
    },
    Amount(MotionRecord, Measure),
    /// The first of the pair has more of the measure or, if `more` is false, less.
    Exceeds {
        pair: [MotionRecord; 2],
        measure: Measure,
        more: bool,
    },
    Alike([MotionRecord; 2], Measure),
    TooFewBouts(MotionRecord),
    /// There are not exactly two movements to compare.
    NoPair(MotionRecord),
    /// The source is a single picture.
    OnePicture,
    /// The view was too blank, dark or blurred to measure.
    Unmeasurable,
    Unseen(String),
    /// Something moved where the thing with this name is, but it may not have been that thing.
    Unclear(String),
    /// Several things with this name moved, in different ways.
    Several(String),
    /// The two subjects could not be told apart.
    Confused(Vec<MotionRecord>),
    /// Something changed at this time, but no mover was found.
    Unfollowed(f64),
}

impl MotionFact {
    /// The records that the fact is based on.
    pub fn records(&self) -> &[MotionRecord] {
        match self {
            Self::Moved { records, .. } => records,
            Self::Amount(record, _) | Self::TooFewBouts(record) | Self::NoPair(record) => std::slice::from_ref(record),
            Self::Exceeds { pair, .. } | Self::Alike(pair, _) => pair,
            _ => &[],
        }
    }
}

/// The answer to a motion question, before it is put into words.
pub struct Verdict {
    pub conclusion: Conclusion,
    pub fact: MotionFact,
}

impl Verdict {
    pub fn unsure(fact: MotionFact) -> Self {
        Self { conclusion: Conclusion::Unsure, fact }
    }
}

/// A question, and a record for each of its movers.
pub struct MotionEvaluation<'a> {
    pub question: &'a MotionQuestion,
    pub records: Vec<MotionRecord>,
}

/// Whether `claim` is true of a record, or `None` if that is unclear.
fn holds(claim: &MotionClaim, record: &MotionRecord) -> Option<bool> {
    let moved = !record.events.is_empty();
    let truth = match &claim.directions[..] {
        [] if claim.still || claim.choice == Some(Choice::Neither) => !moved,
        [] if claim.either.is_some() => claim.either?.iter().any(|&way| record.went(way) == Some(true)),
        [] if claim.spin => record.rotation().is_some(),
        [] => moved,
        [_, _, ..] if claim.negated => return None,
        _ if !moved => false,
        directions => {
            // To turn to the right is to turn clockwise, for a thing that only spins.
            let spins = claim.spin && record.directions().iter().all(|way| Some(*way) == record.rotation());
            let each = directions.iter().map(|&direction| match direction {
                Direction::Right if spins => record.went(Direction::Clockwise),
                Direction::Left if spins => record.went(Direction::Anticlockwise),
                other => record.went(other),
            });
            let each: Vec<Option<bool>> = each.collect();
            let order: Vec<usize> =
                directions.iter().filter_map(|way| record.directions().iter().position(|went| went == way)).collect();
            if each.contains(&Some(false)) {
                false
            } else if each.contains(&None) {
                return None;
            } else {
                order.is_sorted()
            }
        }
    };
    Some(truth != claim.negated)
}

impl MotionEvaluation<'_> {
    /// The option that `fits`, if exactly one does.
    fn choose(&self, fits: impl Fn(&MotionClaim) -> bool) -> Conclusion {
        match Vec::from_iter(self.question.options.iter().filter(|option| fits(&option.claim)))[..] {
            [option] => Conclusion::Option(option.letter, option.text.clone()),
            _ => Conclusion::NoOption,
        }
    }

    fn has_yes_option(&self) -> bool {
        self.question.options.iter().any(|option| option.claim.choice == Some(Choice::Yes))
    }

    fn has_descriptive_options(&self) -> bool {
        !self.question.options.is_empty() && !self.has_yes_option()
    }

    /// Turns a truth value into a yes or a no, if the question asks for one.
    fn confirm(&self, truth: Option<bool>) -> Conclusion {
        match truth.filter(|_| !self.question.stem.unmeasured) {
            _ if !self.question.yes_or_no && !self.has_yes_option() => Conclusion::Statement,
            Some(truth) if self.has_yes_option() => {
                self.choose(|claim| claim.choice == Some(if truth { Choice::Yes } else { Choice::No }))
            }
            Some(true) => Conclusion::Yes,
            Some(false) => Conclusion::No,
            None => Conclusion::Unsure,
        }
    }

    /// The index of the record that an option refers to.
    fn named_by(&self, claim: &MotionClaim) -> Option<usize> {
        let mover = claim.movers.first()?;
        let is_object = |record: &MotionRecord| record.subject != RecordSubject::Camera;
        let unnamed = || {
            self.records
                .iter()
                .position(is_object)
                .filter(|_| !matches!(mover, Mover::Camera | Mover::Named(_) | Mover::Described(_)))
        };
        self.question.movers.iter().position(|known| known == mover).or_else(unnamed)
    }

    pub fn verdict(&self) -> Verdict {
        match (self.question.comparison(), &self.records[..]) {
            (Some(comparison), _) => self.compare(comparison),
            (None, [record]) => self.describe(record),
            (None, _) => self.tell_apart(),
        }
    }

    /// Answers which way one subject went, or whether it moved as the question says.
    fn describe(&self, record: &MotionRecord) -> Verdict {
        let stem = &self.question.stem;
        let record = match stem.ordinals[..] {
            [ordinal] if !record.events.is_empty() && stem.directions.len() < 2 => match record.bout(ordinal) {
                Some(bout) => bout,
                None => return Verdict::unsure(MotionFact::TooFewBouts(record.clone())),
            },
            _ => record.clone(),
        };
        let conclusion = if self.has_descriptive_options() {
            let says_something = |claim: &MotionClaim| {
                !claim.directions.is_empty() || claim.either.is_some() || claim.still || claim.negated
            };
            // Of "left" and "left, then up", the one that says all of it fits.
            let whole = |claim: &MotionClaim| claim.directions.len() >= record.directions().len() || stem.spin;
            let true_of = |claim: &MotionClaim| says_something(claim) && holds(claim, &record) == Some(true);
            let any_whole = self.question.options.iter().any(|option| true_of(&option.claim) && whole(&option.claim));
            self.choose(|claim| true_of(claim) && (whole(claim) || !any_whole))
        } else {
            self.confirm(holds(stem, &record))
        };
        Verdict { conclusion, fact: MotionFact::Moved { records: vec![record], spin: stem.spin } }
    }

    /// Answers which of several subjects moved.
    fn tell_apart(&self) -> Verdict {
        let stem = &self.question.stem;
        let truths: Vec<Option<bool>> = self.records.iter().map(|record| holds(stem, record)).collect();
        let count = truths.iter().filter(|truth| **truth == Some(true)).count();
        let conclusion = if self.has_descriptive_options() {
            self.choose(|claim| match (claim.choice, self.named_by(claim)) {
                (Some(Choice::Both), _) => count == self.records.len(),
                (Some(Choice::Neither), _) => count == 0,
                (_, None) => claim.still && count == 0,
                (_, Some(index)) if !claim.directions.is_empty() => holds(claim, &self.records[index]) == Some(true),
                (_, Some(index)) => count == 1 && truths[index] == Some(true),
            })
        } else if matches!(stem.choice, Some(Choice::Both | Choice::Neither)) && !stem.negated {
            self.confirm(truths.iter().all(Option::is_some).then_some(count == self.records.len()))
        } else {
            // "Is it the camera that moves, and not the cup?" is about the first.
            self.confirm(holds(&MotionClaim { negated: false, ..stem.clone() }, &self.records[0]))
        };
        let mut records = self.records.clone();
        records.sort_by_key(|record| record.events.is_empty());
        Verdict { conclusion, fact: MotionFact::Moved { records, spin: stem.spin } }
    }

    /// The two bouts of the first record that are compared.
    fn bouts(&self, measure: Measure, more: bool) -> Option<[MotionRecord; 2]> {
        use Ordinal::*;
        let record = &self.records[0];
        let stem = &self.question.stem;
        let bouts = record.bouts();
        // "Did it speed up?", and options that say so, compare the last bout with the first.
        let is_a_change = self.question.yes_or_no || stem.comparison.is_none();
        let ordinals = match stem.ordinals[..] {
            [] if is_a_change && !stem.same => [Last, First],
            [] if bouts.len() > 3 => return None,
            [] if bouts.len() == 3 => {
                let mut ranked = [First, Second, Third];
                let size = |ordinal: &Ordinal| bouts[*ordinal as usize].measure(measure);
                ranked.sort_by(|a, b| size(a).total_cmp(&size(b)));
                if more { [ranked[2], ranked[1]] } else { [ranked[0], ranked[1]] }
            }
            [] | [First] => [First, Second],
            [Second] => [Second, First],
            [Third] => [Third, Second],
            [Last] => [Last, First],
            [asked, other, ..] => [asked, other],
        };
        Some([record.bout(ordinals[0])?, record.bout(ordinals[1])?]).filter(|pair| pair[0].events != pair[1].events)
    }

    /// Compares the speed or the distance of two subjects, or of two bouts of one subject.
    fn compare(&self, (measure, more): (Measure, bool)) -> Verdict {
        let record = &self.records[0];
        let stem = &self.question.stem;
        let pair = if let Some(other) = self.records.get(1) {
            let part = |record: &MotionRecord, ordinal: Option<&Ordinal>| {
                ordinal.map_or(Some(record.clone()), |&ordinal| record.bout(ordinal)).ok_or_else(|| record.clone())
            };
            match [part(record, stem.ordinals.first()), part(other, stem.ordinals.last())] {
                [Ok(own), Ok(others)] => [own, others],
                [Err(short), _] | [_, Err(short)] => return Verdict::unsure(MotionFact::TooFewBouts(short)),
            }
        } else if record.events.is_empty() {
            let fact = MotionFact::Moved { records: vec![record.clone()], spin: false };
            return Verdict { conclusion: self.confirm(Some(false)), fact };
        } else if stem.amount && stem.ordinals.len() < 2 && !self.has_descriptive_options() {
            // Fast and far are matters of opinion, so the figure is the answer.
            return match stem.ordinals.first().map_or(Some(record.clone()), |&ordinal| record.bout(ordinal)) {
                Some(record) => Verdict { conclusion: self.confirm(None), fact: MotionFact::Amount(record, measure) },
                None => Verdict::unsure(MotionFact::TooFewBouts(record.clone())),
            };
        } else {
            match self.bouts(measure, more) {
                Some(pair) => pair,
                None => return Verdict::unsure(MotionFact::NoPair(record.clone())),
            }
        };

        let exceeds = pair[0].exceeds(&pair[1], measure);
        let winner = |more: bool| exceeds.map(|exceeds| usize::from(exceeds != more));
        let conclusion = if self.has_descriptive_options() {
            self.choose(|claim| {
                let bout = |&said: &Ordinal| {
                    let said = record.bout(said)?;
                    pair.iter().position(|one| one.events == said.events)
                };
                let by_name =
                    || self.named_by(claim).filter(|_| self.records.len() > 1).or(claim.comparison.map(|_| 0));
                let named = claim.ordinals.first().map_or_else(by_name, bout);
                let more = claim.comparison.map_or(more, |(_, more)| more);
                let is_a_tie = claim.same || claim.choice == Some(Choice::Neither);
                if is_a_tie { exceeds.is_none() } else { named.is_some() && named == winner(more) }
            })
        } else if stem.same {
            self.confirm(Some(exceeds.is_none()))
        } else {
            self.confirm(winner(more).filter(|_| !stem.amount).map(|winner| (winner == 0) != stem.negated))
        };
        let fact = match winner(more) {
            Some(winner) => {
                MotionFact::Exceeds { pair: [pair[winner].clone(), pair[1 - winner].clone()], measure, more }
            }
            None => MotionFact::Alike(pair, measure),
        };
        Verdict { conclusion, fact }
    }
}
