//! The scope of a search: its keyframes, and its constraints as a fit for each stored box.
//!
//! A fit is a penalty in log-odds. It is 0 for a box that satisfies the constraint fully, and negative otherwise.

use std::ops::Range;

use crate::Rect;
use crate::message::Relation;
use crate::nets::box_index::Scores;
use crate::query::lexicon::Name;
use crate::query::outcome::Restriction;
use crate::query::plan::Sighting;
use crate::query::reading::{Placement, numbers};
use crate::scene::{BoxRef, MAX_BOXES, Memory, colour};

/// The fit of a box that clearly violates a constraint.
const WORST_FIT: f32 = -8.0;
/// A name's logit may exceed a box's best logit by this much, through rounding and because synonyms are blended into
/// it.
const LOGIT_SLACK: f32 = 0.5;
/// The best boxes for a name include at most this many of one instance.
const MAX_VIEWS_PER_INSTANCE: usize = 3;
/// A thing has a colour when this share of its box does.
const MIN_COLOUR_SHARE: f32 = 0.2;
/// Lighting turns white, grey, black and brown into one another, so the fit for lacking one is no worse than this.
const WORST_NEUTRAL_COLOUR_FIT: f32 = -2.0;
/// Among instances that all have a colour, each gains this in log-odds times the share of its box that has it.
const COLOUR_WEIGHT: f32 = 6.0;
/// A share above this gains no more.
const FULL_COLOUR_SHARE: f32 = 0.6;
/// A box with every edge within this range is in full view.
const INTERIOR: Range<f32> = 0.02..0.98;
/// The penalty for being next to a landmark that is cut off, when another view shows all of it.
const CUT_OFF_PENALTY: f32 = -1.0;
/// The worst fit for not being at a landmark that is only a hint.
const WORST_HINT_FIT: f32 = -2.5;
/// A spatial relation holds when its fit is above this.
pub const MIN_RELATION_FIT: f32 = -1.5;
/// A colour constraint is met when a box's penalty is less than this share of the worst.
const COLOUR_TOLERANCE: f32 = 0.1;
/// The boxes of a hand and a thing are grown by this factor before they are tested for a grip.
const GRIP_SCALE: f32 = 1.3;
/// The hand has hold of the thing when the two then have this share of the smaller in common.
const GRIP_OVERLAP: f32 = 0.3;
/// Two boxes with a higher IoU than this are the same thing, whatever their names.
pub const SAME_BOX_IOU: f32 = 0.6;

/// Which of several instances is meant.
#[derive(Clone)]
pub enum Preference {
    /// The one with the lowest `key`, after `skipped` others.
    Ranked {
        key: fn(Rect) -> f32,
        skipped: usize,
    },
    /// The one between the others, or else the one nearest to the middle of the picture.
    Middle,
    /// The one that the detector finds most like this word.
    Phrase(String),
    Sighting(Sighting),
}

/// The sort key for an attribute of side or size. The box that is meant has the lowest.
fn sort_key(attribute: &str) -> Option<fn(Rect) -> f32> {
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

/// The fit for a hand or a gripper having hold of a thing. Either box may lie within the other.
fn grip_fit(a: Rect, b: Rect) -> f32 {
    let touch = a.scaled(GRIP_SCALE).overlap(b.scaled(GRIP_SCALE));
    if a.iou(b) < SAME_BOX_IOU { WORST_HINT_FIT * (1.0 - (touch / GRIP_OVERLAP).sqrt()).max(0.0) } else { WORST_FIT }
}

/// The fit for `thing` being in `relation` to `anchor`. `aspect` is the picture's height over its width.
fn relation_fit(relation: Relation, thing: Rect, anchor: Rect, aspect: f32) -> f32 {
    let a = thing.0;
    let b = anchor.0;
    let [x, y] = thing.centre();
    let [anchor_x, anchor_y] = anchor.centre();
    let [across, down] = [0, 1].map(|axis| (a[axis] - b[axis + 2]).max(b[axis] - a[axis + 2]).max(0.0));
    // The gap is measured relative to the size of the two things.
    let scale = (thing.area() * anchor.area()).powf(0.25).max(0.1);
    let gap = across.hypot(down * aspect) / scale;
    let nested = thing.overlap(anchor) > 0.8;
    let within = nested && thing.area() < anchor.area();
    let (holds, gap_weight) = match relation {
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
    if holds && thing.iou(anchor) < 0.6 { (-gap_weight * (gap - 0.2).max(0.0)).max(WORST_FIT) } else { WORST_FIT }
}

pub fn placement_fit(placement: Placement, thing: Rect, anchor: Rect, aspect: f32) -> f32 {
    let fit = |relation| relation_fit(relation, thing, anchor, aspect);
    match placement {
        Placement::By(relation) => fit(relation),
        Placement::At => fit(Relation::On).max(fit(Relation::In)).max(fit(Relation::NextTo)),
    }
}

/// One constraint on a search, evaluated for every box in scope.
#[derive(Clone)]
pub struct Constraint {
    /// The fit of each box of each keyframe.
    fits: Vec<[f32; MAX_BOXES]>,
    /// A box meets the constraint when its fit is above this.
    met_above: f32,
    /// The relation and the landmark's name, if it is a spatial constraint.
    pub landmark: Option<(Placement, String)>,
    /// A hint only narrows the search, and is dropped if nothing meets it.
    is_hint: bool,
}

impl Constraint {
    pub fn is_met(&self, box_ref: BoxRef) -> bool {
        self.fits[box_ref.keyframe][box_ref.index] > self.met_above
    }
}

/// How a landmark constrains a search.
pub struct LandmarkOptions {
    /// Whether the relation must hold. Otherwise it is a hint.
    pub is_required: bool,
    /// The target or the landmark is a hand or a gripper, so touching is as good as the relation.
    pub is_grip: bool,
}

/// Where a search looks, and what it accepts.
#[derive(Clone)]
pub struct SearchScope {
    pub keyframes: Range<usize>,
    pub(super) constraints: Vec<Constraint>,
    /// Boxes that are never returned, by keyframe. It is empty until there is one.
    pub(super) forbidden: Vec<[bool; MAX_BOXES]>,
    pub preferences: Vec<Preference>,
    pub(super) colours: Vec<&'static str>,
    /// Each landmark's best box, and how many times its size a zoom on it should take in.
    pub anchors: Vec<(BoxRef, f32)>,
    /// The names of landmarks and of excluded things, which are not proposed as the target.
    pub mentioned_names: Vec<String>,
    /// A landmark that was a hint was not seen.
    pub unconfirmed: bool,
    /// The minimum score of a thing that is found.
    pub min_score: f32,
    /// Whether `min_score` came from the client, and so overrides the built-in thresholds.
    pub min_score_is_given: bool,
    /// Some instances of the target's own name are excluded.
    pub excludes_some: bool,
    /// Whether a box with an uncertain score gets a second look.
    pub allows_second_look: bool,
}

impl SearchScope {
    pub fn whole(memory: &Memory, min_score: f32) -> Self {
        Self {
            keyframes: 0..memory.keyframes().len(),
            constraints: Vec::new(),
            forbidden: Vec::new(),
            preferences: Vec::new(),
            colours: Vec::new(),
            anchors: Vec::new(),
            mentioned_names: Vec::new(),
            unconfirmed: false,
            min_score,
            min_score_is_given: false,
            excludes_some: false,
            allows_second_look: true,
        }
    }

    /// The minimum score for a search that has a `stricter` threshold of its own. A client's threshold overrides that.
    pub fn min_score_or(&self, stricter: f32) -> f32 {
        if self.min_score_is_given { self.min_score } else { self.min_score.max(stricter) }
    }

    /// Keeps only the keyframes whose views overlap a time span.
    pub fn narrow(&mut self, memory: &Memory, [start, end]: [f64; 2]) {
        let first = memory.keyframes().partition_point(|keyframe| keyframe.until < start).max(self.keyframes.start);
        let after = memory.keyframes().partition_point(|keyframe| keyframe.t <= end).min(self.keyframes.end);
        self.keyframes = first..after.max(first);
    }

    fn evaluate_constraint(&self, memory: &Memory, met_above: f32, fit: impl Fn(BoxRef) -> f32) -> Constraint {
        let mut fits = vec![[0.0; MAX_BOXES]; memory.keyframes().len()];
        for box_ref in self.boxes(memory) {
            fits[box_ref.keyframe][box_ref.index] = fit(box_ref);
        }
        Constraint { fits, met_above, landmark: None, is_hint: false }
    }

    /// Adds a spatial constraint. `anchors` are the landmark's boxes, in order of time.
    pub fn relate(
        &mut self,
        memory: &Memory,
        placement: Placement,
        landmark: &str,
        anchors: &[BoxRef],
        LandmarkOptions { is_required, is_grip }: LandmarkOptions,
    ) {
        // Where the picture cuts the anchor off, its nearest neighbour may be out of view. A view of all of it is
        // better.
        let is_cut = |rect: Rect| rect.0.iter().any(|edge| !INTERIOR.contains(edge));
        let has_better = placement == Placement::By(Relation::NextTo)
            && anchors.iter().any(|&at| !is_cut(memory.detection(at).rect));
        let constraint = self.evaluate_constraint(memory, MIN_RELATION_FIT, |box_ref| {
            let here = anchors[anchors.partition_point(|anchor| anchor.keyframe < box_ref.keyframe)..].iter();
            let rect = memory.detection(box_ref).rect;
            let aspect = memory.keyframes()[box_ref.keyframe].aspect;
            let rects =
                here.take_while(|anchor| anchor.keyframe == box_ref.keyframe).map(|&at| memory.detection(at).rect);
            let penalty = |anchor| if has_better && is_cut(anchor) { CUT_OFF_PENALTY } else { 0.0 };
            let fits = rects.map(|anchor| match (is_grip, placement_fit(placement, rect, anchor, aspect)) {
                (true, fit) => grip_fit(rect, anchor).max(fit + MIN_RELATION_FIT / 2.0),
                (false, fit) => fit + penalty(anchor),
            });
            fits.fold(if is_required { WORST_FIT } else { WORST_HINT_FIT }, f32::max)
        });
        self.constraints.push(Constraint {
            landmark: Some((placement, landmark.into())),
            is_hint: !is_required,
            ..constraint
        });
    }

    /// Adds the constraints and preferences for `attributes`, which are in lower case. In "dark blue" and "far left",
    /// the last word counts.
    pub fn add_attributes(&mut self, memory: &Memory, attributes: &[String]) {
        let corner = corner(attributes);
        // The reader may give "far" and "left" apart.
        for attribute in attributes.iter().filter(|one| attributes.len() == 1 || *one != "far") {
            let word = attribute.rsplit([' ', '-']).next().unwrap_or(attribute);
            if corner.is_none() || sort_key(word).is_none() {
                self.add_attribute(memory, attribute, word);
            }
        }
        if let Some(corner) = &corner {
            self.add_attribute(memory, corner, corner);
        }
    }

    fn add_attribute(&mut self, memory: &Memory, attribute: &str, word: &str) {
        let ordered = self.preferences.iter_mut().find_map(|known| match known {
            Preference::Ranked { key, skipped } => Some((key, skipped)),
            _ => None,
        });
        match (colour::named(word), sort_key(word), numbers::ordinal(word), ordered) {
            (Some(wanted), ..) => {
                self.colours.push(wanted);
                let floor = if ["white", "grey", "black", "brown"].contains(&wanted) {
                    WORST_NEUTRAL_COLOUR_FIT
                } else {
                    WORST_FIT
                };
                self.constraints.push(self.evaluate_constraint(memory, COLOUR_TOLERANCE * floor, |box_ref| {
                    let share = colour::share(&memory.keyframes()[box_ref.keyframe].palettes[box_ref.index], wanted);
                    floor * (1.0 - share / MIN_COLOUR_SHARE).max(0.0).powi(2)
                }));
            }
            // "The second from the right". With no side, they are counted from the left.
            (_, Some(side), _, Some((key, 1..))) => *key = side,
            (_, Some(side), ..) => self.preferences.push(Preference::Ranked { key: side, skipped: 0 }),
            (_, _, Some(nth), Some((_, skipped))) => *skipped = nth,
            (_, _, Some(nth), None) => {
                self.preferences.push(Preference::Ranked { key: |rect| rect.centre()[0], skipped: nth })
            }
            _ if ["middle", "centre", "center"].contains(&word) => self.preferences.push(Preference::Middle),
            _ => self.preferences.push(Preference::Phrase(attribute.into())),
        }
    }

    /// Adds the penalty `log_odds` to the boxes for which `holds` is true, without ruling them out.
    pub fn penalise(&mut self, memory: &Memory, log_odds: f32, holds: impl Fn(BoxRef) -> bool) {
        self.constraints.push(self.evaluate_constraint(
            memory,
            f32::MIN,
            |box_ref| if holds(box_ref) { log_odds } else { 0.0 },
        ));
    }

    /// Rules out the boxes for which `holds` is true.
    pub fn forbid(&mut self, memory: &Memory, holds: impl Fn(BoxRef) -> bool) {
        let box_refs: Vec<BoxRef> = self.boxes(memory).filter(|box_ref| holds(*box_ref)).collect();
        self.forbidden.resize(memory.keyframes().len(), [false; MAX_BOXES]);
        for box_ref in box_refs {
            self.forbidden[box_ref.keyframe][box_ref.index] = true;
        }
    }

    /// Forbids some boxes, which are in order of time, and any other box of the same things.
    pub fn rule_out(&mut self, memory: &Memory, box_refs: &[BoxRef]) {
        self.rule_out_where(memory, box_refs, |a, b| a.iou(b) > SAME_BOX_IOU);
    }

    /// The same, with `is_same` to compare two boxes of a keyframe.
    pub fn rule_out_where(&mut self, memory: &Memory, box_refs: &[BoxRef], is_same: fn(Rect, Rect) -> bool) {
        self.forbid(memory, |box_ref| {
            let here = box_refs[box_refs.partition_point(|other| other.keyframe < box_ref.keyframe)..].iter();
            let mut here = here.take_while(|other| other.keyframe == box_ref.keyframe);
            here.any(|other| is_same(memory.detection(*other).rect, memory.detection(box_ref).rect))
        });
    }

    pub fn hints(&self) -> impl Iterator<Item = &Constraint> {
        self.constraints.iter().filter(|constraint| constraint.is_hint)
    }

    /// Whether the target must be on or in a landmark.
    pub fn is_on_something(&self) -> bool {
        let is_support = |constraint: &Constraint| {
            matches!(constraint.landmark, Some((Placement::By(Relation::On | Relation::In), _)))
        };
        self.constraints.iter().any(is_support)
    }

    pub fn without_second_looks(&self) -> Self {
        Self { allows_second_look: false, ..self.clone() }
    }

    pub fn without_hints(&self) -> Self {
        let mut scope = self.clone();
        scope.constraints.retain(|constraint| !constraint.is_hint);
        scope
    }

    /// The first relation to a landmark that a box is seen to have.
    pub fn location(&self, box_ref: BoxRef) -> Option<(Relation, String)> {
        self.constraints.iter().filter(|constraint| constraint.is_met(box_ref)).find_map(|constraint| match &constraint
            .landmark
        {
            Some((Placement::By(relation), name)) => Some((*relation, name.clone())),
            _ => None,
        })
    }

    /// What restricts this search, for the reply if it finds nothing.
    pub fn restriction(&self, memory: &Memory) -> Restriction {
        let is_counted = self.preferences.iter().any(|known| matches!(known, Preference::Ranked { skipped: 1.., .. }));
        if is_counted || self.excludes_some || !self.constraints.is_empty() {
            Restriction::Constraints
        } else if self.keyframes.len() < memory.keyframes().len() {
            Restriction::Time
        } else {
            Restriction::Nothing
        }
    }

    pub fn allows(&self, box_ref: BoxRef) -> bool {
        self.keyframes.contains(&box_ref.keyframe)
            && self.forbidden.get(box_ref.keyframe).is_none_or(|boxes| !boxes[box_ref.index])
    }

    pub fn boxes(&self, memory: &Memory) -> impl Iterator<Item = BoxRef> {
        self.keyframes.clone().flat_map(|keyframe| memory.box_refs_in(keyframe)).filter(|box_ref| self.allows(*box_ref))
    }

    /// A box's total fit to the constraints.
    pub fn fit(&self, box_ref: BoxRef) -> f32 {
        self.constraints.iter().map(|constraint| constraint.fits[box_ref.keyframe][box_ref.index]).sum()
    }

    pub fn is_met(&self, box_ref: BoxRef) -> bool {
        self.constraints.iter().all(|constraint| constraint.is_met(box_ref))
    }

    /// If colours are asked for, a fit that prefers the box with the largest share of them.
    pub fn colour_fit(&self, memory: &Memory, box_ref: BoxRef) -> Option<f32> {
        let palette = &memory.keyframes()[box_ref.keyframe].palettes[box_ref.index];
        let share =
            self.colours.iter().map(|wanted| colour::share(palette, wanted)).reduce(|sum, share| sum + share)?;
        Some(COLOUR_WEIGHT * (share - FULL_COLOUR_SHARE).min(0.0))
    }

    /// The top `max_boxes` boxes by logit for any of `names` plus fit, with few of any one instance.
    ///
    /// Each name comes with an offset to its logits, which is 0 or less and falls along the list. One pass serves all
    /// the names, since reading a large memory costs more than scoring it. Boxes that the GPU has already `scored` for
    /// these names are not read.
    pub fn best_boxes(
        &self,
        memory: &Memory,
        names: &[(&Name, f32)],
        scored: &Scores,
        max_boxes: usize,
    ) -> Vec<BoxRef> {
        let mut best: Vec<(f32, BoxRef)> = Vec::with_capacity(max_boxes + 1);
        for box_ref in self.boxes(memory) {
            let detection = memory.detection(box_ref);
            let fit = self.fit(box_ref) + 0.5 * self.colour_fit(memory, box_ref).unwrap_or(0.0);
            let cutoff = best.get(max_boxes - 1).map_or(f32::MIN, |last| last.0);
            // No listed name has a higher logit than the box's best.
            let may_lead = |(name, offset): &&(&Name, f32)| {
                !name.is_listed || detection.best_logit + LOGIT_SLACK + offset + fit > cutoff
            };
            let logits =
                names.iter().take_while(may_lead).map(|(name, offset)| detection.logit(&name.embedding) + offset);
            let value =
                scored.get(box_ref.keyframe, box_ref.index).unwrap_or_else(|| logits.fold(f32::MIN, f32::max)) + fit;
            if value > cutoff {
                best.insert(best.partition_point(|other| other.0 >= value), (value, box_ref));
                let mut same =
                    (0..best.len()).filter(|&at| memory.instance_id(best[at].1) == memory.instance_id(box_ref));
                if let Some(surplus) = same.nth(MAX_VIEWS_PER_INSTANCE) {
                    best.remove(surplus);
                }
                best.truncate(max_boxes);
            }
        }
        best.into_iter().map(|(_, box_ref)| box_ref).collect()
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
