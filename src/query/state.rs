//! Yes-or-no questions about how a thing is now: its state, and its place. Both go by its latest good sighting.

use serde_json::json;

use super::outcome::{Finding, Found, Missing, Outcome};
use super::plan::{Landmark, Sighting, Thing, Time};
use super::question::SURE;
use super::reading::Placing;
use super::run::{Halt, Run};
use super::score::chance;
use crate::Result;

/// The weights of the Video-LLM's log-odds: when it is asked yes or no of a state, and when it chooses between the two.
/// They were set on 26 model-labelled crops of the training photos.
const WEIGHTS: [f32; 2] = [2.0, 1.0];

impl Run<'_> {
    fn latest(&mut self, thing: &Thing, time: Option<&Time>) -> Result<Found, Halt> {
        let thing =
            Thing { sighting: Some(Sighting::Last), times: time.into_iter().cloned().collect(), ..thing.clone() };
        Ok(self.seek(&thing, &self.scope_of_objects()).map_err(Halt::undecided)?.swap_remove(0))
    }

    /// The log-odds of the first state against its opposite. Asking each way round takes out the Video-LLM's leanings to
    /// "yes" and to the order of a choice.
    fn compare(&mut self, found: &Found, name: &str, [one, other]: [&str; 2]) -> Result<f32> {
        let close = self.encoder.encode(self.stream, &self.memory.crop(found.place)?)?;
        let lead = |[a, b]: [f32; 2]| (a.max(1e-6) / b.max(1e-6)).ln();
        let mut log_odds = 0.0;
        for (states @ [state, opposite], sign) in [([one, other], 1.0), ([other, one], -1.0)] {
            let video_llm = &mut self.models.video_llm;
            let yes = lead(video_llm.yes_or_no(self.stream, &[&close], &format!("Is the {name} {state}?"))?);
            let choice = format!("Is the {name} {state} or {opposite}?\nAnswer in one word.");
            let chosen = lead(video_llm.begins_with(self.stream, &[&close], &choice, states)?);
            self.note("states", json!({"state": state, "yes": yes, "chosen": chosen}));
            log_odds += sign * (WEIGHTS[0] * yes + WEIGHTS[1] * chosen);
        }
        Ok(log_odds)
    }

    fn about(&self, found: Found, finding: Finding, support: f32) -> Outcome {
        let keyframe = &self.memory.keyframes()[found.place.keyframe];
        Outcome {
            segment: Some([keyframe.t, keyframe.until]),
            keyframes: vec![found.place.keyframe],
            confidence: support * found.score,
            subject: Some(found),
            ..Outcome::new(finding, support)
        }
    }

    /// A door's or a lid's state shows best with its whole, so that is what is looked at.
    pub fn state(&mut self, thing: &Thing, states: [&'static str; 2], time: Option<&Time>) -> Result<Outcome, Halt> {
        let whole = thing.name().and_then(|name| self.models.lexicon.whole_and_part(name));
        let found = self.latest(&whole.map_or(thing.clone(), |(whole, _)| thing.renamed(whole)), time)?;
        // A fridge is open when its door is, but a desk is not when its drawer is.
        let own = thing.name().filter(|_| !whole.is_some_and(|(_, part)| ["door", "lid"].contains(&part)));
        let name = own.map_or(found.name.text.clone(), String::from);
        let probability = chance(self.compare(&found, &name, states)?);
        self.notes.insert("region".into(), json!(self.memory.detection(found.place).rect));
        let holds = [(probability, true), (1.0 - probability, false)].into_iter().find(|(support, _)| *support >= SURE);
        let finding = holds
            .map_or(Finding::YesOrNo(None), |(_, holds)| Finding::State { holds, state: states[usize::from(!holds)] });
        Ok(self.about(found, finding, holds.map_or(0.0, |(support, _)| support)))
    }

    /// "No" needs the landmark elsewhere in the picture, or the thing on something else.
    pub fn is_placed(&mut self, thing: &Thing, landmark: &Landmark, time: Option<&Time>) -> Result<Outcome, Halt> {
        let mut found = self.latest(thing, time)?;
        let view = self.scope_of_one_view(found.place.keyframe);
        let placed = Thing { landmarks: vec![Landmark { required: true, ..landmark.clone() }], ..Thing::default() };
        let is_met = match self.demands(&placed, Some(&found.name), &view) {
            Ok(scope) => Some(scope.is_met(found.place)),
            Err(Halt::Missing(_)) => None,
            Err(halt) => return Err(halt),
        };
        let rests =
            matches!(landmark.placing, Placing::By(crate::message::Relation::On | crate::message::Relation::In));
        let name = self.name(landmark.thing.name().ok_or(Missing::Referent).map_err(Halt::Undecided)?)?;
        let is_landmark =
            |(_, support): &(_, String)| name.known_as.iter().any(|text| super::nouns::share_a_word(text, support));
        let is_on_it = found
            .location
            .as_ref()
            .filter(|(relation, _)| rests && *relation != crate::message::Relation::NextTo)
            .map(is_landmark);
        let Some(holds) = is_on_it.or(is_met) else {
            let missing = Missing::Thing { name: name.text.clone(), own: false, bound: super::outcome::Bound::Time };
            return Err(Halt::Undecided(missing));
        };
        if let (true, Placing::By(relation)) = (holds, landmark.placing) {
            found.location = Some((relation, name.text.clone()));
        }
        let support = if is_on_it == is_met { 0.9 } else { 0.7 };
        let finding = Finding::Presence { seen: Some(holds), definite: true };
        Ok(Outcome { found: vec![found.clone()], ..self.about(found, finding, support) })
    }
}
