//! Searches a single keyframe for the things that a standing query (an alert, a watch or `--detect`) waits for.

use super::alerts::WatchTargets;
use super::answerer::Answerer;
use super::conversation::ObjectRef;
use super::execute::{CropBudget, Executor, ExecutorOptions, StepError};
use super::models::Scene;
use super::plan::{Quantity, Thing, ThingSpec};
use super::reply;
use super::score::LIKELY;
use crate::Result;
use crate::message::Object;

/// The wanted things that one keyframe shows.
pub struct KeyframeMatches {
    pub objects: Vec<Object>,
    pub object_refs: Vec<ObjectRef>,
    /// A sentence that reports them.
    pub text: String,
}

impl WatchTargets {
    pub fn named(names: &[String]) -> Self {
        Self(names.iter().map(|name| Thing::new(ThingSpec::Named(name.trim().to_lowercase()))).collect())
    }
}

impl Answerer {
    /// Finds every instance of `wanted` in one keyframe whose score is at least [`LIKELY`].
    #[tracing::instrument(name = "spot", level = "debug", skip_all)]
    pub fn search_keyframe(
        &mut self,
        scene: &mut Scene,
        wanted: &WatchTargets,
        keyframe: usize,
    ) -> Result<KeyframeMatches> {
        let options = ExecutorOptions {
            allows_second_look: self.strategy.takes_second_looks,
            min_score: Some(LIKELY),
            ..ExecutorOptions::default()
        };
        let mut budget = CropBudget::for_keyframe();
        let mut executor = Executor::new(&mut self.models, scene, &mut budget, options);
        let mut scope = executor.scope_of_objects();
        scope.keyframes = keyframe..keyframe + 1;
        let mut found = Vec::new();
        for thing in &wanted.0 {
            match executor.find_thing(&Thing { quantity: Quantity::All, ..thing.clone() }, &scope) {
                Ok(more) => found.extend(more),
                Err(StepError::Failed(error)) => return Err(error),
                Err(_) => {}
            }
        }
        let objects: Vec<Object> = found.iter().map(|one| one.object(scene.memory)).collect();
        let object_refs = found.iter().map(|one| ObjectRef::from_found(one, scene.memory)).collect();
        Ok(KeyframeMatches { text: reply::alert(&found, &objects, scene.memory), objects, object_refs })
    }
}
