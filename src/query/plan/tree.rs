//! Converts a typed plan to the JSON tree of modules that clients know, and can send back.

use super::{Plan, Quantity, Question, Sighting, Thing, ThingSpec, Time};
use crate::message::Plan as Tree;
use crate::query::reading::Placement;

impl Thing {
    /// The equivalent tree, or `None` if the modules cannot express it.
    fn tree(&self) -> Option<Box<Tree>> {
        let mut of = Box::new(match &self.spec {
            _ if self.quantity != Quantity::One || !self.excluded.is_empty() => return None,
            ThingSpec::Named(name) => Tree::Locate { name: name.clone() },
            ThingSpec::Purpose(purpose) => Tree::Task { text: purpose.text.clone() },
            ThingSpec::Anything => Tree::Anything {},
            _ => return None,
        });
        for attribute in &self.attributes {
            of = Tree::Describe { of, attribute: attribute.clone(), about: None }.into();
        }
        for landmark in &self.landmarks {
            let Placement::By(relation) = landmark.placement else { return None };
            of = Tree::Relate { of, relation, anchor: landmark.thing.tree()?, about: None }.into();
        }
        for time in &self.times {
            of = Tree::During { of, when: time.tree()? }.into();
        }
        Some(match self.sighting {
            Some(Sighting::First) => Tree::First { of }.into(),
            Some(Sighting::Last) => Tree::Last { of }.into(),
            None => of,
        })
    }
}

impl Time {
    fn tree(&self) -> Option<Box<Tree>> {
        Some(Box::new(match self {
            &Self::Span([start, end]) => Tree::Span { start, end },
            &Self::Recent(seconds) => Tree::Recent { seconds },
            Self::Seen(thing) => Tree::Seen { of: thing.tree()? },
            Self::Action(text) => Tree::Action { text: text.clone() },
            &Self::Movement(subject, direction) => Tree::Movement { subject, direction },
            Self::Before(time) => Tree::Before { of: time.tree()? },
            Self::After(time) => Tree::After { of: time.tree()? },
            Self::Between(from, to) => Tree::Between { from: from.tree()?, to: to.tree()? },
        }))
    }
}

impl Question {
    fn tree(&self) -> Option<Box<Tree>> {
        let when = match &self.time {
            Some(time) => Some(time.tree()?),
            None => None,
        };
        let region = self.subject.as_ref().and_then(Thing::tree);
        Some(Tree::Answer { question: self.text.trim().into(), when, region }.into())
    }
}

impl Plan {
    /// The equivalent tree. A plan that the modules cannot express is given as the query's `text`, which the reader
    /// will read the same way again.
    pub fn tree(&self, text: &str) -> Tree {
        let exact = match self {
            Self::Find(things) if things.len() == 1 => things[0].tree(),
            Self::Recall(thing) => thing.tree(),
            Self::When(time) => time.tree(),
            Self::Question(question) | Self::Presence(_, question) => question.tree(),
            Self::State(.., question) => question.tree(),
            _ => None,
        };
        let text = text.to_owned();
        match (exact.filter(|tree| tree.check().is_ok()), self) {
            (Some(tree), _) => *tree,
            (_, Self::Motion(_)) => Tree::Motion { question: text },
            (
                _,
                Self::Question(_)
                | Self::Presence(..)
                | Self::When(_)
                | Self::State(..)
                | Self::Placed(..)
                | Self::Handled(..),
            ) => Tree::Answer { question: text, when: None, region: None },
            _ => Tree::Task { text },
        }
    }
}
