//! The large networks, which the runtimes of several cameras share and take turns at.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::query_engine::{Models, QueryEngine};
use super::{Settings, SpeechToText};
use crate::Result;
use crate::compute::Compute;
use crate::scene::Memory;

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

    /// Waits for its turn, and does `work` with `memory` in the networks' hands.
    pub fn engine<T>(&self, memory: &mut Memory, work: impl FnOnce(&mut QueryEngine) -> Result<T>) -> Result<T> {
        let load = || QueryEngine::load(&self.compute, &self.models, Memory::new(None), &self.settings);
        let mut engine = loaded(&self.engine, load)?;
        std::mem::swap(&mut engine.memory, memory);
        let done = work(&mut engine);
        std::mem::swap(&mut engine.memory, memory);
        MappedMutexGuard::unlock_fair(engine);
        done
    }

    pub fn is_without(&self, part: crate::Ablation) -> bool {
        self.settings.without.contains(&part)
    }

    pub fn transcribe(&self, samples: &[f32]) -> Result<Option<String>> {
        loaded(&self.listener, || SpeechToText::on(&self.compute, &self.settings))?.transcribe(samples)
    }
}
