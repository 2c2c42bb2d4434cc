//! The large networks, which the runtimes of several cameras share and take turns at.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::recall::{Models, Recall};
use super::{Listener, Settings};
use crate::Result;
use crate::compute::Compute;
use crate::scene::Memory;

pub(super) struct Pool {
    pub compute: Compute,
    pub models: Models,
    settings: Settings,
    recall: Mutex<Option<Recall>>,
    listener: Mutex<Option<Listener>>,
}

fn loaded<T>(slot: &Mutex<Option<T>>, load: impl FnOnce() -> Result<T>) -> Result<MappedMutexGuard<'_, T>> {
    let mut slot = slot.lock();
    let value = slot.take().map_or_else(load, Ok)?;
    Ok(MutexGuard::map(slot, |slot| slot.insert(value)))
}

impl Pool {
    /// Checks the models' files. They are loaded when they are first used.
    pub fn new(settings: &Settings) -> Result<Self> {
        let compute = settings.compute()?;
        let models = Models::open(settings, &compute)?;
        Ok(Self { compute, models, settings: settings.clone(), recall: Mutex::default(), listener: Mutex::default() })
    }

    /// Waits for its turn, and does `work` with `memory` in the networks' hands.
    pub fn recall<T>(&self, memory: &mut Memory, work: impl FnOnce(&mut Recall) -> Result<T>) -> Result<T> {
        let load = || Recall::load(&self.compute, &self.models, Memory::new(None), &self.settings);
        let mut recall = loaded(&self.recall, load)?;
        std::mem::swap(&mut recall.memory, memory);
        let done = work(&mut recall);
        std::mem::swap(&mut recall.memory, memory);
        MappedMutexGuard::unlock_fair(recall);
        done
    }

    pub fn is_without(&self, part: crate::Part) -> bool {
        self.settings.without.contains(&part)
    }

    pub fn transcribe(&self, samples: &[f32]) -> Result<Option<String>> {
        loaded(&self.listener, || Listener::on(&self.compute, &self.settings))?.transcribe(samples)
    }
}
