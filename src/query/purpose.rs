//! Serves a purpose: the decoder proposes names, the stored boxes say which were seen, and the Video-LLM checks.

use std::sync::Arc;

use serde_json::json;

use super::lexicon::Name;
use super::nouns::{is_kind_of, same_name};
use super::outcome::{Found, Missing};
use super::plan::Purpose;
use super::run::{Halt, Run};
use super::scope::Scope;
use super::score::{self, LIKELY, Serves, Shows, chance};
use crate::Result;
use crate::scene::{Memory, Place, Tube};

/// Built-in names that are looked for in memory.
const LOOKED_FOR: usize = 24;
/// Candidates shown in the plan.
const SHOWN: usize = 12;
/// A second object is sought when the decoder puts "and" after the first with this probability.
const MORE: f32 = 0.5;
/// Two names whose boxes overlap this much are one object.
const SAME_OBJECT: f32 = 0.5;
/// A name is given as missing when the purpose head's probability for it is at least this.
const PLAINLY_NEEDED: f32 = 0.2;

struct Candidate {
    name: Arc<Name>,
    serves: Serves,
    shows: Shows,
    /// How well its box meets the plan's demands.
    fit: f32,
    place: Place,
    /// The odds of the other names that point at the same box.
    seconded: f32,
}

impl Candidate {
    fn own_log_odds(&self) -> f32 {
        self.serves.log_odds() + self.shows.log_odds() + self.fit
    }

    /// That it is right, were it the answer.
    fn log_odds(&self) -> f32 {
        score::winner((self.own_log_odds().exp() + self.seconded).ln())
    }

    /// Whether it is a thing of its own, and not `other` by another name.
    fn is_distinct(&self, other: &Self, memory: &Memory) -> bool {
        let rect = memory.detection(self.place).rect;
        let overlaps = |place: &Place| {
            place.keyframe == self.place.keyframe && memory.detection(*place).rect.iou(rect) > SAME_OBJECT
        };
        !same_name(&self.name.text, &other.name.text)
            && !Tube::follow(memory, other.place, &other.name.embedding).places.iter().any(overlaps)
    }
}

impl Run<'_> {
    /// The likely answers to what the decoder last read, best first.
    fn candidates(&self, purpose: &Purpose, scope: &Scope) -> Vec<Candidate> {
        let needs = &self.models.needs;
        let is_open = |name: &&Arc<Name>| {
            purpose.besides.iter().all(|named| !same_name(&name.text, named))
                && scope.besides.iter().all(|named| !is_kind_of(&name.text, named))
        };
        let suits: Vec<_> =
            self.models.lexicon.names.iter().filter(is_open).map(|name| (name, needs.suits(name))).collect();
        let most = suits.iter().map(|(_, logit)| *logit).fold(f32::MIN, f32::max);
        let total = most + suits.iter().map(|(_, logit)| (logit - most).exp()).sum::<f32>().ln();
        let serves = |(name, logit): (&Arc<Name>, f32)| {
            let (likelihood, prior) = needs.opening(&name.tokens);
            (name.clone(), Serves { bias: 1.0, likelihood, prior, suits: (logit - total).min(0.0) })
        };
        let mut sought: Vec<(Arc<Name>, Serves)> = suits.into_iter().map(serves).collect();
        sought.sort_by(|a, b| b.1.log_odds().total_cmp(&a.1.log_odds()));
        sought.truncate(LOOKED_FOR);
        let found = scope.best_boxes(self.memory, &Vec::from_iter(sought.iter().map(|(name, _)| &**name)));
        let mut candidates: Vec<Candidate> = (sought.into_iter().zip(found))
            .filter_map(|((name, serves), found)| {
                let (place, shows) = found?;
                Some(Candidate { name, serves, shows, fit: scope.fit(place), place, seconded: 0.0 })
            })
            .collect();

        // A box goes by its likeliest name, and the others speak for it.
        candidates.sort_by(|a, b| b.own_log_odds().total_cmp(&a.own_log_odds()));
        for index in 1..candidates.len() {
            let (place, odds) = (candidates[index].place, candidates[index].own_log_odds().exp());
            if let Some(first) = candidates[..index].iter_mut().find(|other| other.place == place) {
                first.seconded += odds;
            }
        }
        candidates.sort_by(|a, b| b.log_odds().total_cmp(&a.log_odds()));
        candidates
    }

    /// The best candidate that passes. If the check throws out the first, the next that is another thing gets its turn.
    fn winner<'c>(&mut self, candidates: &'c [Candidate], scope: &Scope) -> Result<Option<(&'c Candidate, f32)>> {
        let Some(first) = candidates.first() else { return Ok(None) };
        let mut likely = candidates.iter().take_while(|other| chance(other.log_odds()) >= scope.least);
        for candidate in [Some(first), likely.find(|other| other.place != first.place)].into_iter().flatten() {
            if let Some(score) = self.passes(&candidate.name.text, candidate.place, candidate.log_odds(), scope)? {
                return Ok(Some((candidate, score)));
            }
        }
        Ok(None)
    }

    pub fn serve(&mut self, purpose: &Purpose, scope: &Scope) -> Result<Vec<Found>, Halt> {
        let mut scope = scope.clone();
        // A tool that nobody asked for is added only if it is likely.
        scope.least = scope.least_or(if purpose.implied { LIKELY } else { 0.0 });
        self.models.needs.read(self.lane, &mut self.models.video_llm.decoder, &purpose.text)?;
        let candidates = self.candidates(purpose, &scope);
        for one in candidates.iter().take(SHOWN) {
            let mut shown = self.candidate(&one.name.text, one.place, chance(one.log_odds()), one.shows, &scope);
            shown["serves"] = json!(one.serves);
            self.note("candidates", shown);
        }
        let Some((best, top)) = self.winner(&candidates, &scope)? else {
            let wanted = candidates.iter().max_by(|a, b| a.serves.log_odds().total_cmp(&b.serves.log_odds()));
            let wanted = wanted.filter(|wanted| wanted.serves.suits.exp() >= PLAINLY_NEEDED);
            return Err(
                Missing::Purpose(wanted.map(|wanted| wanted.name.text.clone()), scope.bound(self.memory)).into()
            );
        };
        let mut found = vec![Found::new(best.name.clone(), best.place, top)];

        let decoder = &mut self.models.video_llm.decoder;
        let more = if purpose.implied { 0.0 } else { self.models.needs.more(self.lane, decoder, &best.name)? };
        self.notes.insert("more".into(), json!(more));
        if more >= MORE {
            self.models.needs.besides(self.lane, decoder, &best.name.text)?;
            let others = self.candidates(purpose, &scope);
            let mut likely = others.iter().map(|other| (other, (more * chance(other.log_odds())).min(top)));
            let second = likely.find(|(other, score)| *score >= scope.least && other.is_distinct(best, self.memory));
            found.extend(second.map(|(other, score)| Found::new(other.name.clone(), other.place, score)));
        }
        let chosen = found.into_iter().map(|one| self.choose(one, &scope)).collect::<Result<Option<Vec<Found>>>>()?;
        chosen.ok_or_else(|| Missing::Purpose(None, scope.bound(self.memory)).into())
    }
}
