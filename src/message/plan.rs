//! A plan: a tree of modules that find a time, find things, or answer in words. docs/plans.md is the reference.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::query::check_text;
use super::{Direction, Subject};
use crate::{Error, Result};

/// The most modules in one plan.
pub const MAX_PLAN_STEPS: usize = 16;

/// How a thing lies to another, in the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Relation {
    NextTo,
    LeftOf,
    RightOf,
    Above,
    Below,
    On,
    In,
    Behind,
    InFrontOf,
}

/// One module, with those that it calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "module", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Plan {
    /// A time, as `t`.
    Span { start: f64, end: f64 },
    /// The last so many seconds.
    Recent { seconds: f64 },
    /// The time for which a thing was in view.
    Seen { of: Box<Plan> },
    /// The time of an action, such as "pouring water".
    Action { text: String },
    /// The time of the latest such movement.
    Movement { subject: Subject, direction: Option<Direction> },
    /// All the time before another.
    Before { of: Box<Plan> },
    /// All the time after another.
    After { of: Box<Plan> },
    /// The time that lies between two others.
    Between { from: Box<Plan>, to: Box<Plan> },
    /// The things that a task needs.
    Task { text: String },
    /// The thing with this name.
    Locate { name: String },
    /// The most prominent thing.
    Anything {},
    /// Things that lie in a relation to the anchor. With `about`, a task's other named objects are exempt.
    Relate { of: Box<Plan>, relation: Relation, anchor: Box<Plan>, about: Option<String> },
    /// Things of a colour, size, position or material. `about` is as for [`Plan::Relate`].
    Describe { of: Box<Plan>, attribute: String, about: Option<String> },
    /// Things that were seen within a time.
    During { of: Box<Plan>, when: Box<Plan> },
    /// Things, where they were first seen.
    First { of: Box<Plan> },
    /// Things, where they were last seen.
    Last { of: Box<Plan> },
    /// The Video-LLM's answer from frames of a time, a crop of a thing, and a summary of everything.
    Answer { question: String, when: Option<Box<Plan>>, region: Option<Box<Plan>> },
    /// An answer from measured movements.
    Motion { question: String },
}

/// The type of a module's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gives {
    Time,
    Things,
    Words,
}

impl Plan {
    /// Reads a tree, or an answer's whole `plan`, and checks it.
    pub fn from_json(mut json: serde_json::Value) -> Result<Self> {
        let tree = json.get_mut("tree").map(serde_json::Value::take).unwrap_or(json);
        let plan =
            Self::deserialize(tree).map_err(|error| Error::Query(format!("the plan cannot be read: {error}")))?;
        plan.check().map(|()| plan)
    }

    pub(crate) fn gives(&self) -> Gives {
        use Plan::*;
        match self {
            Span { .. } | Recent { .. } | Seen { .. } | Action { .. } | Movement { .. } => Gives::Time,
            Before { .. } | After { .. } | Between { .. } => Gives::Time,
            Task { .. } | Locate { .. } | Anything {} | Relate { .. } | Describe { .. } => Gives::Things,
            During { .. } | First { .. } | Last { .. } => Gives::Things,
            Answer { .. } | Motion { .. } => Gives::Words,
        }
    }

    /// The modules that it calls, and what it needs from each.
    fn inputs(&self) -> Vec<(&Self, Gives)> {
        use Gives::*;
        match self {
            Self::Seen { of } | Self::Describe { of, .. } | Self::First { of } | Self::Last { of } => {
                vec![(of, Things)]
            }
            Self::Before { of } | Self::After { of } => vec![(of, Time)],
            Self::Between { from, to } => vec![(from, Time), (to, Time)],
            Self::Relate { of, anchor, .. } => vec![(of, Things), (anchor, Things)],
            Self::During { of, when } => vec![(of, Things), (when, Time)],
            Self::Answer { when, region, .. } => {
                when.iter().map(|when| (&**when, Time)).chain(region.iter().map(|region| (&**region, Things))).collect()
            }
            _ => Vec::new(),
        }
    }

    /// This module and all below it.
    pub(crate) fn modules(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.inputs().into_iter().flat_map(|(input, _)| input.modules())).collect()
    }

    pub(crate) fn name(&self) -> String {
        serde_json::json!(self)["module"].as_str().unwrap_or_default().into()
    }

    /// The modules' names, each before those that it calls.
    pub(crate) fn outline(&self) -> String {
        self.modules().into_iter().map(Self::name).collect::<Vec<_>>().join(" ")
    }

    /// The words that it works on.
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Action { text } | Self::Task { text } | Self::Locate { name: text } => Some(text),
            Self::Describe { attribute: text, .. } => Some(text),
            Self::Answer { question: text, .. } | Self::Motion { question: text } => Some(text),
            _ => None,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let modules = self.modules();
        let refuse = |why: String| Err(Error::Query(format!("the plan {why}")));
        if modules.len() > MAX_PLAN_STEPS {
            return refuse(format!("has {} modules; the limit is {MAX_PLAN_STEPS}", modules.len()));
        }
        for module in modules {
            let name = module.name();
            module.text().map_or(Ok(()), |text| check_text(text, &format!("the text of the plan's {name}")))?;
            if let Some((input, needed)) = module.inputs().into_iter().find(|(input, needed)| input.gives() != *needed)
            {
                let needed = if needed == Gives::Time { "a time" } else { "things" };
                return refuse(format!(
                    "gives {} to {name}, where a module that finds {needed} is needed",
                    input.name()
                ));
            }
            let forwards = match *module {
                Self::Span { start, end } => start <= end,
                Self::Recent { seconds } => seconds >= 0.0,
                _ => true,
            };
            if !forwards {
                return refuse(format!("has a {name} that ends before it starts"));
            }
        }
        Ok(())
    }
}
