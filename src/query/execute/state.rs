//! Yes-or-no questions about a thing's current state or location. Both are answered from its latest good sighting.

use serde_json::json;

use super::executor::{Executor, StepError};
use super::question::MIN_ANSWER_PROBABILITY;
use crate::Result;
use crate::message::Relation;
use crate::query::found::Found;
use crate::query::nouns::share_a_word;
use crate::query::outcome::{Finding, Missing, Outcome, Restriction};
use crate::query::plan::{Landmark, Sighting, Thing, Time};
use crate::query::reading::Placement;
use crate::query::score::sigmoid;

/// The weights of the Video-LLM's log-odds when it is asked yes or no about a state, and when it chooses between two
/// states. Both were set on 26 model-labelled crops of the training photos.
const YES_NO_WEIGHT: f32 = 2.0;
const CHOICE_WEIGHT: f32 = 1.0;

impl Executor<'_> {
    fn latest_sighting(&mut self, thing: &Thing, time: Option<&Time>) -> Result<Found, StepError> {
        let thing =
            Thing { sighting: Some(Sighting::Last), times: time.into_iter().cloned().collect(), ..thing.clone() };
        Ok(self.find_thing(&thing, &self.scope_of_objects()).map_err(StepError::undecided)?.swap_remove(0))
    }

    /// The log-odds of the first state against its opposite. Asking in both orders cancels the Video-LLM's bias towards
    /// "yes" and its position bias.
    fn state_log_odds(&mut self, found: &Found, name: &str, [one, other]: [&str; 2]) -> Result<f32> {
        let crop_tokens = self.encoder.encode(self.stream, &self.memory.crop(found.box_ref)?)?;
        let log_ratio = |[a, b]: [f32; 2]| (a.max(1e-6) / b.max(1e-6)).ln();
        let mut log_odds = 0.0;
        for (states @ [state, opposite], sign) in [([one, other], 1.0), ([other, one], -1.0)] {
            let video_llm = &mut self.models.video_llm;
            let yes =
                log_ratio(video_llm.yes_or_no(self.stream, &[&crop_tokens], &format!("Is the {name} {state}?"))?);
            let choice = format!("Is the {name} {state} or {opposite}?\nAnswer in one word.");
            let chosen = log_ratio(video_llm.begins_with(self.stream, &[&crop_tokens], &choice, states)?);
            self.note("states", json!({"state": state, "yes": yes, "chosen": chosen}));
            log_odds += sign * (YES_NO_WEIGHT * yes + CHOICE_WEIGHT * chosen);
        }
        Ok(log_odds)
    }

    /// The outcome of a question about `found`, based on the keyframe of its box.
    fn outcome_about(&self, found: Found, finding: Finding, support: f32) -> Outcome {
        let keyframe = &self.memory.keyframes()[found.box_ref.keyframe];
        Outcome {
            segment: Some([keyframe.t, keyframe.until]),
            keyframes: vec![found.box_ref.keyframe],
            confidence: support * found.score,
            subject: Some(found),
            ..Outcome::new(finding, support)
        }
    }

    /// Answers whether `thing` is in the first of `states`. The state of a part, such as a door or a lid, shows best on
    /// its whole, so the whole is cropped.
    pub fn state(
        &mut self,
        thing: &Thing,
        states: [&'static str; 2],
        time: Option<&Time>,
    ) -> Result<Outcome, StepError> {
        let whole = thing.name().and_then(|name| self.models.lexicon.whole_and_part(name));
        let found = self.latest_sighting(&whole.map_or(thing.clone(), |(whole, _)| thing.renamed(whole)), time)?;
        // A fridge is open when its door is, but a desk is not when its drawer is.
        let own = thing.name().filter(|_| !whole.is_some_and(|(_, part)| ["door", "lid"].contains(&part)));
        let name = own.map_or(found.name.text.clone(), String::from);
        let probability = sigmoid(self.state_log_odds(&found, &name, states)?);
        self.notes.insert("region".into(), json!(self.memory.detection(found.box_ref).rect));
        Ok(if probability >= MIN_ANSWER_PROBABILITY {
            self.outcome_about(found, Finding::State { holds: true, state: states[0] }, probability)
        } else if 1.0 - probability >= MIN_ANSWER_PROBABILITY {
            self.outcome_about(found, Finding::State { holds: false, state: states[1] }, 1.0 - probability)
        } else {
            self.outcome_about(found, Finding::YesOrNo(None), 0.0)
        })
    }

    /// Answers whether `thing` is at `landmark`. The answer is "no" only if the landmark is elsewhere in the picture,
    /// or the thing rests on something else.
    pub fn is_placed(&mut self, thing: &Thing, landmark: &Landmark, time: Option<&Time>) -> Result<Outcome, StepError> {
        let mut found = self.latest_sighting(thing, time)?;
        let view = self.scope_of_one_view(found.box_ref.keyframe);
        let placed = Thing { landmarks: vec![Landmark { required: true, ..landmark.clone() }], ..Thing::default() };
        let is_met = match self.constrain(&placed, Some(&found.name), &view) {
            Ok(scope) => Some(scope.is_met(found.box_ref)),
            Err(StepError::Missing(_)) => None,
            Err(error) => return Err(error),
        };
        let rests = matches!(landmark.placement, Placement::By(Relation::On | Relation::In));
        let name = self.name(landmark.thing.name().ok_or(Missing::Referent).map_err(StepError::Undecided)?)?;
        let is_landmark = |(_, support): &(_, String)| name.known_as.iter().any(|text| share_a_word(text, support));
        let is_on_it =
            found.location.as_ref().filter(|(relation, _)| rests && *relation != Relation::NextTo).map(is_landmark);
        let Some(holds) = is_on_it.or(is_met) else {
            let missing = Missing::Thing { name: name.text.clone(), own: false, restriction: Restriction::Time };
            return Err(StepError::Undecided(missing));
        };
        if let (true, Placement::By(relation)) = (holds, landmark.placement) {
            found.location = Some((relation, name.text.clone()));
        }
        let support = if is_on_it == is_met { 0.9 } else { 0.7 };
        let finding = Finding::Presence { seen: Some(holds), definite: true };
        Ok(Outcome { found: vec![found.clone()], ..self.outcome_about(found, finding, support) })
    }
}
