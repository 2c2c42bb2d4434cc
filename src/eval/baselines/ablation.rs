//! Ablations: answering with one step of the reasoning switched off.

use crate::query::Strategy;

/// A part of the reasoning that [`Settings::without`](crate::Settings::without) can switch off, to measure what it adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Ablation {
    /// Parsing relations, attributes and times. Without it a query is one plain task or question.
    Parser,
    /// The verifier's second look at an object that is in doubt.
    Check,
    /// Trying other plans when the first has low confidence.
    Reflection,
}

impl Ablation {
    /// Returns `strategy` with this step switched off.
    pub(crate) fn apply(self, strategy: Strategy) -> Strategy {
        match self {
            Self::Parser => Strategy { uses_constraints: false, ..strategy },
            Self::Check => Strategy { takes_second_looks: false, ..strategy },
            Self::Reflection => Strategy { tries_alternatives: false, ..strategy },
        }
    }
}
