//! Attaches attributes, quantities, landmarks and exclusions to the things of a reading.

use std::ops::Range;

use super::{Landmark, Purpose, Quantity, Thing, ThingSpec};
use crate::message::{Mention, Role};
use crate::query::reading::{Mark, Placement, Reading, Reference, Span, SpanKind, numbers};

/// A thing, with the span of words that gives it.
pub struct ThingNode {
    pub span: Span,
    pub thing: Thing,
    /// Attributes that it must not have.
    excluded_attributes: Vec<String>,
}

impl ThingNode {
    /// Whether the answer is to return it, unlike a landmark or an exclusion.
    fn is_sought(&self) -> bool {
        matches!(self.span.kind, SpanKind::Target | SpanKind::Tool | SpanKind::Destination)
    }
}

/// A reading's things in the order of its text, before landmarks and exclusions are attached to them.
pub struct ThingNodes<'a> {
    reading: &'a Reading,
    pub nodes: Vec<ThingNode>,
    /// Words that found no place in the plan.
    pub dropped: Vec<Range<usize>>,
}

fn spec(reading: &Reading, span: &Span) -> ThingSpec {
    let name = reading.words(&span.bytes);
    match span.values.reference {
        None => ThingSpec::Named(name),
        Some(Reference::Person) => ThingSpec::Person(reading.text[span.bytes.clone()].into()),
        Some(Reference::Any | Reference::What) => ThingSpec::Anything,
        Some(Reference::It) => ThingSpec::Earlier,
        // The span is "other one" or "another" itself, unless the word stands before it.
        Some(Reference::Other) => {
            ThingSpec::Another(Some(name).filter(|name| !name.contains("other") && name != "one"))
        }
    }
}

fn within(inner: &Range<usize>, outer: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl<'a> ThingNodes<'a> {
    pub fn of(reading: &'a Reading) -> Self {
        let node = |span: &Span| {
            let role = match span.kind {
                SpanKind::Target => Role::Target,
                SpanKind::Tool => Role::Tool,
                SpanKind::Destination => Role::Destination,
                SpanKind::Excluded => Role::Excluded,
                _ => Role::Landmark,
            };
            ThingNode {
                span: span.clone(),
                thing: Thing { role, ..Thing::new(spec(reading, span)) },
                excluded_attributes: Vec::new(),
            }
        };
        let nodes = reading.spans.iter().filter(|span| span.kind.is_thing()).map(node).collect();
        let mut things = Self { reading, nodes, dropped: Vec::new() };
        things.mark_possessives();
        for (index, span) in reading.spans.iter().enumerate() {
            if matches!(span.kind, SpanKind::Attribute | SpanKind::Quantity) {
                things.modify(index);
            }
        }
        things
    }

    /// The index of the node that the span at `index` modifies, if only other modifiers stand between the two.
    fn modified(&self, index: usize) -> Option<usize> {
        let spans = &self.reading.spans[index..];
        let count =
            spans.iter().take_while(|span| matches!(span.kind, SpanKind::Attribute | SpanKind::Quantity)).count();
        let adjoin = |pair: &[Span]| {
            let between = &self.reading.text[pair[0].bytes.end..pair[1].bytes.start];
            // "Two of the cups", and "the red and white cup".
            let max_gap_words =
                if pair[0].kind == SpanKind::Quantity { 2 } else { usize::from(pair[0].kind == pair[1].kind) };
            between.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).count()
                <= max_gap_words
        };
        let head = spans.get(count).filter(|_| spans[..=count].windows(2).all(adjoin))?;
        self.nodes.iter().position(|node| node.span == *head)
    }

    /// Marks the things that follow "my" as the user's own.
    fn mark_possessives(&mut self) {
        for (index, span) in self.reading.spans.iter().enumerate() {
            let before = self.reading.text[..span.bytes.start].split_whitespace().next_back();
            if let Some(at) =
                self.modified(index).filter(|_| before.is_some_and(|word| word.eq_ignore_ascii_case("my")))
            {
                self.nodes[at].thing.own = true;
            }
        }
    }

    /// Gives an attribute or a quantity to the thing that it stands before, or else to the last one before it.
    fn modify(&mut self, index: usize) {
        let span = &self.reading.spans[index];
        let earlier = self.nodes.iter().rposition(|node| node.span.bytes.end <= span.bytes.start);
        let in_need = self.reading.needs.iter().find(|need| within(&span.bytes, need));
        let owner = match (self.modified(index), in_need) {
            (Some(at), _) => Some(at),
            // "Something red to write with" describes the thing that is not named.
            (None, Some(need)) if earlier.is_none_or(|at| !self.nodes[at].is_sought()) => Some(self.need(need)),
            _ => earlier.or((!self.nodes.is_empty()).then_some(0)),
        };
        let Some(node) = owner.map(|at| &mut self.nodes[at]) else {
            self.dropped.push(span.bytes.clone());
            return;
        };
        let words = self.reading.words(&span.bytes);
        match (span.kind, span.values.mark, numbers::number(&words)) {
            (SpanKind::Attribute, Some(Mark::Not), _) => node.excluded_attributes.push(words),
            (SpanKind::Attribute, ..) => node.thing.attributes.push(words),
            (_, Some(Mark::All), _) if node.thing.quantity == Quantity::One => node.thing.quantity = Quantity::All,
            (.., Some(count)) if count >= 2.0 => node.thing.quantity = Quantity::Several(count as usize),
            _ => {}
        }
    }

    /// The index of the node for the unnamed thing that a step needs. The node is added if it is new.
    fn need(&mut self, bytes: &Range<usize>) -> usize {
        let start = bytes.start..bytes.start;
        if let Some(known) = self.nodes.iter().position(|node| node.span.bytes == start) {
            return known;
        }
        let implied =
            self.nodes.iter().any(|node| node.span.kind == SpanKind::Target && within(&node.span.bytes, bytes));
        let is_alone = self.reading.needs.len() <= 1 && self.nodes.iter().all(|node| !node.is_sought());
        let text = match (implied, is_alone) {
            (true, _) => format!("I need something to {}", self.reading.words(bytes)),
            // The rest of the query may say more about it.
            (_, true) => self.reading.text.clone(),
            _ => self.reading.words(bytes),
        };
        let mentioned_names = self.nodes.iter().filter_map(|node| Some(node.thing.name()?.to_owned())).collect();
        let thing =
            Thing { role: Role::Tool, ..Thing::new(ThingSpec::Purpose(Purpose { text, mentioned_names, implied })) };
        let at = self.nodes.partition_point(|node| node.span.bytes.start < bytes.start);
        let span = Span { bytes: start, kind: SpanKind::Tool, values: Default::default() };
        self.nodes.insert(at, ThingNode { span, thing, excluded_attributes: Vec::new() });
        at
    }

    /// Adds the unnamed thing of each step that needs one and names no tool.
    pub fn add_needs(&mut self) {
        for need in &self.reading.needs {
            let inside = |node: &ThingNode| within(&node.span.bytes, need) && !node.span.bytes.is_empty();
            // In "the one that keeps food cold", "one" is the needed thing itself.
            self.nodes.retain(|node| !(inside(node) && node.is_sought() && node.thing == Thing::default()));
            if !self.nodes.iter().any(|node| inside(node) && node.span.kind == SpanKind::Tool) {
                self.need(need);
            }
        }
    }

    /// Adds the whole text as a purpose.
    pub fn add_whole_as_purpose(&mut self) {
        self.need(&(0..self.reading.text.len()));
    }

    /// Adds an unnamed target at the start, for the landmarks to narrow.
    pub fn add_anything(&mut self) {
        let span = Span { bytes: 0..0, kind: SpanKind::Target, values: Default::default() };
        self.nodes.insert(0, ThingNode { span, thing: Thing::default(), excluded_attributes: Vec::new() });
    }

    pub fn has_sought(&self) -> bool {
        self.nodes.iter().any(ThingNode::is_sought)
    }

    /// The things that the text speaks of, for `egosense parse`.
    pub fn mentions(&self) -> Vec<Mention> {
        let mut mentions = Vec::new();
        for node in self.nodes.iter().filter(|node| node.span.kind != SpanKind::Purpose && !node.span.bytes.is_empty())
        {
            let name = self.reading.words(&node.span.bytes);
            if node.thing.spec != ThingSpec::Anything || !node.thing.attributes.is_empty() {
                let attributes = node.thing.attributes.clone();
                mentions.push(Mention { name: name.clone(), role: node.thing.role, attributes });
            }
            if !node.excluded_attributes.is_empty() {
                mentions.push(Mention { name, role: Role::Excluded, attributes: node.excluded_attributes.clone() });
            }
        }
        mentions
    }

    /// The thing that the landmark at `index` locates: the last one before it, or else the first that is searched for.
    fn located_by(&self, index: usize) -> Option<usize> {
        let is_implied = |node: &ThingNode| matches!(&node.thing.spec, ThingSpec::Purpose(purpose) if purpose.implied);
        let can_be_placed = |node: &ThingNode| node.span.kind != SpanKind::Landmark && !is_implied(node);
        let earlier =
            self.nodes[..index].iter().rposition(|node| can_be_placed(node) && node.span.kind != SpanKind::Purpose);
        earlier.or_else(|| self.nodes.iter().position(|node| node.is_sought() && can_be_placed(node)))
    }

    /// Attaches landmarks and exclusions to their things. It returns the things to search for, and those that mark a
    /// time.
    pub fn join(&mut self) -> Vec<ThingNode> {
        for node in &mut self.nodes {
            let unwanted = |word: String| Thing { attributes: vec![word], ..Thing::default() };
            node.thing.excluded.extend(node.excluded_attributes.drain(..).map(unwanted));
        }
        for index in
            (0..self.nodes.len()).filter(|&at| self.nodes[at].span.kind == SpanKind::Landmark).collect::<Vec<_>>()
        {
            let placement = self.nodes[index].span.values.relation.unwrap_or(Placement::At);
            let landmark = Landmark { placement, thing: self.nodes[index].thing.clone(), required: false };
            match self.located_by(index) {
                Some(at) => self.nodes[at].thing.landmarks.push(landmark),
                None => self.dropped.push(self.nodes[index].span.bytes.clone()),
            }
        }
        let (excluded, mut kept): (Vec<ThingNode>, Vec<ThingNode>) =
            self.nodes.drain(..).partition(|node| node.span.kind == SpanKind::Excluded);
        for ThingNode { span, thing, .. } in excluded {
            let distance = |node: &&mut ThingNode| node.span.bytes.start.abs_diff(span.bytes.start);
            let sought = kept.iter_mut().filter(|node| node.is_sought());
            // A named exclusion applies to every thing. "Not the red one" applies only to the thing nearest to it in
            // the text.
            let owners: Vec<&mut ThingNode> = if thing.name().is_some() {
                sought.collect()
            } else {
                sought.min_by_key(distance).into_iter().collect()
            };
            if owners.is_empty() {
                self.dropped.push(span.bytes);
            }
            for node in owners {
                node.thing.excluded.push(thing.clone());
            }
        }
        kept.retain(|node| node.is_sought() || node.span.kind == SpanKind::Sighting);
        kept
    }
}
