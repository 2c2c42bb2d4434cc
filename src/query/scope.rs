//! What a plan demands of a thing, as a fit for each stored box.

use std::ops::Range;

use super::lexicon::Name;
use super::outcome::Bound;
use super::plan::Sighting;
use super::reading::{Placing, numbers};
use crate::Rect;
use crate::message::Relation;
use crate::nets::box_index::Scores;
use crate::scene::{BoxRef, MOST_BOXES, Memory, colour};

/// The log-odds taken from a box that plainly does not fit.
const UNFIT: f32 = -8.0;
/// A name's logit may pass a box's best by this much: by rounding, and since synonyms are blended into it.
const ROUNDING: f32 = 0.5;
/// The best boxes for a name hold no more than this many of one instance.
const VIEWS_OF_ONE: usize = 3;
/// A thing has a colour when this share of its box does.
const COLOURED: f32 = 0.2;
/// Lighting turns white, grey, black and brown into one another, so lacking one costs no more than this.
const DULL_UNFIT: f32 = -2.0;
/// Among instances that all have a colour, one gains this in log-odds for each share of its box that has it, up to the second.
const COLOUR_LEAD: [f32; 2] = [6.0, 0.6];
/// A box with every edge within this is in full view.
const WHOLE: Range<f32> = 0.02..0.98;
const CUT_UNFIT: f32 = -1.0;
/// The most that is taken from a box for not lying at a landmark that only narrows the search.
const HINT_UNFIT: f32 = -2.5;
/// A box lies in a relation when its fit is above this.
pub const RELATED: f32 = -1.5;
/// A box has a colour when it loses less than this share of the most that it could.
const NEARLY_COLOURED: f32 = 0.1;
/// A hand has hold of a thing when their boxes, grown by this factor, have this share of the smaller in common.
const GRIP: [f32; 2] = [1.3, 0.3];
/// Two boxes that overlap by this much are the same thing, whatever their names.
pub const SAME_BOX: f32 = 0.6;

/// Which of several instances is meant.
#[derive(Clone)]
pub enum Preference {
    /// The one with the least of this, after so many others.
    Least(fn(Rect) -> f32, usize),
    /// The one between the others, or else the one nearest to the middle of the picture.
    Middle,
    /// The one that the detector finds most like this word.
    Look(String),
    Sighting(Sighting),
}

/// What an attribute of side or size has the least of.
fn measure(attribute: &str) -> Option<fn(Rect) -> f32> {
    Some(match attribute {
        "left" | "leftmost" => |rect| rect.centre()[0],
        "right" | "rightmost" => |rect| -rect.centre()[0],
        "top" | "upper" | "highest" | "topmost" => |rect| rect.centre()[1],
        "bottom" | "lower" | "lowest" => |rect| -rect.centre()[1],
        "top left" => |rect| rect.centre()[0] + rect.centre()[1],
        "top right" => |rect| rect.centre()[1] - rect.centre()[0],
        "bottom left" => |rect| rect.centre()[0] - rect.centre()[1],
        "bottom right" => |rect| -rect.centre()[0] - rect.centre()[1],
        "big" | "bigger" | "biggest" | "large" | "larger" | "largest" => |rect| -rect.area(),
        "small" | "smaller" | "smallest" | "little" | "tiny" => |rect| rect.area(),
        "tall" | "taller" | "tallest" => |rect| -rect.size()[1],
        "short" | "shorter" | "shortest" => |rect| rect.size()[1],
        _ => return None,
    })
}

/// The corner that some attributes name together, as "upper-left" does, or "top" and "right".
fn corner(attributes: &[String]) -> Option<String> {
    let has =
        |sides: &[&str]| attributes.iter().flat_map(|one| one.split([' ', '-'])).any(|word| sides.contains(&word));
    let level = [["top", "upper"], ["bottom", "lower"]].into_iter().find(|words| has(words))?;
    Some(format!("{} {}", level[0], ["left", "right"].into_iter().find(|side| has(&[side]))?))
}

/// Log-odds of 0 or less for a hand or a gripper having hold of a thing. Either box may lie within the other.
fn grip_fit(a: Rect, b: Rect) -> f32 {
    let touch = a.scaled(GRIP[0]).overlap(b.scaled(GRIP[0]));
    if a.iou(b) < SAME_BOX { HINT_UNFIT * (1.0 - (touch / GRIP[1]).sqrt()).max(0.0) } else { UNFIT }
}

/// Log-odds of 0 or less for how well `thing` lies in `relation` to `anchor`.
fn relation_fit(relation: Relation, thing: Rect, anchor: Rect, aspect: f32) -> f32 {
    let a = thing.0;
    let b = anchor.0;
    let [x, y] = thing.centre();
    let [anchor_x, anchor_y] = anchor.centre();
    let [across, down] = [0, 1].map(|axis| (a[axis] - b[axis + 2]).max(b[axis] - a[axis + 2]).max(0.0));
    // A gap counts against the size of the two things.
    let reach = (thing.area() * anchor.area()).powf(0.25).max(0.1);
    let gap = across.hypot(down * aspect) / reach;
    let nested = thing.overlap(anchor) > 0.8;
    let within = nested && thing.area() < anchor.area();
    let (holds, far) = match relation {
        Relation::NextTo => (!nested, 2.5),
        Relation::LeftOf => (!nested && x < anchor_x && x < b[0] + 0.25 * (b[2] - b[0]), 0.7),
        Relation::RightOf => (!nested && x > anchor_x && x > b[2] - 0.25 * (b[2] - b[0]), 0.7),
        Relation::Above => (!nested && a[3] < anchor_y && across == 0.0, 0.7),
        Relation::Below => (y > anchor_y && across == 0.0, 1.0),
        Relation::On => ((b[0]..=b[2]).contains(&x) && a[3] <= b[3] + 0.02 && thing.area() < anchor.area(), 8.0),
        Relation::In => (thing.overlap(anchor) > 0.4 && thing.area() < anchor.area(), 0.0),
        Relation::Behind => (!within && a[3] < b[3], 3.0),
        Relation::InFrontOf => (y > anchor_y || a[3] > b[3], 3.0),
    };
    if holds && thing.iou(anchor) < 0.6 { (-far * (gap - 0.2).max(0.0)).max(UNFIT) } else { UNFIT }
}

pub fn placing_fit(placing: Placing, thing: Rect, anchor: Rect, aspect: f32) -> f32 {
    let fit = |relation| relation_fit(relation, thing, anchor, aspect);
    match placing {
        Placing::By(relation) => fit(relation),
        Placing::At => fit(Relation::On).max(fit(Relation::In)).max(fit(Relation::NextTo)),
    }
}

#[derive(Clone)]
pub struct Demand {
    /// Log-odds of 0 or less, for each box of each keyframe.
    fits: Vec<[f32; MOST_BOXES]>,
    met_above: f32,
    /// The relation and the landmark's name, if it is one of place.
    pub landmark: Option<(Placing, String)>,
    /// It only narrows the search, and is dropped if nothing meets it.
    is_hint: bool,
}

impl Demand {
    pub fn is_met(&self, place: BoxRef) -> bool {
        self.fits[place.keyframe][place.index] > self.met_above
    }
}

#[derive(Clone)]
pub struct Scope {
    pub keyframes: Range<usize>,
    pub(super) demands: Vec<Demand>,
    /// Boxes that are never returned, by keyframe. It is empty until there is one.
    pub(super) forbidden: Vec<[bool; MOST_BOXES]>,
    pub preferences: Vec<Preference>,
    pub(super) colours: Vec<&'static str>,
    /// The landmarks' best boxes, each with how many times its size a closer look should take in.
    pub anchors: Vec<(BoxRef, f32)>,
    /// The names of landmarks and of excluded things.
    pub besides: Vec<String>,
    /// A landmark that was to narrow the search was not seen.
    pub unconfirmed: bool,
    /// The least score of a thing that is found.
    pub least: f32,
    /// That is the query's `min_score`.
    pub least_is_given: bool,
    /// Some instances of the kind that is sought are excluded.
    pub excludes_some: bool,
    /// Whether a box in doubt is worth a second look.
    pub checks: bool,
}

impl Scope {
    pub fn whole(memory: &Memory, least: f32) -> Self {
        Self {
            keyframes: 0..memory.keyframes().len(),
            demands: Vec::new(),
            forbidden: Vec::new(),
            preferences: Vec::new(),
            colours: Vec::new(),
            anchors: Vec::new(),
            besides: Vec::new(),
            unconfirmed: false,
            least,
            least_is_given: false,
            excludes_some: false,
            checks: true,
        }
    }

    /// The least score in a search that has a stricter threshold of its own.
    pub fn least_or(&self, stricter: f32) -> f32 {
        if self.least_is_given { self.least } else { self.least.max(stricter) }
    }

    /// Keeps the keyframes whose view was had between two times.
    pub fn narrow(&mut self, memory: &Memory, [start, end]: [f64; 2]) {
        let first = memory.keyframes().partition_point(|keyframe| keyframe.until < start).max(self.keyframes.start);
        let after = memory.keyframes().partition_point(|keyframe| keyframe.t <= end).min(self.keyframes.end);
        self.keyframes = first..after.max(first);
    }

    fn demand(&self, memory: &Memory, met_above: f32, fit: impl Fn(BoxRef) -> f32) -> Demand {
        let mut fits = vec![[0.0; MOST_BOXES]; memory.keyframes().len()];
        self.places(memory).for_each(|place| fits[place.keyframe][place.index] = fit(place));
        Demand { fits, met_above, landmark: None, is_hint: false }
    }

    /// `anchors` are the landmark's boxes, in order of time. Unless it `binds`, it is a hint. With `is_grip`,
    /// one of the two is a hand or a gripper, so a touch is as good as the relation.
    pub fn relate(
        &mut self,
        memory: &Memory,
        placing: Placing,
        landmark: &str,
        anchors: &[BoxRef],
        [binds, is_grip]: [bool; 2],
    ) {
        // Where the picture cuts the anchor off, its nearest neighbour may be out of view. A view of all of it is better.
        let is_cut = |rect: Rect| rect.0.iter().any(|edge| !WHOLE.contains(edge));
        let has_better =
            placing == Placing::By(Relation::NextTo) && anchors.iter().any(|&at| !is_cut(memory.detection(at).rect));
        let demand = self.demand(memory, RELATED, |place| {
            let here = anchors[anchors.partition_point(|anchor| anchor.keyframe < place.keyframe)..].iter();
            let rect = memory.detection(place).rect;
            let aspect = memory.keyframes()[place.keyframe].aspect;
            let rects =
                here.take_while(|anchor| anchor.keyframe == place.keyframe).map(|&at| memory.detection(at).rect);
            let doubt = |anchor| if has_better && is_cut(anchor) { CUT_UNFIT } else { 0.0 };
            let fits = rects.map(|anchor| match (is_grip, placing_fit(placing, rect, anchor, aspect)) {
                (true, fit) => grip_fit(rect, anchor).max(fit + RELATED / 2.0),
                (false, fit) => fit + doubt(anchor),
            });
            fits.fold(if binds { UNFIT } else { HINT_UNFIT }, f32::max)
        });
        self.demands.push(Demand { landmark: Some((placing, landmark.into())), is_hint: !binds, ..demand });
    }

    /// `attributes` are in lower case. In "dark blue" and "far left", the last word counts.
    pub fn describe(&mut self, memory: &Memory, attributes: &[String]) {
        let corner = corner(attributes);
        // The reader may give "far" and "left" apart.
        for attribute in attributes.iter().filter(|one| attributes.len() == 1 || *one != "far") {
            let word = attribute.rsplit([' ', '-']).next().unwrap_or(attribute);
            if corner.is_none() || measure(word).is_none() {
                self.add_attribute(memory, attribute, word);
            }
        }
        corner.iter().for_each(|corner| self.add_attribute(memory, corner, corner));
    }

    fn add_attribute(&mut self, memory: &Memory, attribute: &str, word: &str) {
        let ordered = self.preferences.iter_mut().find_map(|known| match known {
            Preference::Least(key, skipped) => Some((key, skipped)),
            _ => None,
        });
        match (colour::named(word), measure(word), numbers::ordinal(word), ordered) {
            (Some(wanted), ..) => {
                self.colours.push(wanted);
                let floor = if ["white", "grey", "black", "brown"].contains(&wanted) { DULL_UNFIT } else { UNFIT };
                self.demands.push(self.demand(memory, NEARLY_COLOURED * floor, |place| {
                    let share = colour::share(&memory.keyframes()[place.keyframe].palettes[place.index], wanted);
                    floor * (1.0 - share / COLOURED).max(0.0).powi(2)
                }));
            }
            // "The second from the right". With no side, they are counted from the left.
            (_, Some(side), _, Some((key, 1..))) => *key = side,
            (_, Some(side), ..) => self.preferences.push(Preference::Least(side, 0)),
            (_, _, Some(nth), Some((_, skipped))) => *skipped = nth,
            (_, _, Some(nth), None) => self.preferences.push(Preference::Least(|rect| rect.centre()[0], nth)),
            _ if ["middle", "centre", "center"].contains(&word) => self.preferences.push(Preference::Middle),
            _ => self.preferences.push(Preference::Look(attribute.into())),
        }
    }

    /// Takes `log_odds` from the boxes for which `holds` does.
    pub fn doubt(&mut self, memory: &Memory, log_odds: f32, holds: impl Fn(BoxRef) -> bool) {
        self.demands.push(self.demand(memory, f32::MIN, |place| if holds(place) { log_odds } else { 0.0 }));
    }

    pub fn forbid(&mut self, memory: &Memory, holds: impl Fn(BoxRef) -> bool) {
        let places: Vec<BoxRef> = self.places(memory).filter(|place| holds(*place)).collect();
        self.forbidden.resize(memory.keyframes().len(), [false; MOST_BOXES]);
        places.into_iter().for_each(|place| self.forbidden[place.keyframe][place.index] = true);
    }

    /// Forbids some boxes, which are in order of time, and any other box of the same things.
    pub fn rule_out(&mut self, memory: &Memory, places: &[BoxRef]) {
        self.rule_out_where(memory, places, |a, b| a.iou(b) > SAME_BOX);
    }

    /// The same, with `is_same` to compare two boxes of a keyframe.
    pub fn rule_out_where(&mut self, memory: &Memory, places: &[BoxRef], is_same: fn(Rect, Rect) -> bool) {
        self.forbid(memory, |place| {
            let here = places[places.partition_point(|other| other.keyframe < place.keyframe)..].iter();
            let mut here = here.take_while(|other| other.keyframe == place.keyframe);
            here.any(|other| is_same(memory.detection(*other).rect, memory.detection(place).rect))
        });
    }

    pub fn hints(&self) -> impl Iterator<Item = &Demand> {
        self.demands.iter().filter(|demand| demand.is_hint)
    }

    /// Whether a landmark is to bear or to hold what is sought.
    pub fn is_on_something(&self) -> bool {
        let bears = |demand: &Demand| matches!(demand.landmark, Some((Placing::By(Relation::On | Relation::In), _)));
        self.demands.iter().any(bears)
    }

    pub fn without_hints(&self) -> Self {
        let mut scope = self.clone();
        scope.demands.retain(|demand| !demand.is_hint);
        scope
    }

    /// The first relation to a landmark that a box is seen to have.
    pub fn location(&self, place: BoxRef) -> Option<(Relation, String)> {
        self.demands.iter().filter(|demand| demand.is_met(place)).find_map(|demand| match &demand.landmark {
            Some((Placing::By(relation), name)) => Some((*relation, name.clone())),
            _ => None,
        })
    }

    pub fn bound(&self, memory: &Memory) -> Bound {
        let is_counted = self.preferences.iter().any(|known| matches!(known, Preference::Least(_, 1..)));
        match () {
            () if is_counted || self.excludes_some || !self.demands.is_empty() => Bound::Demands,
            () if self.keyframes.len() < memory.keyframes().len() => Bound::Time,
            () => Bound::Nothing,
        }
    }

    pub fn allows(&self, place: BoxRef) -> bool {
        self.keyframes.contains(&place.keyframe)
            && self.forbidden.get(place.keyframe).is_none_or(|boxes| !boxes[place.index])
    }

    pub fn places(&self, memory: &Memory) -> impl Iterator<Item = BoxRef> {
        self.keyframes.clone().flat_map(|keyframe| memory.places_in(keyframe)).filter(|place| self.allows(*place))
    }

    /// How well a box meets the demands, as log-odds of 0 or less.
    pub fn fit(&self, place: BoxRef) -> f32 {
        self.demands.iter().map(|demand| demand.fits[place.keyframe][place.index]).sum()
    }

    pub fn is_met(&self, place: BoxRef) -> bool {
        self.demands.iter().all(|demand| demand.is_met(place))
    }

    /// If colours are asked for: log-odds of 0 or less that prefer the box with the most of them.
    pub fn colour_fit(&self, memory: &Memory, place: BoxRef) -> Option<f32> {
        let palette = &memory.keyframes()[place.keyframe].palettes[place.index];
        let share =
            self.colours.iter().map(|wanted| colour::share(palette, wanted)).reduce(|sum, share| sum + share)?;
        Some(COLOUR_LEAD[0] * (share - COLOUR_LEAD[1]).min(0.0))
    }

    /// The `most` boxes that best show any of the names and meet the demands, with few of any one instance. Each name
    /// comes with what is added to its logits, which is 0 or less and falls along the list. One pass serves them all,
    /// since reading a large memory costs more than scoring it. Boxes that the GPU has `scored` for these names are not read.
    pub fn best_boxes(&self, memory: &Memory, names: &[(&Name, f32)], scored: &Scores, most: usize) -> Vec<BoxRef> {
        let mut best: Vec<(f32, BoxRef)> = Vec::with_capacity(most + 1);
        for place in self.places(memory) {
            let seen = memory.detection(place);
            let fit = self.fit(place) + 0.5 * self.colour_fit(memory, place).unwrap_or(0.0);
            let least = best.get(most - 1).map_or(f32::MIN, |last| last.0);
            // No listed name has a higher logit than the box's best.
            let may_lead =
                |(name, offset): &&(&Name, f32)| !name.is_listed || seen.best_logit + ROUNDING + offset + fit > least;
            let logits = names.iter().take_while(may_lead).map(|(name, offset)| seen.logit(&name.embedding) + offset);
            let value =
                scored.get(place.keyframe, place.index).unwrap_or_else(|| logits.fold(f32::MIN, f32::max)) + fit;
            if value > least {
                best.insert(best.partition_point(|other| other.0 >= value), (value, place));
                let mut same =
                    (0..best.len()).filter(|&at| memory.instance_id(best[at].1) == memory.instance_id(place));
                if let Some(surplus) = same.nth(VIEWS_OF_ONE) {
                    best.remove(surplus);
                }
                best.truncate(most);
            }
        }
        best.into_iter().map(|(_, place)| place).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_relation_holds_for_its_own_side() {
        use Relation::*;
        let table = Rect([0.35, 0.4, 0.65, 0.7]);
        let holding = |thing| {
            let all = [NextTo, LeftOf, RightOf, Above, Below, On, In].into_iter();
            all.filter(|&relation| relation_fit(relation, Rect(thing), table, 0.75) > -1.5).collect::<Vec<_>>()
        };
        assert_eq!(holding([0.2, 0.5, 0.33, 0.7]), [NextTo, LeftOf]);
        assert_eq!(holding([0.93, 0.5, 1.0, 0.6]), [RightOf]);
        assert_eq!(holding([0.45, 0.0, 0.55, 0.1]), [Above]);
        assert_eq!(holding([0.45, 0.42, 0.55, 0.5]), [On, In]);
        assert_eq!(holding(table.0), []);
    }

    #[test]
    fn a_corner_takes_a_level_and_a_side() {
        let named = |words: &[&str]| corner(&Vec::from_iter(words.iter().map(|word| word.to_string())));
        assert_eq!(named(&["upper-left"]).as_deref(), Some("top left"));
        assert_eq!(named(&["right", "red", "lower"]).as_deref(), Some("bottom right"));
        assert_eq!([named(&["far left"]), named(&["top", "second"])], [None, None]);
    }
}
