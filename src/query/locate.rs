//! A thing by its name, or whatever is there; and the choice of an instance.

use std::sync::Arc;

use serde_json::{Value, json};

use super::lexicon::Name;
use super::outcome::{Found, Missing};
use super::plan::Sighting;
use super::run::{Halt, Run};
use super::scope::{Preference, Scope};
use super::score::{self, LIKELY, Shows, chance, threshold};
use crate::scene::Place;
use crate::{Rect, Result};

/// The Video-LLM checks a score within this range. Outside it, its word would seldom change the answer.
const IN_DOUBT: std::ops::Range<f32> = 0.15..0.75;
/// Its own log-odds are taken to be no further from 0 than this.
const MOST_CHECK: f32 = 6.0;
/// Another box is an instance too when its logit, and its fit to the demands, are within these of the best one's.
const AS_GOOD: [f32; 2] = [1.5, 1.0];
/// Two boxes for one name are of one instance when this share of the smaller lies in the larger.
const SHARED: f32 = 0.4;
/// Boxes that are named, in the search for the most prominent thing.
const NAMED: usize = 48;

/// Whether a built-in name is of what is in view, but is not what one looks at.
pub fn is_backdrop(name: &str) -> bool {
    ["floor", "wall", "ceiling", "roof", "road", "sidewalk", "tile", "grass", "hand", "face", "foot"].contains(&name)
}

/// For two boxes that go by the same name. One is often a part of the other.
pub fn is_one_instance(a: Rect, b: Rect) -> bool {
    a.overlap(b) >= SHARED
}

impl Run<'_> {
    /// For the plan's `candidates`.
    pub fn candidate(&self, name: &str, place: Place, score: f32, shows: Shows, scope: &Scope) -> Value {
        let (t, rect) = (self.memory.keyframes()[place.keyframe].t, self.memory.detection(place).rect);
        json!({"name": name, "score": score, "t": t, "box": rect, "fit": scope.fit(place), "shows": shows})
    }

    /// The Video-LLM's log-odds that a keyframe shows the thing.
    #[tracing::instrument(name = "check", level = "debug", skip_all)]
    fn check(&mut self, name: &str, keyframe: usize) -> Result<f32> {
        self.memory.encode(keyframe, self.encoder, self.lane)?;
        let yes = self.models.video_llm.sees(self.lane, self.memory.tokens(keyframe).as_slice(), name)?;
        let opinion = (yes / (1.0 - yes)).ln().clamp(-MOST_CHECK, MOST_CHECK);
        self.note("checks", json!({"name": name, "t": self.memory.keyframes()[keyframe].t, "log_odds": opinion}));
        Ok(opinion)
    }

    /// The score of the box at `place`, if that is enough. The Video-LLM's opinion is added to `log_odds` that are in doubt.
    pub fn passes(&mut self, name: &str, place: Place, mut log_odds: f32, scope: &Scope) -> Result<Option<f32>> {
        if self.options.checks && scope.checks && IN_DOUBT.contains(&chance(log_odds)) {
            log_odds += score::checked(self.check(name, place.keyframe)?);
        }
        let score = chance(log_odds);
        if score < scope.least {
            self.nearest_miss = self.nearest_miss.max(score);
        }
        Ok(Some(score).filter(|score| *score >= scope.least))
    }

    /// The boxes that are about as good as the one found, in order of time.
    pub fn instances(&self, found: &Found, scope: &Scope) -> Vec<Place> {
        let shows = |place| Shows::of(self.memory.detection(place), &found.name.embedding);
        let (logit, fit) = (shows(found.place).logit - AS_GOOD[0], scope.fit(found.place) - AS_GOOD[1]);
        let is_one = |&place: &Place| {
            let shows = shows(place);
            shows.logit >= logit && scope.fit(place) >= fit && chance(shows.alone()) >= IN_DOUBT.start
        };
        scope.places(self.memory).filter(|place| *place == found.place || is_one(place)).collect()
    }

    /// Those of the keyframe that has the most, with one box for each and the clearest first.
    fn side_by_side(&self, found: &Found, instances: &[Place]) -> Vec<Place> {
        let logit = |place: &Place| self.memory.detection(*place).logit(&found.name.embedding);
        let distinct = |group: &[Place]| {
            let (mut group, mut kept) = (group.to_vec(), Vec::<Place>::new());
            group.sort_by(|a, b| logit(b).total_cmp(&logit(a)));
            for place in group {
                let rect = self.memory.detection(place).rect;
                if kept.iter().all(|other| !is_one_instance(self.memory.detection(*other).rect, rect)) {
                    kept.push(place);
                }
            }
            kept
        };
        let groups = instances.chunk_by(|a, b| a.keyframe == b.keyframe).map(distinct);
        groups.max_by(|a, b| a.len().cmp(&b.len()).then(logit(&a[0]).total_cmp(&logit(&b[0])))).unwrap_or_default()
    }

    /// Every instance in the keyframe that shows the most, and at least one. Those are sure to be different things.
    pub fn all_like(&self, found: Found, scope: &Scope) -> Vec<Found> {
        let score = |place: Place| match place == found.place {
            true => found.score,
            false => chance(Shows::of(self.memory.detection(place), &found.name.embedding).asked()).min(found.score),
        };
        let mut instances = self.instances(&found, scope);
        instances.retain(|&place| score(place) >= scope.least_or(LIKELY).min(found.score));
        let all = self.side_by_side(&found, &instances);
        let all = if all.is_empty() { vec![found.place] } else { all };
        all.into_iter().map(|place| Found { place, score: score(place), ..found.clone() }).collect()
    }

    /// Moves `found` to the instance that the scope prefers. With no preference, one that is there beats one that has gone.
    /// There is none if "the third" is asked for, and two were seen.
    pub fn choose(&mut self, mut found: Found, scope: &Scope) -> Result<Option<Found>> {
        let gone = scope.preferences.is_empty().then(|| found.tube(self.memory)).filter(|tube| tube.is_gone());
        if scope.preferences.is_empty() && gone.is_none() {
            return Ok(Some(found));
        }
        let mut looks = Vec::new();
        for preference in &scope.preferences {
            if let Preference::Look(word) = preference {
                looks.push(self.name(&format!("{word} {}", found.name.text))?);
            }
        }
        let (mut instances, memory) = (self.instances(&found, scope), &*self.memory);
        let shows = |place: Place| Shows::of(memory.detection(place), &found.name.embedding);
        let nth = |mut places: Vec<Place>, key: &dyn Fn(Place) -> f32, skipped: usize| {
            places.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
            Vec::from_iter(places.get(skipped).copied())
        };
        // The clearest view of some other thing is no reason to doubt this one, but a faint one is no sighting.
        let is_sure = |place: &Place| *place == found.place || chance(shows(*place).alone()) >= threshold();
        if let Some(tube) = gone {
            let last = tube.places.last().map_or(0, |place| place.keyframe);
            instances.retain(|place| place.keyframe > last && is_sure(place));
        }
        for preference in scope.preferences.iter().rev() {
            instances = match preference {
                Preference::Least(key, skipped) => {
                    let side_by_side = self.side_by_side(&found, &instances);
                    if *skipped >= side_by_side.len().max(1) {
                        return Ok(None);
                    }
                    nth(side_by_side, &|place| key(memory.detection(place).rect), *skipped)
                }
                Preference::Look(_) => match looks.pop() {
                    Some(look) => nth(instances, &|place| -memory.detection(place).logit(&look.embedding), 0),
                    None => instances,
                },
                Preference::Sighting(which) => {
                    let sure = instances.iter().filter(|place| is_sure(place)).map(|place| place.keyframe);
                    let wanted = if *which == Sighting::First { sure.min() } else { sure.max() };
                    instances.into_iter().filter(|place| wanted.is_none_or(|wanted| wanted == place.keyframe)).collect()
                }
            };
        }
        if let [place] = nth(instances, &|place| -shows(place).log_odds(), 0)[..]
            && place != found.place
        {
            (found.score, found.place) = (found.score.min(chance(shows(place).alone()).max(threshold())), place);
        }
        Ok(Some(found))
    }

    /// With `own`, the user calls it theirs.
    pub fn locate(&mut self, name: &Arc<Name>, own: bool, scope: &Scope) -> Result<Found, Halt> {
        let missing = Missing::Thing { name: name.text.clone(), own, bound: scope.bound(self.memory) };
        let Some((place, shows)) = scope.best_boxes(self.memory, &[name])[0] else { return Err(missing.into()) };
        let log_odds = shows.asked() + scope.fit(place);
        self.note("candidates", self.candidate(&name.text, place, chance(log_odds), shows, scope));
        let Some(score) = self.passes(&name.text, place, log_odds, scope)? else { return Err(missing.into()) };
        Ok(self.choose(Found::new(name.clone(), place, score), scope)?.ok_or(missing)?)
    }

    /// The thing that is clearest, largest and most central.
    pub fn anything(&mut self, scope: &Scope) -> Result<Found, Halt> {
        let memory = &*self.memory;
        let rate = |place: Place| {
            let seen = memory.detection(place);
            let (log_odds, [x, y]) = (Shows::at(seen, seen.best_logit).alone() + scope.fit(place), seen.rect.centre());
            let prominence =
                log_odds + 2.0 * scope.fit(place) + 0.5 * seen.rect.area().ln() - 2.0 * (x - 0.5).hypot(y - 0.5);
            (chance(log_odds) >= scope.least_or(LIKELY)).then_some((place, chance(log_odds), prominence))
        };
        let mut rated: Vec<_> = scope.places(memory).filter_map(rate).collect();
        rated.sort_by(|a, b| b.2.total_cmp(&a.2));
        for preference in &scope.preferences {
            match preference {
                Preference::Sighting(Sighting::First) => rated.sort_by_key(|one| one.0.keyframe),
                Preference::Sighting(Sighting::Last) => rated.sort_by_key(|one| std::cmp::Reverse(one.0.keyframe)),
                Preference::Least(key, skipped) => {
                    let key = |place| key(self.memory.detection(place).rect);
                    rated.sort_by(|a, b| key(a.0).total_cmp(&key(b.0)));
                    rated.drain(..rated.len().min(*skipped));
                }
                Preference::Look(word) => {
                    let look = self.name(&format!("{word} object"))?;
                    let logit = |place| self.memory.detection(place).logit(&look.embedding);
                    rated.sort_by(|a, b| logit(b.0).total_cmp(&logit(a.0)));
                }
            }
        }
        let named = rated.into_iter().take(NAMED).find_map(|(place, score, _)| {
            let name = self.models.lexicon.label(self.memory.detection(place))?.clone();
            (!is_backdrop(&name.text)).then(|| Found::new(name, place, score))
        });
        Ok(named.ok_or(Missing::Anything(scope.bound(self.memory)))?)
    }
}
