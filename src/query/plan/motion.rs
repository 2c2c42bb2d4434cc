//! Builds a [`MotionQuestion`] from the labelled spans of a reading.

use std::ops::Range;

use super::things::ThingNode;
use super::{AnswerOption, Measure, MotionClaim, MotionQuestion, Mover, ThingSpec};
use crate::Direction;
use crate::query::reading::{Comparison, Form, Mark, Reading, Reference, Span, SpanKind, Tense, Way, options};

/// The instance that `span` singles out, if it does. "The right one" is of the kind that was named before it.
fn described(span: &Span, nodes: &[ThingNode]) -> Option<Mover> {
    let index = nodes.iter().position(|node| node.span == *span)?;
    let mut thing = nodes[index].thing.clone();
    if thing.spec == ThingSpec::Anything {
        let kind = nodes[..index].iter().rev().chain(nodes).find(|node| matches!(node.thing.spec, ThingSpec::Named(_)));
        thing.spec = kind.map_or(ThingSpec::Anything, |node| node.thing.spec.clone());
    }
    let is_bare = thing.attributes.is_empty() && thing.landmarks.is_empty() && thing.excluded.is_empty();
    (!is_bare && matches!(thing.spec, ThingSpec::Named(_) | ThingSpec::Anything))
        .then(|| Mover::Described(thing.into()))
}

impl MotionClaim {
    fn of(reading: &Reading, mut spans: Vec<&Span>, nodes: &[ThingNode]) -> Self {
        use Direction::*;
        spans.sort_by_key(|span| (span.values.mark != Some(Mark::Prior), span.values.mark == Some(Mark::Than)));
        let mut claim = Self::default();
        for span in spans {
            let values = span.values;
            let instance = described(span, nodes);
            match (span.kind, values.reference) {
                (SpanKind::Camera, _) => claim.movers.push(Mover::Camera),
                (SpanKind::Target, _) if instance.is_some() => claim.movers.extend(instance),
                (SpanKind::Target, None) => claim.movers.push(Mover::Named(reading.words(&span.bytes))),
                (SpanKind::Target, Some(Reference::Person)) => claim.movers.push(Mover::Named("person".into())),
                (SpanKind::Target, Some(Reference::It)) => claim.movers.push(Mover::Earlier),
                (SpanKind::Target, Some(Reference::What)) => claim.movers.push(Mover::Unknown),
                (SpanKind::Target, _) => claim.movers.push(Mover::Object),
                (SpanKind::Negation, _) => claim.negated = true,
                (SpanKind::Unmeasured, _) => claim.unmeasured = true,
                _ => {}
            }
            match values.way.filter(|_| span.kind == SpanKind::Way) {
                Some(Way::Towards(direction)) => claim.directions.push(direction),
                Some(Way::Horizontal) => claim.either = Some([Left, Right]),
                Some(Way::Vertical) => claim.either = Some([Up, Down]),
                Some(Way::Zoom) => claim.either = Some([Forward, Backward]),
                Some(Way::Spin) => claim.spin = true,
                Some(Way::Still) => claim.still = true,
                None => {}
            }
            if let Some(comparison) = values.comparison {
                claim.add_comparison(comparison);
            }
            let is_compared = values.mark == Some(Mark::Than) && !reading.is_taken_along(span.bytes.start);
            claim.between_movers |= is_compared && matches!(span.kind, SpanKind::Target | SpanKind::Camera);
            claim.ordinals.extend(values.ordinal);
            claim.choice = claim.choice.or(values.choice);
        }
        claim.directions.dedup();
        claim.ordinals.dedup();
        claim.spin |= claim.directions.iter().any(|way| matches!(way, Clockwise | Anticlockwise));
        claim
    }

    fn add_comparison(&mut self, comparison: Comparison) {
        use Comparison::*;
        let is_amount = matches!(comparison, Speed | Distance);
        // In "was its speed higher?" the comparison says more than the measure's name.
        if self.comparison.is_none() || (self.amount && !is_amount) {
            let is_speed = matches!(comparison, Faster | Slower | SameSpeed | Speed);
            let measure = if is_speed { Measure::Speed } else { Measure::Distance };
            self.comparison = Some((measure, !matches!(comparison, Slower | Less)));
            self.same = matches!(comparison, SameSpeed | SameDistance);
            self.amount = is_amount;
        }
    }
}

impl MotionQuestion {
    /// The measure that is compared or asked for, and whether more of it is meant.
    pub fn comparison(&self) -> Option<(Measure, bool)> {
        self.stem.comparison.or_else(|| self.options.iter().find_map(|offer| offer.claim.comparison))
    }

    /// The question, and the byte ranges of the words that it ignores. `nodes` are the reading's things, with their
    /// modifiers attached.
    pub(super) fn of(reading: &Reading, nodes: &[ThingNode]) -> (Self, Vec<Range<usize>>) {
        let layout = options(&reading.text);
        let claim = |bytes: &Range<usize>| {
            MotionClaim::of(
                reading,
                reading.spans.iter().filter(|span| bytes.contains(&span.bytes.start)).collect(),
                nodes,
            )
        };
        let stem = claim(&(0..layout.first().map_or(reading.text.len(), |(_, bytes)| bytes.start)));
        let offer = |(letter, bytes): &(char, Range<usize>)| AnswerOption {
            letter: *letter,
            text: reading.text[bytes.clone()].into(),
            claim: claim(bytes),
        };
        let offers: Vec<AnswerOption> = layout.iter().map(offer).collect();

        let offered = offers.iter().flat_map(|offer| &offer.claim.movers);
        // "Which cup moved? A. the left one B. the right one" leaves it open too.
        let is_chosen_among = |mover: &Mover| {
            let Mover::Named(name) = mover else { return false };
            offered.clone().any(|other| matches!(other, Mover::Described(thing) if thing.name() == Some(name)))
        };
        let named = Vec::from_iter(stem.movers.iter().filter(|mover| !is_chosen_among(mover)));
        let is_open = named.iter().all(|mover| **mover == Mover::Unknown);
        let mut movers: Vec<Mover> = Vec::new();
        for mover in named.into_iter().chain(offered.filter(|mover| is_open || **mover == Mover::Camera)) {
            // "It" after a name is that thing again.
            if !movers.contains(mover)
                && (*mover != Mover::Earlier || movers.iter().all(|known| *known == Mover::Camera))
            {
                movers.push(mover.clone());
            }
        }
        // "Which cup was faster, the left one or the right one?"
        let kinds =
            movers.iter().filter_map(|mover| if let Mover::Described(thing) = mover { thing.name() } else { None });
        if let [first, second] = Vec::from_iter(kinds.map(|name| Mover::Named(name.into()))).as_slice() {
            movers.retain(|mover| mover != first || mover != second);
        }
        // "What moved, the cat or the dog?"
        if movers.iter().filter(|mover| **mover != Mover::Unknown).count() > 1 {
            movers.retain(|mover| *mover != Mover::Unknown);
        }
        // "Did the hand with the cup go farther the first time?" is about one mover.
        if stem.comparison.is_some() && !stem.ordinals.is_empty() && !stem.between_movers {
            movers.truncate(1);
        }
        if movers.is_empty() {
            movers.push(Mover::Object);
        }

        let describes = movers.iter().any(|mover| matches!(mover, Mover::Described(_)));
        let is_dropped = |span: &&Span| {
            use SpanKind::*;
            matches!(span.kind, Recent | Sighting | Action | Movement)
                || !describes && matches!(span.kind, Attribute | Landmark | Excluded)
        };
        let question = Self {
            text: reading.text.clone(),
            yes_or_no: reading.form == Form::MotionCheck,
            present: reading.tense == Some(Tense::Now) && stem.ordinals.is_empty(),
            stem,
            options: offers,
            movers,
        };
        (question, reading.spans.iter().filter(is_dropped).map(|span| span.bytes.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::plan::Thing;
    use crate::query::plan::things::ThingNodes;
    use crate::query::reading::{Choice, Ordinal, marked};

    fn question(markup: &str) -> MotionQuestion {
        let reading = marked(Form::MotionAsk, markup);
        MotionQuestion::of(&reading, &ThingNodes::of(&reading).join()).0
    }

    #[test]
    fn one_stands_for_the_kind_that_was_named() {
        let cup = |side: &str| {
            Mover::Described(
                Thing { attributes: vec![side.into()], ..Thing::new(ThingSpec::Named("cup".into())) }.into(),
            )
        };
        for markup in [
            "is the [left=A] [cup=T] [faster=K faster] than the [right=A] [one=T any than]?",
            "which [cup=T] was [faster=K faster], the [left=A] [one=T any] or the [right=A] [one=T any]?",
            "Which [cup=T] moved? A. the [left=A] [one=T any] B. the [right=A] [one=T any]",
        ] {
            assert_eq!(question(markup).movers, [cup("left"), cup("right")], "{markup}");
        }
    }

    #[test]
    fn a_held_thing_is_not_compared_with_its_holder() {
        let movers = |markup| question(markup).movers.len();
        assert_eq!(movers("was the [man=T] carrying a [box=T than] [faster=K faster] the [first=N first] time?"), 1);
        assert_eq!(movers("the [first=N first] time, was the [man=T] pushing [faster=K faster] than [Jo=T than]?"), 2);
    }

    #[test]
    fn slots_are_put_in_the_order_that_is_meant() {
        let stem = question("did it go [left=V left] after going [up=V up prior]?").stem;
        assert_eq!(stem.directions, [Direction::Up, Direction::Left]);
        let stem = question("compared to the [first=N first than], was the [second=N second] [slower=K slower]?").stem;
        assert_eq!(
            (stem.comparison, stem.ordinals),
            (Some((Measure::Speed, false)), vec![Ordinal::Second, Ordinal::First])
        );
    }

    #[test]
    fn options_name_the_movers_that_the_stem_leaves_open() {
        let asked = question("[What=T what] moves? A) the [camera=C] B) the [cat=T] C) [both=Y both]");
        assert_eq!(asked.movers, [Mover::Camera, Mover::Named("cat".into())]);
        assert_eq!((&asked.options[1].text[..], asked.options[2].claim.choice), ("the cat", Some(Choice::Both)));
        assert_eq!(question("Where does the [cup=T] go? A. [it=T it] [stays=V still] B. [up=V up]").movers.len(), 1);
    }
}
