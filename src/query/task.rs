//! Grounds a task: the decoder proposes names, the stored boxes say which were seen.

use std::sync::Arc;

use serde_json::json;

use super::Answerer;
use super::lexicon::{Mention, Name};
use super::score::{Serves, Shows, threshold};
use super::wording::{Role, same_name};
use crate::Result;
use crate::compute::Lane;
use crate::message::{Answer, AnswerStatus, Object, Query, Sighting};
use crate::scene::{Memory, Place, appearance};

/// Names that are looked for in memory, chosen by their first token alone.
const LOOKED_FOR: usize = 64;
/// Of those, the ones that are scored in full: the best that were seen, and the best of all.
const SEEN_SCORED: usize = 8;
const UNSEEN_SCORED: usize = 3;
/// Candidates shown in the plan.
const SHOWN: usize = 12;
/// A second object is sought when the decoder puts "and" after the first with this probability.
const MORE: f32 = 0.5;
/// Two names whose boxes overlap this much are one object.
const SAME_OBJECT: f32 = 0.5;

struct Candidate {
    name: Arc<Name>,
    mention: Option<Mention>,
    serves: Serves,
    shows: Shows,
    place: Place,
    more: f32,
    /// The odds of the other names that point at the same box.
    seconded: f32,
}

impl Candidate {
    fn log_odds(&self) -> f32 {
        self.serves.log_odds() + self.shows.log_odds()
    }

    fn score(&self) -> f32 {
        1.0 - 1.0 / (1.0 + self.log_odds().exp() + self.seconded)
    }

    /// Whether it is a thing of its own, and not `other` by another name.
    fn is_distinct(&self, other: &Self, memory: &Memory) -> bool {
        let shared_words = self.mention.as_ref().zip(other.mention.as_ref());
        let shared_words =
            shared_words.is_some_and(|(a, b)| a.words.start <= b.words.end && b.words.start <= a.words.end);
        let rect = memory.detection(self.place).rect;
        let overlaps = |place: &Place| {
            place.keyframe == self.place.keyframe && memory.detection(*place).rect.iou(rect) > SAME_OBJECT
        };
        !shared_words
            && !same_name(&self.name.text, &other.name.text)
            && !appearance(memory, other.place, &other.name.embedding).iter().any(overlaps)
    }

    fn object(&self, memory: &Memory) -> Object {
        let sighting = |place: &Place| {
            let keyframe = &memory.keyframes()[place.keyframe];
            Sighting { t: keyframe.t, stamp_ns: keyframe.stamp_ns, rect: memory.detection(*place).rect }
        };
        let (places, best) = (appearance(memory, self.place, &self.name.embedding), sighting(&self.place));
        let track: Vec<Sighting> = places.iter().map(sighting).collect();
        let (start, end) = (track[0].t, memory.shown_until(places[places.len() - 1].keyframe));
        Object {
            label: self.name.text.clone(),
            score: self.score(),
            track_id: memory.id(places[0]),
            start,
            end,
            best,
            track,
        }
    }
}

impl Answerer {
    /// The likely answers to what the decoder last read, best first.
    fn candidates(&mut self, lane: &dyn Lane, memory: &Memory, mentions: &[Mention]) -> Result<Vec<Candidate>> {
        let serves = |name: &Name, mention: Option<&Mention>| {
            let (likelihood, prior) = self.needs.opening(&name.tokens);
            let plays = |role| f32::from(mention.is_some_and(|mention| mention.role == role));
            let (named, purpose, landmark) = (plays(Role::Object), plays(Role::Purpose), plays(Role::Landmark));
            let unlisted = f32::from(mention.is_some_and(|mention| !mention.listed));
            Serves { bias: 1.0, likelihood, prior, named, unlisted, purpose, landmark, ..Serves::default() }
        };
        let look_for = |name: &Arc<Name>, mention: Option<&Mention>| {
            let (place, shows) = name.best_box(memory)?;
            Some(Candidate {
                name: name.clone(),
                mention: mention.cloned(),
                serves: serves(name, mention),
                shows,
                place,
                more: 0.0,
                seconded: 0.0,
            })
        };
        let unnamed =
            self.lexicon.names.iter().filter(|name| mentions.iter().all(|mention| mention.name.text != name.text));
        let mut unnamed: Vec<(f32, &Arc<Name>)> = unnamed.map(|name| (serves(name, None).log_odds(), name)).collect();
        unnamed.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut candidates: Vec<Candidate> =
            unnamed.iter().take(LOOKED_FOR).filter_map(|(_, name)| look_for(name, None)).collect();
        if let Some(rest) = candidates.get_mut(UNSEEN_SCORED..) {
            rest.sort_by(|a, b| b.log_odds().total_cmp(&a.log_odds()));
        }
        candidates.truncate(UNSEEN_SCORED + SEEN_SCORED);
        candidates.extend(mentions.iter().filter_map(|mention| look_for(&mention.name, Some(mention))));

        let names: Vec<&[u32]> = candidates.iter().map(|candidate| &candidate.name.tokens[..]).collect();
        let likelihoods = self.needs.likelihoods(lane, &mut self.decoder, &names)?;
        let named: f32 = candidates
            .iter()
            .zip(&likelihoods)
            .map(|(candidate, found)| candidate.serves.named * found.log.exp())
            .sum();
        let names_object = mentions.iter().any(|mention| mention.listed && mention.role == Role::Object);
        for (candidate, found) in candidates.iter_mut().zip(likelihoods) {
            (candidate.serves.likelihood, candidate.more) = (found.log, found.more);
            candidate.serves.rival = if candidate.mention.is_none() { named } else { 0.0 };
            candidate.serves.displaced = f32::from(candidate.mention.is_none() && names_object);
        }
        // A box goes by its likeliest name, and the others speak for it.
        candidates.sort_by(|a, b| b.log_odds().total_cmp(&a.log_odds()));
        for index in 1..candidates.len() {
            let (place, odds) = (candidates[index].place, candidates[index].log_odds().exp());
            if let Some(first) = candidates[..index].iter_mut().find(|other| other.place == place) {
                first.seconded += odds;
            }
        }
        candidates.sort_by(|a, b| b.score().total_cmp(&a.score()));
        Ok(candidates)
    }

    pub(super) fn ground(
        &mut self,
        lane: &dyn Lane,
        memory: &Memory,
        query: &Query,
        mentions: &[Mention],
    ) -> Result<Answer> {
        self.needs.read(lane, &mut self.decoder, query.text())?;
        let candidates = self.candidates(lane, memory, mentions)?;
        let shown = candidates.iter().take(SHOWN).map(|c| {
            let (t, rect) = (memory.keyframes()[c.place.keyframe].t, memory.detection(c.place).rect);
            json!({"name": c.name.text, "score": c.score(), "t": t, "box": rect, "more": c.more, "serves": c.serves, "shows": c.shows})
        });
        let plan = [("kind".into(), json!("task")), ("candidates".into(), shown.collect())].into_iter().collect();
        let wanted = candidates
            .iter()
            .max_by(|a, b| a.serves.log_odds().total_cmp(&b.serves.log_odds()))
            .map(|c| c.name.text.clone());

        // The best, then whatever else the task names as its objects.
        let mut chosen: Vec<Candidate> = Vec::new();
        for candidate in candidates.into_iter().filter(|candidate| candidate.score() >= threshold()) {
            let also_named =
                candidate.serves.named > 0.0 && chosen.iter().all(|other| candidate.is_distinct(other, memory));
            if chosen.is_empty() || also_named {
                chosen.push(candidate);
            }
        }
        if let [only] = &chosen[..]
            && only.more >= MORE
        {
            self.needs.besides(lane, &mut self.decoder, &only.name.text)?;
            let others = self.candidates(lane, memory, mentions)?.into_iter();
            let second = others
                .take_while(|other| only.more * other.score() >= threshold())
                .find(|other| other.is_distinct(only, memory));
            chosen.extend(second);
        }

        let mut objects: Vec<Object> = chosen.iter().map(|candidate| candidate.object(memory)).collect();
        objects.sort_by(|a, b| b.score.total_cmp(&a.score));
        let found: Vec<String> =
            objects.iter().map(|object| format!("the {} at {:.1} s", object.label, object.best.t)).collect();
        let (status, text) = match (found.is_empty(), wanted) {
            (false, _) => (AnswerStatus::Found, format!("Found {}.", found.join(" and "))),
            (true, Some(name)) => {
                (AnswerStatus::NotFound, format!("I saw nothing that serves; the likeliest need was: {name}."))
            }
            (true, None) => (AnswerStatus::NotFound, "I saw nothing that serves.".into()),
        };
        Ok(Answer { objects, plan, ..Answer::new(query, status, text) })
    }
}
