//! Holds a question against the records of what it is about.

use super::record::{Record, Who};
use crate::Direction;
use crate::query::plan::{Claim, Measure, MotionQuestion, Mover};
use crate::query::reading::{Choice, Ordinal};

/// How a verdict meets its question.
#[derive(Clone, Debug, PartialEq)]
pub enum Stance {
    /// The fact is the answer.
    State,
    Yes,
    No,
    Unsure,
    /// A letter and its words.
    Option(char, String),
    /// No one option fits.
    NoOption,
}

/// What was measured, or why nothing was.
pub enum Fact {
    /// With `spin`, spinning was asked about.
    Moved {
        records: Vec<Record>,
        spin: bool,
    },
    Amount(Record, Measure),
    /// The first has `more` of the measure, or less.
    Exceeds {
        pair: [Record; 2],
        measure: Measure,
        more: bool,
    },
    Alike([Record; 2], Measure),
    TooFewBouts(Record),
    NoPair(Record),
    OnePicture,
    Unmeasurable,
    Unseen(String),
    /// Something moved where the thing with this name is.
    Unclear(String),
    /// Several things with this name moved, in different ways.
    Several(String),
    /// The two could not be told apart.
    Confused(Vec<Record>),
    /// Something changed at this time, but no mover was found.
    Unfollowed(f64),
}

impl Fact {
    /// Those that it rests on.
    pub fn records(&self) -> &[Record] {
        match self {
            Self::Moved { records, .. } => records,
            Self::Amount(record, _) | Self::TooFewBouts(record) | Self::NoPair(record) => std::slice::from_ref(record),
            Self::Exceeds { pair, .. } | Self::Alike(pair, _) => pair,
            _ => &[],
        }
    }
}

pub struct Verdict {
    pub stance: Stance,
    pub fact: Fact,
}

impl Verdict {
    pub fn unsure(fact: Fact) -> Self {
        Self { stance: Stance::Unsure, fact }
    }
}

/// A question, and a record for each of its movers.
pub struct Case<'a> {
    pub question: &'a MotionQuestion,
    pub records: Vec<Record>,
}

/// Whether `claim` holds of a record, if that is clear.
fn holds(claim: &Claim, record: &Record) -> Option<bool> {
    let moved = !record.events.is_empty();
    let truth = match &claim.directions[..] {
        [] if claim.still || claim.choice == Some(Choice::Neither) => !moved,
        [] if claim.either.is_some() => claim.either?.iter().any(|&way| record.went(way) == Some(true)),
        [] if claim.spin => record.round().is_some(),
        [] => moved,
        [_, _, ..] if claim.negated => return None,
        _ if !moved => false,
        directions => {
            // To turn to the right is to turn clockwise, for a thing that only spins.
            let spins = claim.spin && record.ways().iter().all(|way| Some(*way) == record.round());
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
    Some(truth != claim.negated)
}

impl Case<'_> {
    /// The lone option that `fits`.
    fn choose(&self, fits: impl Fn(&Claim) -> bool) -> Stance {
        match Vec::from_iter(self.question.offers.iter().filter(|offer| fits(&offer.claim)))[..] {
            [offer] => Stance::Option(offer.letter, offer.text.clone()),
            _ => Stance::NoOption,
        }
    }

    fn offers_yes(&self) -> bool {
        self.question.offers.iter().any(|offer| offer.claim.choice == Some(Choice::Yes))
    }

    fn offers_more_than_yes_or_no(&self) -> bool {
        !self.question.offers.is_empty() && !self.offers_yes()
    }

    /// A yes or a no, where one is asked for.
    fn confirm(&self, truth: Option<bool>) -> Stance {
        match truth.filter(|_| !self.question.stem.unmeasured) {
            _ if !self.question.yes_or_no && !self.offers_yes() => Stance::State,
            Some(truth) if self.offers_yes() => {
                self.choose(|claim| claim.choice == Some(if truth { Choice::Yes } else { Choice::No }))
            }
            Some(true) => Stance::Yes,
            Some(false) => Stance::No,
            None => Stance::Unsure,
        }
    }

    /// The record that an option speaks of.
    fn named_by(&self, claim: &Claim) -> Option<usize> {
        let mover = claim.movers.first()?;
        let is_object = |record: &Record| record.who != Who::Camera;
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

    /// Which way, and whether.
    fn describe(&self, record: &Record) -> Verdict {
        let stem = &self.question.stem;
        let record = match stem.ordinals[..] {
            [ordinal] if !record.events.is_empty() && stem.directions.len() < 2 => match record.bout(ordinal) {
                Some(bout) => bout,
                None => return Verdict::unsure(Fact::TooFewBouts(record.clone())),
            },
            _ => record.clone(),
        };
        let stance = if self.offers_more_than_yes_or_no() {
            let says_something =
                |claim: &Claim| !claim.directions.is_empty() || claim.either.is_some() || claim.still || claim.negated;
            // Of "left" and "left, then up", the one that says all of it fits.
            let whole = |claim: &Claim| claim.directions.len() >= record.ways().len() || stem.spin;
            let true_of = |claim: &Claim| says_something(claim) && holds(claim, &record) == Some(true);
            let any_whole = self.question.offers.iter().any(|offer| true_of(&offer.claim) && whole(&offer.claim));
            self.choose(|claim| true_of(claim) && (whole(claim) || !any_whole))
        } else {
            self.confirm(holds(stem, &record))
        };
        Verdict { stance, fact: Fact::Moved { records: vec![record], spin: stem.spin } }
    }

    /// Which of several moved.
    fn tell_apart(&self) -> Verdict {
        let stem = &self.question.stem;
        let truths: Vec<Option<bool>> = self.records.iter().map(|record| holds(stem, record)).collect();
        let count = truths.iter().filter(|truth| **truth == Some(true)).count();
        let stance = if self.offers_more_than_yes_or_no() {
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
            self.confirm(holds(&Claim { negated: false, ..stem.clone() }, &self.records[0]))
        };
        let mut records = self.records.clone();
        records.sort_by_key(|record| record.events.is_empty());
        Verdict { stance, fact: Fact::Moved { records, spin: stem.spin } }
    }

    /// The two bouts of the first record that are compared.
    fn bouts(&self, measure: Measure, more: bool) -> Option<[Record; 2]> {
        use Ordinal::*;
        let record = &self.records[0];
        let stem = &self.question.stem;
        let bouts = record.bouts();
        // "Did it speed up?", or options that say so, are about the last beside the first.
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

    /// Faster or farther: of two things, or of two of one thing's movements.
    fn compare(&self, (measure, more): (Measure, bool)) -> Verdict {
        let record = &self.records[0];
        let stem = &self.question.stem;
        let pair = if let Some(other) = self.records.get(1) {
            let part = |record: &Record, ordinal: Option<&Ordinal>| {
                ordinal.map_or(Some(record.clone()), |&ordinal| record.bout(ordinal)).ok_or_else(|| record.clone())
            };
            match [part(record, stem.ordinals.first()), part(other, stem.ordinals.last())] {
                [Ok(own), Ok(others)] => [own, others],
                [Err(short), _] | [_, Err(short)] => return Verdict::unsure(Fact::TooFewBouts(short)),
            }
        } else if record.events.is_empty() {
            let fact = Fact::Moved { records: vec![record.clone()], spin: false };
            return Verdict { stance: self.confirm(Some(false)), fact };
        } else if stem.amount && stem.ordinals.len() < 2 && !self.offers_more_than_yes_or_no() {
            // Fast and far are matters of opinion, so the figure is the answer.
            return match stem.ordinals.first().map_or(Some(record.clone()), |&ordinal| record.bout(ordinal)) {
                Some(record) => Verdict { stance: self.confirm(None), fact: Fact::Amount(record, measure) },
                None => Verdict::unsure(Fact::TooFewBouts(record.clone())),
            };
        } else {
            match self.bouts(measure, more) {
                Some(pair) => pair,
                None => return Verdict::unsure(Fact::NoPair(record.clone())),
            }
        };

        let exceeds = pair[0].exceeds(&pair[1], measure);
        let winner = |more: bool| exceeds.map(|exceeds| usize::from(exceeds != more));
        let stance = if self.offers_more_than_yes_or_no() {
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
            Some(winner) => Fact::Exceeds { pair: [pair[winner].clone(), pair[1 - winner].clone()], measure, more },
            None => Fact::Alike(pair, measure),
        };
        Verdict { stance, fact }
    }
}
