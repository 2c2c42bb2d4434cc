//! Lowers the JSON tree that a client sent to a typed plan. Any text in the tree goes through the reader.

use super::{Landmark, Plan, Planned, Sighting, Thing, ThingSpec, Time, plan};
use crate::Result;
use crate::message::{Gives, Intent, Plan as Tree};
use crate::query::nouns::share_a_word;
use crate::query::reading::{Form, Placement, Reading};

/// A function that gives the likeliest reading of some text, among the forms that are allowed.
type Read<'a> = &'a mut dyn FnMut(&str, fn(Form) -> bool) -> Result<Reading>;

struct Lowering<'a> {
    read: Read<'a>,
    dropped: Vec<String>,
    /// The form of the last text that was read.
    form: Form,
}

/// The things that a constraint applies to. With `about`, a task's other named things are exempt.
fn subject_to<'t>(things: &'t mut [Thing], about: &'t Option<String>) -> impl Iterator<Item = &'t mut Thing> {
    things.iter_mut().filter(|thing| {
        about.as_deref().zip(thing.name()).is_none_or(|(about, name)| share_a_word(&about.to_lowercase(), name))
    })
}

impl Lowering<'_> {
    fn text(&mut self, text: &str, allowed: fn(Form) -> bool) -> Result<Plan> {
        let reading = (self.read)(text, allowed)?;
        let planned = plan(&reading);
        self.form = reading.form;
        self.dropped.extend(planned.dropped);
        Ok(planned.plan)
    }

    fn first(&mut self, tree: &Tree) -> Result<Thing> {
        Ok(self.things(tree)?.into_iter().next().unwrap_or_default())
    }

    fn things(&mut self, tree: &Tree) -> Result<Vec<Thing>> {
        let mut things = match tree {
            Tree::Task { text } => match self.text(text, |form| form == Form::Find)? {
                Plan::Find(things) => things,
                _ => Vec::new(),
            },
            Tree::Locate { name } => vec![Thing::new(ThingSpec::Named(name.trim().to_lowercase()))],
            Tree::Relate { of, .. } | Tree::Describe { of, .. } | Tree::During { of, .. } => self.things(of)?,
            Tree::First { of } | Tree::Last { of } => self.things(of)?,
            _ => vec![Thing::default()],
        };
        match tree {
            Tree::Relate { relation, anchor, about, .. } => {
                let landmark =
                    Landmark { placement: Placement::By(*relation), thing: self.first(anchor)?, required: true };
                // A task's text may name the anchor too, and then that is not one of the task's objects.
                let is_anchor = |thing: &Thing| thing.name().is_some() && thing.spec == landmark.thing.spec;
                let is_kept = |(at, thing): &(usize, Thing)| *at == 0 || !is_anchor(thing);
                things = things.into_iter().enumerate().filter(is_kept).map(|(_, thing)| thing).collect();
                for thing in subject_to(&mut things, about) {
                    thing.landmarks.retain(|known| known.required || !is_anchor(&known.thing));
                    thing.landmarks.push(landmark.clone());
                }
            }
            Tree::Describe { attribute, about, .. } => {
                let attribute = attribute.trim().to_lowercase();
                let lacking = subject_to(&mut things, about).filter(|thing| !thing.attributes.contains(&attribute));
                lacking.for_each(|thing| thing.attributes.push(attribute.clone()));
            }
            Tree::During { when, .. } => {
                let time = self.time(when)?;
                things.iter_mut().for_each(|thing| thing.times.push(time.clone()));
            }
            Tree::First { .. } => things.iter_mut().for_each(|thing| thing.sighting = Some(Sighting::First)),
            Tree::Last { .. } => things.iter_mut().for_each(|thing| thing.sighting = Some(Sighting::Last)),
            _ => {}
        }
        Ok(things)
    }

    fn time(&mut self, tree: &Tree) -> Result<Time> {
        Ok(match tree {
            &Tree::Span { start, end } => Time::Span([start, end]),
            &Tree::Recent { seconds } => Time::Recent(seconds),
            Tree::Seen { of } => Time::Seen(self.first(of)?.into()),
            &Tree::Movement { subject, direction } => Time::Movement(subject, direction),
            Tree::Before { of } => Time::Before(self.time(of)?.into()),
            Tree::After { of } => Time::After(self.time(of)?.into()),
            Tree::Between { from, to } => Time::Between(self.time(from)?.into(), self.time(to)?.into()),
            _ => Time::Action(tree.text().unwrap_or_default().into()),
        })
    }

    fn answer(&mut self, text: &str, when: Option<&Tree>, region: Option<&Tree>) -> Result<Plan> {
        let time = when.map(|when| self.time(when)).transpose()?;
        let region = region.map(|region| self.first(region)).transpose()?;
        let mut plan = self.text(text, |form| matches!(form, Form::Exists | Form::Verify | Form::Question))?;
        if let Plan::Presence(things, _) = &mut plan {
            things.iter_mut().for_each(|thing| thing.times.extend(time.clone()));
        }
        match &mut plan {
            Plan::State(thing, _, question) | Plan::Placed(thing, _, question) => {
                question.time = time.clone().or(question.time.take());
                *thing = region.clone().unwrap_or(thing.clone());
            }
            Plan::Handled(_, thing, _) => thing.times.extend(time.clone()),
            _ => {}
        }
        if let Plan::Presence(_, question) | Plan::Question(question) = &mut plan {
            question.time = time.or(question.time.take());
            if region.is_some() {
                question.subject = region;
                return Ok(Plan::Question(question.clone()));
            }
        }
        Ok(plan)
    }
}

/// The typed plan for `tree`, and the form of query that it amounts to.
pub fn from_client(tree: &Tree, read: Read) -> Result<(Planned, Form)> {
    let mut lowering = Lowering { read, dropped: Vec::new(), form: Form::Find };
    let plan = match tree {
        // A task is read as a request for objects, or as something that is not a search, but never as a question.
        Tree::Task { text } => lowering.text(text, |form| {
            form == Form::Identify || !matches!(form.intent(), Intent::Verify | Intent::Question | Intent::Motion)
        })?,
        Tree::Motion { question } => lowering.text(question, |form| form.intent() == Intent::Motion)?,
        Tree::Answer { question, when, region } => lowering.answer(question, when.as_deref(), region.as_deref())?,
        _ if tree.gives() == Gives::Time => Plan::When(lowering.time(tree)?),
        _ => Plan::Find(lowering.things(tree)?),
    };
    let form = if let Plan::When(_) = plan { Form::When } else { lowering.form };
    Ok((Planned { plan, mentions: Vec::new(), dropped: lowering.dropped }, form))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::query::reading::marked;

    #[test]
    fn a_relation_binds_the_thing_that_it_is_about_and_its_anchor_is_no_object() {
        let task = json!({"module": "task", "text": "words"});
        let anchor = json!({"module": "locate", "name": "Desk"});
        let tree = json!({"module": "relate", "relation": "on", "of": task, "anchor": anchor, "about": "Cups"});
        let mut read = |_: &str, _| Ok(marked(Form::Find, "[tea cup=T] [desk=D] [spoon=U]"));
        let Plan::Find(things) = from_client(&Tree::from_json(tree).unwrap(), &mut read).unwrap().0.plan else {
            panic!()
        };
        let found = Vec::from_iter(things.iter().map(|thing| (thing.name().unwrap(), thing.landmarks.len())));
        assert_eq!(found, [("tea cup", 1), ("spoon", 0)]);
        assert!(things[0].landmarks[0].required);
    }
}
