//! The objects in memory, for a person to look through.

use super::candidates::Effort;
use super::outcome::Found;
use super::plan::{Quantity, Thing, What};
use super::run::{Halt, Options, Run};
use super::scope::Scope;
use super::{Answerer, Scene};
use crate::Result;
use crate::message::Object;

/// Names in a catalogue of everything.
const MOST_NAMES: usize = 30;
/// Each is followed through all of memory.
const MOST_OBJECTS: usize = 60;

impl Run<'_> {
    fn everything(&mut self, is_interrupted: &dyn Fn() -> bool) -> Result<Vec<Found>, Halt> {
        let scope = self.scope_of_objects();
        let unverified = Scope { checks: false, ..scope.clone() };
        let mut all = Vec::new();
        for one in self.things_seen(&scope, MOST_NAMES)? {
            if all.len() < MOST_OBJECTS && !is_interrupted() {
                all.extend(self.all_like(one, &unverified)?);
            }
        }
        Ok(all)
    }

    fn all_named(&mut self, name: &str) -> Result<Vec<Found>, Halt> {
        let thing = Thing { quantity: Quantity::All, ..Thing::new(What::Named(name.into())) };
        self.seek(&thing, &self.scope_of_objects())
    }
}

impl Answerer {
    /// Up to `limit` things that were plainly seen.
    pub fn things_seen(&mut self, scene: &mut Scene, limit: usize) -> Result<Vec<Found>> {
        let mut effort = Effort::of_a_query();
        let mut run = Run::new(&mut self.models, scene, &mut effort, Options { checks: true, ..Options::default() });
        run.things_seen(&run.scope(), limit)
    }

    /// Every instance of `name`; or with none, those that were plainly seen and have a listed name.
    /// A large memory takes seconds, so it gives up and gives nothing once `is_interrupted` holds.
    #[tracing::instrument(name = "catalogue", level = "debug", skip_all)]
    pub fn catalogue(
        &mut self,
        scene: &mut Scene,
        name: Option<&str>,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<Object>>> {
        if scene.memory.examined().next().is_none() {
            return Ok(Some(Vec::new()));
        }
        let options = Options { checks: self.strategy.takes_second_looks, ..Options::default() };
        // A catalogue of everything is made again and again, and keeps the second looks of the times before.
        let mut effort = if name.is_some() { Effort::of_a_query() } else { Effort::of_a_keyframe() };
        let mut run = Run::new(&mut self.models, scene, &mut effort, options);
        let found = match name.map(|name| run.all_named(name)).unwrap_or_else(|| run.everything(is_interrupted)) {
            Ok(found) => found,
            Err(Halt::Failed(error)) => return Err(error),
            Err(_) => Vec::new(),
        };
        let objects = found.iter().take(MOST_OBJECTS).map(|one| (!is_interrupted()).then(|| one.object(scene.memory)));
        let objects = objects.collect::<Option<_>>().filter(|_| !is_interrupted());
        scene.memory.fit();
        Ok(objects)
    }
}
