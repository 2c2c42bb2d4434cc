//! Lists the objects in memory, for a person to browse.

use super::answerer::Answerer;
use super::execute::{CropBudget, Executor, ExecutorOptions, StepError};
use super::found::Found;
use super::models::Scene;
use super::plan::{Quantity, Thing, ThingSpec};
use crate::Result;
use crate::message::Object;

/// The most names in a catalogue of everything.
const MAX_NAMES: usize = 30;
/// The most objects in a catalogue. Each costs a pass through all of memory to build its track.
const MAX_OBJECTS: usize = 60;

impl Executor<'_> {
    fn everything(&mut self, is_interrupted: &dyn Fn() -> bool) -> Result<Vec<Found>, StepError> {
        let scope = self.scope_of_objects();
        let unverified = scope.without_second_looks();
        let mut all = Vec::new();
        for one in self.things_seen(&scope, MAX_NAMES)? {
            if all.len() < MAX_OBJECTS && !is_interrupted() {
                all.extend(self.all_instances(one, &unverified)?);
            }
        }
        Ok(all)
    }

    fn all_named(&mut self, name: &str) -> Result<Vec<Found>, StepError> {
        let thing = Thing { quantity: Quantity::All, ..Thing::new(ThingSpec::Named(name.into())) };
        self.find_thing(&thing, &self.scope_of_objects())
    }
}

impl Answerer {
    /// Up to `limit` things that were clearly seen.
    pub fn things_seen(&mut self, scene: &mut Scene, limit: usize) -> Result<Vec<Found>> {
        let mut budget = CropBudget::for_query();
        let mut executor = Executor::new(
            &mut self.models,
            scene,
            &mut budget,
            ExecutorOptions { allows_second_look: true, ..ExecutorOptions::default() },
        );
        executor.things_seen(&executor.scope(), limit)
    }

    /// Every instance of `name` or, without one, every clearly seen instance of a listed name. A large memory takes
    /// seconds, so this gives up and returns `None` once `is_interrupted` is true.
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
        let options =
            ExecutorOptions { allows_second_look: self.strategy.takes_second_looks, ..ExecutorOptions::default() };
        // A catalogue of everything is rebuilt often, and memory keeps the earlier second looks, so it needs few.
        let mut budget = if name.is_some() { CropBudget::for_query() } else { CropBudget::for_keyframe() };
        let mut executor = Executor::new(&mut self.models, scene, &mut budget, options);
        let result = match name {
            Some(name) => executor.all_named(name),
            None => executor.everything(is_interrupted),
        };
        let found = match result {
            Ok(found) => found,
            Err(StepError::Failed(error)) => return Err(error),
            Err(_) => Vec::new(),
        };
        let objects = found.iter().take(MAX_OBJECTS).map(|one| (!is_interrupted()).then(|| one.object(scene.memory)));
        let objects = objects.collect::<Option<_>>().filter(|_| !is_interrupted());
        scene.memory.evict_to_budget();
        Ok(objects)
    }
}
