//! Standing queries: setting, listing and cancelling alerts, and looking for what is wanted in one keyframe.

use super::alerts::Wanted;
use super::candidates::Effort;
use super::conversation::Lead;
use super::outcome::{Finding, Outcome, Standing, Warning};
use super::plan::{Alerting, Quantity, Thing, What};
use super::run::{Halt, Options, Run};
use super::score::LIKELY;
use super::{Answerer, Scene, reply};
use crate::Result;
use crate::message::Object;

/// What one keyframe shows of what is wanted.
pub struct Spotted {
    pub objects: Vec<Object>,
    pub leads: Vec<Lead>,
    /// The same in words.
    pub text: String,
}

impl Wanted {
    pub fn named(names: &[String]) -> Self {
        Self(names.iter().map(|name| Thing::new(What::Named(name.trim().to_lowercase()))).collect())
    }
}

impl Run<'_> {
    pub fn alerting(&mut self, alerting: &Alerting) -> Outcome {
        let standing = match (alerting, self.options.alerts) {
            (_, None) => Standing::NoRuntime,
            (Alerting::Set { query, things }, Some(alerts)) => {
                let since = self.memory.keyframes().last().map_or(0, |newest| newest.number);
                let names = things.iter().filter_map(Thing::name).map(String::from).collect();
                alerts.set(query, things, since).map_or(Standing::Full, |alert| Standing::Set(alert, names))
            }
            (Alerting::List, Some(alerts)) => Standing::Listed(alerts.list()),
            (Alerting::Cancel { words, is_for_all }, Some(alerts)) => {
                Standing::Cancelled(alerts.cancel_named(words, *is_for_all))
            }
        };
        if matches!(alerting, Alerting::Set { .. }) && !matches!(standing, Standing::Set(..)) {
            self.warn(Warning::NoAlerts);
        }
        Outcome::new(Finding::Standing(standing), 1.0)
    }
}

impl Answerer {
    /// Every instance in one keyframe that is more likely right than wrong.
    #[tracing::instrument(name = "spot", level = "debug", skip_all)]
    pub fn spot(&mut self, scene: &mut Scene, wanted: &Wanted, keyframe: usize) -> Result<Spotted> {
        let options =
            Options { checks: self.strategy.takes_second_looks, min_score: Some(LIKELY), ..Options::default() };
        let mut effort = Effort::of_a_keyframe();
        let mut run = Run::new(&mut self.models, scene, &mut effort, options);
        let mut scope = run.scope_of_objects();
        scope.keyframes = keyframe..keyframe + 1;
        let mut found = Vec::new();
        for thing in &wanted.0 {
            match run.seek(&Thing { quantity: Quantity::All, ..thing.clone() }, &scope) {
                Ok(more) => found.extend(more),
                Err(Halt::Failed(error)) => return Err(error),
                Err(_) => {}
            }
        }
        let objects: Vec<Object> = found.iter().map(|one| one.object(scene.memory)).collect();
        let leads = found.iter().map(|one| Lead::to(one, scene.memory)).collect();
        Ok(Spotted { text: reply::alert(&found, &objects, scene.memory), objects, leads })
    }
}
