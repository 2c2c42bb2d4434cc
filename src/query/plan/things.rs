//! Gives each thing of a reading its attributes, quantity, landmarks and exclusions.

use std::ops::Range;

use super::{Landmark, Purpose, Quantity, Thing, What};
use crate::message::{Mention, Role};
use crate::query::reading::{Kind, Mark, Placing, Reading, Reference, Span, numbers};

/// A thing, and the span that gives it.
pub struct Node {
    pub span: Span,
    pub thing: Thing,
    /// Attributes that it must not have.
    without: Vec<String>,
}

impl Node {
    fn is_sought(&self) -> bool {
        matches!(self.span.kind, Kind::Target | Kind::Tool | Kind::Destination)
    }
}

/// A reading's things in the order of its text, before any is hung on another.
pub struct Things<'a> {
    reading: &'a Reading,
    pub nodes: Vec<Node>,
    /// Words that found no place in the plan.
    pub dropped: Vec<Range<usize>>,
}

fn what(reading: &Reading, span: &Span) -> What {
    let name = reading.words(&span.bytes);
    match span.values.reference {
        None => What::Named(name),
        Some(Reference::Person) => What::Person(reading.text[span.bytes.clone()].into()),
        Some(Reference::Any | Reference::What) => What::Anything,
        Some(Reference::It) => What::Earlier,
        // The span is "other one" or "another" itself, unless the word stands before it.
        Some(Reference::Other) => What::Another(Some(name).filter(|name| !name.contains("other") && name != "one")),
    }
}

fn within(inner: &Range<usize>, outer: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl<'a> Things<'a> {
    pub fn of(reading: &'a Reading) -> Self {
        let node = |span: &Span| {
            let role = match span.kind {
                Kind::Target => Role::Target,
                Kind::Tool => Role::Tool,
                Kind::Destination => Role::Destination,
                Kind::Excluded => Role::Excluded,
                _ => Role::Landmark,
            };
            Node { span: span.clone(), thing: Thing { role, ..Thing::new(what(reading, span)) }, without: Vec::new() }
        };
        let nodes = reading.spans.iter().filter(|span| span.kind.is_thing()).map(node).collect();
        let mut things = Self { reading, nodes, dropped: Vec::new() };
        things.find_owners();
        for (index, span) in reading.spans.iter().enumerate() {
            if matches!(span.kind, Kind::Attribute | Kind::Quantity) {
                things.modify(index);
            }
        }
        things
    }

    /// The span at `index` and the modifiers after it stand right before this thing.
    fn modified(&self, index: usize) -> Option<usize> {
        let spans = &self.reading.spans[index..];
        let count = spans.iter().take_while(|span| matches!(span.kind, Kind::Attribute | Kind::Quantity)).count();
        let adjoin = |pair: &[Span]| {
            let between = &self.reading.text[pair[0].bytes.end..pair[1].bytes.start];
            // "Two of the cups", and "the red and white cup".
            let most = if pair[0].kind == Kind::Quantity { 2 } else { usize::from(pair[0].kind == pair[1].kind) };
            between.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).count() <= most
        };
        let head = spans.get(count).filter(|_| spans[..=count].windows(2).all(adjoin))?;
        self.nodes.iter().position(|node| node.span == *head)
    }

    fn find_owners(&mut self) {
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
        let Some(node) = owner.map(|at| &mut self.nodes[at]) else { return self.dropped.push(span.bytes.clone()) };
        let words = self.reading.words(&span.bytes);
        match (span.kind, span.values.mark, numbers::number(&words)) {
            (Kind::Attribute, Some(Mark::Not), _) => node.without.push(words),
            (Kind::Attribute, ..) => node.thing.attributes.push(words),
            (_, Some(Mark::All), _) if node.thing.quantity == Quantity::One => node.thing.quantity = Quantity::All,
            (.., Some(count)) if count >= 2.0 => node.thing.quantity = Quantity::Several(count as usize),
            _ => {}
        }
    }

    /// The node of a step's unnamed thing, which is added if it is new.
    fn need(&mut self, bytes: &Range<usize>) -> usize {
        let start = bytes.start..bytes.start;
        if let Some(known) = self.nodes.iter().position(|node| node.span.bytes == start) {
            return known;
        }
        let implied = self.nodes.iter().any(|node| node.span.kind == Kind::Target && within(&node.span.bytes, bytes));
        let is_alone = self.reading.needs.len() <= 1 && self.nodes.iter().all(|node| !node.is_sought());
        let text = match (implied, is_alone) {
            (true, _) => format!("I need something to {}", self.reading.words(bytes)),
            // The rest of the query may say more about it.
            (_, true) => self.reading.text.clone(),
            _ => self.reading.words(bytes),
        };
        let besides = self.nodes.iter().filter_map(|node| Some(node.thing.name()?.to_owned())).collect();
        let thing = Thing { role: Role::Tool, ..Thing::new(What::Purpose(Purpose { text, besides, implied })) };
        let at = self.nodes.partition_point(|node| node.span.bytes.start < bytes.start);
        let span = Span { bytes: start, kind: Kind::Tool, values: Default::default() };
        self.nodes.insert(at, Node { span, thing, without: Vec::new() });
        at
    }

    /// Adds the unnamed thing of each step that needs one and names no tool.
    pub fn add_needs(&mut self) {
        for need in &self.reading.needs {
            let inside = |node: &Node| within(&node.span.bytes, need) && !node.span.bytes.is_empty();
            // In "the one that keeps food cold", "one" is the needed thing itself.
            self.nodes.retain(|node| !(inside(node) && node.is_sought() && node.thing == Thing::default()));
            if !self.nodes.iter().any(|node| inside(node) && node.span.kind == Kind::Tool) {
                self.need(need);
            }
        }
    }

    /// Adds the whole text as a purpose.
    pub fn add_whole(&mut self) {
        self.need(&(0..self.reading.text.len()));
    }

    /// Adds an unnamed target before all else, for the landmarks to narrow.
    pub fn add_anything(&mut self) {
        let span = Span { bytes: 0..0, kind: Kind::Target, values: Default::default() };
        self.nodes.insert(0, Node { span, thing: Thing::default(), without: Vec::new() });
    }

    pub fn has_sought(&self) -> bool {
        self.nodes.iter().any(Node::is_sought)
    }

    /// The things that the text speaks of, for `egosense parse`.
    pub fn mentions(&self) -> Vec<Mention> {
        let mut mentions = Vec::new();
        for node in self.nodes.iter().filter(|node| node.span.kind != Kind::Purpose && !node.span.bytes.is_empty()) {
            let name = self.reading.words(&node.span.bytes);
            if node.thing.what != What::Anything || !node.thing.attributes.is_empty() {
                let attributes = node.thing.attributes.clone();
                mentions.push(Mention { name: name.clone(), role: node.thing.role, attributes });
            }
            if !node.without.is_empty() {
                mentions.push(Mention { name, role: Role::Excluded, attributes: node.without.clone() });
            }
        }
        mentions
    }

    /// The thing that the landmark at `index` places: the last one before it, or else the first that is sought.
    fn placed(&self, index: usize) -> Option<usize> {
        let is_implied = |node: &Node| matches!(&node.thing.what, What::Purpose(purpose) if purpose.implied);
        let can_be_placed = |node: &Node| node.span.kind != Kind::Landmark && !is_implied(node);
        let earlier =
            self.nodes[..index].iter().rposition(|node| can_be_placed(node) && node.span.kind != Kind::Purpose);
        earlier.or_else(|| self.nodes.iter().position(|node| node.is_sought() && can_be_placed(node)))
    }

    /// Hangs landmarks and exclusions on their things. It gives those that are sought, and those that mark a time.
    pub fn join(&mut self) -> Vec<Node> {
        for node in &mut self.nodes {
            let unwanted = |word: String| Thing { attributes: vec![word], ..Thing::default() };
            node.thing.excluded.extend(node.without.drain(..).map(unwanted));
        }
        for index in (0..self.nodes.len()).filter(|&at| self.nodes[at].span.kind == Kind::Landmark).collect::<Vec<_>>()
        {
            let placing = self.nodes[index].span.values.relation.unwrap_or(Placing::At);
            let landmark = Landmark { placing, thing: self.nodes[index].thing.clone(), required: false };
            match self.placed(index) {
                Some(at) => self.nodes[at].thing.landmarks.push(landmark),
                None => self.dropped.push(self.nodes[index].span.bytes.clone()),
            }
        }
        let (excluded, mut kept): (Vec<Node>, Vec<Node>) =
            self.nodes.drain(..).partition(|node| node.span.kind == Kind::Excluded);
        for Node { span, thing, .. } in excluded {
            let distance = |node: &&mut Node| node.span.bytes.start.abs_diff(span.bytes.start);
            let sought = kept.iter_mut().filter(|node| node.is_sought());
            // A named thing is never wanted. "The red one" is one of the nearest thing's kind.
            let mut owners: Vec<&mut Node> = if thing.name().is_some() {
                sought.collect()
            } else {
                sought.min_by_key(distance).into_iter().collect()
            };
            self.dropped.extend(owners.is_empty().then_some(span.bytes));
            owners.iter_mut().for_each(|node| node.thing.excluded.push(thing.clone()));
        }
        kept.retain(|node| node.is_sought() || node.span.kind == Kind::Sighting);
        kept
    }
}
