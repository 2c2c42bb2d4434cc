//! The large networks, which the runtimes of several cameras share and take turns at.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::query_engine::{Models, QueryEngine};
use super::{Settings, SpeechToText};
use crate::Result;
use crate::compute::Compute;
use crate::query::Strategy;

pub(super) struct ModelPool {
    pub compute: Compute,
    pub models: Models,
    settings: Settings,
    engine: Mutex<Option<QueryEngine>>,
    listener: Mutex<Option<SpeechToText>>,
}

fn loaded<T>(slot: &Mutex<Option<T>>, load: impl FnOnce() -> Result<T>) -> Result<MappedMutexGuard<'_, T>> {
    let mut slot = slot.lock();
    let value = slot.take().map_or_else(load, Ok)?;
    Ok(MutexGuard::map(slot, |slot| slot.insert(value)))
}

impl ModelPool {
    /// Checks the models' files. They are loaded when they are first used.
    pub fn new(settings: &Settings) -> Result<Self> {
        let compute = settings.compute()?;
        let models = Models::open(settings, &compute)?;
        Ok(Self { compute, models, settings: settings.clone(), engine: Mutex::default(), listener: Mutex::default() })
    }

    /// Waits for this camera's turn at the networks, loads them if no camera has, and does `work`.
    pub fn with_engine<T>(&self, work: impl FnOnce(&mut QueryEngine) -> Result<T>) -> Result<T> {
        let mut engine = loaded(&self.engine, || QueryEngine::load(&self.compute, &self.models, &self.settings))?;
        let done = work(&mut engine);
        MappedMutexGuard::unlock_fair(engine);
        done
    }

    pub fn strategy(&self) -> Strategy {
        self.settings.strategy()
    }

    pub fn transcribe(&self, samples: &[f32]) -> Result<Option<String>> {
        loaded(&self.listener, || SpeechToText::on(&self.compute, &self.settings))?.transcribe(samples)
    }
}
