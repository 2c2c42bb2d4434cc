//! A typed plan in the modules that clients know, which can be sent back.

use super::{Plan, Quantity, Question, Sighting, Thing, Time, What};
use crate::message::Plan as Tree;
use crate::query::reading::Placing;

impl Thing {
    /// There is none where the modules cannot say it.
    fn tree(&self) -> Option<Box<Tree>> {
        let mut of = Box::new(match &self.what {
            _ if self.quantity != Quantity::One || !self.excluded.is_empty() => return None,
            What::Named(name) => Tree::Locate { name: name.clone() },
            What::Purpose(purpose) => Tree::Task { text: purpose.text.clone() },
            What::Anything => Tree::Anything {},
            _ => return None,
        });
        for attribute in &self.attributes {
            of = Tree::Describe { of, attribute: attribute.clone(), about: None }.into();
        }
        for landmark in &self.landmarks {
            let Placing::By(relation) = landmark.placing else { return None };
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
        let when = self.time.as_ref().map_or(Some(None), |time| time.tree().map(Some))?;
        let region = self.subject.as_ref().and_then(Thing::tree);
        Some(Tree::Answer { question: self.text.trim().into(), when, region }.into())
    }
}

impl Plan {
    /// What the modules cannot say is given as `text`, the query, which the reader will read the same way again.
    pub fn tree(&self, text: &str) -> Tree {
        let exact = match self {
            Self::Find(things) if things.len() == 1 => things[0].tree(),
            Self::QueryEngine(thing) => thing.tree(),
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
