//! Ranks the instances that may be what is sought, and takes a second look when the best is in doubt.

use std::sync::Arc;

use serde_json::json;

use super::evidence::Views;
use super::lexicon::Name;
use super::run::Run;
use super::scope::Scope;
use super::score::{Claim, Need, Weighed, chance};
use crate::Result;
use crate::scene::{BoxRef, Zoom};

/// Boxes whose evidence is gathered, instances that are kept of those, and those that the verifier is shown at first.
const WEIGHED: usize = 24;
const KEPT: usize = 8;
const VERIFIED: usize = 4;
/// A best score within this range gets a second look. Outside it, that would seldom change the answer.
const IN_DOUBT: std::ops::Range<f32> = 0.01..0.8;
/// A candidate this far behind the best, in log-odds, is not worth the verifier's time.
const OUTCLASSED: f32 = 3.5;
/// It is shown the rest too, from the first score on, until one of them reaches the second.
const WORTH_MORE: [f32; 2] = [0.015, 0.4];
/// After the verifier, a best score within this range has the detector zoom in.
const WORTH_A_ZOOM: std::ops::Range<f32> = 0.04..0.7;
/// A box under this share of the picture is zoomed in on, with so many times its size around it.
const SMALL: f32 = 0.02;
const AROUND: f32 = 3.5;
/// Log-odds above this count alike where a colour is asked for, so that the colour decides among plain instances.
const PLAIN: f32 = 0.5;

/// What a query may still spend on second looks, in crops. On two cores it bounds them to about 3 s.
pub struct Effort(usize);

impl Effort {
    /// A pass of the detector costs about this many crops.
    const ZOOM: usize = 3;

    pub fn of_a_query() -> Self {
        Self(14)
    }

    /// For a standing query, which is paid for at every keyframe.
    pub fn of_a_keyframe() -> Self {
        Self(3)
    }

    fn take(&mut self, cost: usize, spare: usize) -> bool {
        let is_enough = self.0 >= cost + spare;
        self.0 -= if is_enough { cost } else { 0 };
        is_enough
    }

    pub fn take_crop(&mut self) -> bool {
        self.take(1, 0)
    }

    /// It leaves enough to verify what the zoom finds.
    pub fn take_zoom(&mut self) -> bool {
        self.take(Self::ZOOM, VERIFIED - 1)
    }
}

/// A region that the detector should look at, and what for.
pub struct Wish {
    pub zoom: Zoom,
    pub name: Arc<Name>,
}

/// A name that is sought, and for a purpose what speaks for it.
pub type Sought = (Arc<Name>, Option<Need>);

pub struct Candidate {
    pub place: BoxRef,
    /// The likeliest of the names that are sought.
    pub name: Arc<Name>,
    /// That it is right, were it the answer.
    pub score: f32,
    /// One for each name that is sought.
    claims: Vec<Claim>,
    rank: f32,
}

impl Run<'_> {
    fn candidate(&self, place: BoxRef, claims: Vec<Claim>, sought: &[Sought], scope: &Scope) -> Candidate {
        let (best, log_odds) = self.models.grounding.judge(&claims);
        let colour = scope.colour_fit(self.memory, place);
        let rank = scope.fit(place) + colour.map_or(log_odds, |colour| log_odds.min(PLAIN + 0.2 * log_odds) + colour);
        let score = chance(self.models.grounding.as_winner(&claims) + scope.fit(place));
        Candidate { place, name: sought[best].0.clone(), score, claims, rank }
    }

    /// [`Scope::best_boxes`], scored on the GPU if there is one.
    pub fn best_boxes(&mut self, scope: &Scope, names: &[(&Name, f32)], most: usize) -> Result<Vec<BoxRef>> {
        let keyframes = Vec::from_iter(self.memory.keyframes().iter().map(|keyframe| &keyframe.boxes[..]));
        let embeddings = Vec::from_iter(names.iter().map(|(name, offset)| (&name.embedding[..], *offset)));
        let scored = self.models.box_index.as_mut().map(|index| index.score(self.stream, &keyframes, &embeddings));
        Ok(scope.best_boxes(self.memory, names, &scored.transpose()?.unwrap_or_default(), most))
    }

    /// The best sighting of each likely instance, by the detector alone.
    fn first_candidates(&mut self, sought: &[Sought], scope: &Scope) -> Result<Vec<Candidate>> {
        let names: Vec<_> =
            sought.iter().map(|(name, need)| (&**name, need.map_or(0.0, |need| 0.6 * need.suits))).collect();
        let places = self.best_boxes(scope, &names, WEIGHED)?;
        let weigh = |place: BoxRef| {
            let views = Views::of(self.memory, place, scope);
            let claims = sought.iter().map(|(name, need)| Claim { need: *need, ..views.claim(self.memory, name) });
            self.candidate(place, claims.collect(), sought, scope)
        };
        let mut all: Vec<Candidate> = places.into_iter().map(weigh).collect();
        all.sort_by(|a, b| b.rank.total_cmp(&a.rank));
        let mut instances = std::collections::HashSet::new();
        Ok(all.into_iter().filter(|one| instances.insert(self.memory.instance_id(one.place))).take(KEPT).collect())
    }

    fn verify(&mut self, all: &mut [Candidate], sought: &[Sought], scope: &Scope) -> Result<()> {
        let least = all[0].rank - OUTCLASSED;
        let mut best: f32 = 0.0;
        for (index, one) in all.iter_mut().enumerate().filter(|(_, one)| one.rank >= least) {
            if index >= VERIFIED && (one.score < WORTH_MORE[0] || best >= WORTH_MORE[1]) {
                continue;
            }
            let Some(opinion) = self.opinion(one.place)? else { continue };
            let mut claims = std::mem::take(&mut one.claims);
            for (claim, (name, _)) in claims.iter_mut().zip(sought) {
                claim.crop = Some(self.crop(&opinion, name)?);
            }
            let before = one.rank;
            *one = self.candidate(one.place, claims, sought, scope);
            best = best.max(one.score);
            let t = self.memory.keyframes()[one.place.keyframe].t;
            self.note("checks", json!({"name": one.name.text, "t": t, "log_odds": one.rank - before}));
        }
        // A box that the verifier has not seen does not win by the failure of those that it has.
        all.sort_by(|a, b| b.claims[0].crop.is_some().cmp(&a.claims[0].crop.is_some()).then(b.rank.total_cmp(&a.rank)));
        Ok(())
    }

    /// Asks for a closer look at the landmarks, and then around the best candidates that are small.
    fn wish(&mut self, all: &[Candidate], scope: &Scope) {
        let best = &all[0];
        let is_placed = scope.hints().all(|hint| hint.is_met(best.place));
        let landmarks = scope.anchors.iter().filter(|_| best.score < WORTH_A_ZOOM.end || !is_placed).copied();
        let is_small = |one: &&Candidate| self.memory.detection(one.place).rect.area() < SMALL;
        let small =
            all.iter().take(2).filter(|one| WORTH_A_ZOOM.contains(&best.score) && one.score >= WORTH_A_ZOOM.start);
        let places = landmarks.chain(small.filter(is_small).map(|one| (one.place, AROUND)));
        let zooms = places.filter_map(|(place, factor)| self.memory.zoom_on(place, factor));
        self.wishes.extend(zooms.map(|zoom| Wish { zoom, name: best.name.clone() }));
    }

    /// The best first. It may hold none.
    pub fn candidates(&mut self, sought: &[Sought], scope: &Scope) -> Result<Vec<Candidate>> {
        let mut all = self.first_candidates(sought, scope)?;
        let Some(best) = all.first().map(|best| best.score) else { return Ok(all) };
        if self.options.checks && scope.checks {
            if IN_DOUBT.contains(&best) || self.options.records_evidence {
                self.verify(&mut all, sought, scope)?;
            }
            self.wish(&all, scope);
        }
        for one in &all {
            let t = self.memory.keyframes()[one.place.keyframe].t;
            let rect = self.memory.detection(one.place).rect;
            let name = one.name.text.clone();
            let evidence = one.claims[self.models.grounding.judge(&one.claims).0];
            let fit = scope.fit(one.place);
            self.note(
                "candidates",
                json!({"name": name, "score": one.score, "t": t, "box": rect, "fit": fit, "evidence": evidence}),
            );
            if self.options.records_evidence {
                self.note("weighed", json!(Weighed { name, t, rect, claims: one.claims.clone() }));
            }
        }
        if all[0].score < scope.least {
            self.nearest_miss = self.nearest_miss.max(all[0].score);
        }
        Ok(all)
    }
}
