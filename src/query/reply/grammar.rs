//! Small pieces of English that the replies share.

use crate::message::Relation;
use crate::query::reading::Placement;

/// Capitalises `words`, and adds a full stop unless they already end a sentence.
pub fn sentence(words: &str) -> String {
    let mut letters = words.chars();
    let stop = (!words.ends_with(['.', '!', '?', '…'])).then_some('.');
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(stop).collect()
}

/// Joins items as "a, b and c".
pub fn list(mut items: Vec<String>) -> String {
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// A location in words, such as "on the sofa".
pub fn location_phrase(placement: Placement, landmark: &str) -> String {
    let preposition = match placement {
        Placement::At => "at",
        Placement::By(Relation::NextTo) => "next to",
        Placement::By(Relation::LeftOf) => "to the left of",
        Placement::By(Relation::RightOf) => "to the right of",
        Placement::By(Relation::Above) => "above",
        Placement::By(Relation::Below) => "under",
        Placement::By(Relation::On) => "on",
        Placement::By(Relation::In) => "in",
        Placement::By(Relation::Behind) => "behind",
        Placement::By(Relation::InFrontOf) => "in front of",
    };
    format!("{preposition} the {landmark}")
}
