//! The large networks, which the runtimes of several cameras share. A mutex gives them to one runtime at a time.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::query_engine::{ModelFiles, QueryEngine};
use super::settings::Settings;
use super::speech_to_text::SpeechToText;
use crate::Result;
use crate::compute::Compute;
use crate::query::Strategy;

pub(super) struct ModelPool {
    pub compute: Compute,
    pub files: ModelFiles,
    settings: Settings,
    engine: Mutex<Option<QueryEngine>>,
    speech_to_text: Mutex<Option<SpeechToText>>,
}

/// Locks `slot`, and fills it by calling `load` if it is empty.
fn lock_or_load<T>(slot: &Mutex<Option<T>>, load: impl FnOnce() -> Result<T>) -> Result<MappedMutexGuard<'_, T>> {
    let mut slot = slot.lock();
    let value = match slot.take() {
        Some(value) => value,
        None => load()?,
    };
    Ok(MutexGuard::map(slot, |slot| slot.insert(value)))
}

impl ModelPool {
    /// Checks the models' files. The networks are loaded on first use.
    pub fn new(settings: &Settings) -> Result<Self> {
        let compute = settings.compute()?;
        let files = ModelFiles::open(settings, &compute)?;
        Ok(Self {
            compute,
            files,
            settings: settings.clone(),
            engine: Mutex::default(),
            speech_to_text: Mutex::default(),
        })
    }

    /// Loads the query engine, unless another camera has done so.
    pub fn load_engine(&self) -> Result<()> {
        self.with_engine(|_| Ok(()))
    }

    /// Locks the query engine, loads it if necessary, and runs `work` on it.
    pub fn with_engine<T>(&self, work: impl FnOnce(&mut QueryEngine) -> Result<T>) -> Result<T> {
        let mut engine = lock_or_load(&self.engine, || QueryEngine::load(&self.compute, &self.files, &self.settings))?;
        let result = work(&mut engine);
        // A fair unlock hands the engine to a waiting camera, so that a busy one cannot starve it.
        MappedMutexGuard::unlock_fair(engine);
        result
    }

    pub fn strategy(&self) -> Strategy {
        self.settings.strategy()
    }

    /// Transcribes mono samples at 16 kHz. Whisper has its own lock, so this does not wait for the query engine.
    pub fn transcribe(&self, samples: &[f32]) -> Result<Option<String>> {
        lock_or_load(&self.speech_to_text, || SpeechToText::on(&self.compute, &self.settings))?.transcribe(samples)
    }
}
