//! The keyframes' pictures, for threads that cannot wait for memory.

use std::sync::Arc;

use super::Memory;
use super::observation::Observation;

/// By their keyframes' times. It shares them with memory, and copies none.
#[derive(Default)]
pub struct Pictures(Vec<(f64, Arc<Observation>)>);

impl Pictures {
    /// That of the keyframe at exactly this `t`.
    pub fn jpeg(&self, t: f64) -> Option<&[u8]> {
        self.0.iter().find(|(own, _)| *own == t).map(|(_, observation)| &observation.jpeg[..])
    }
}

impl Memory {
    /// Those that it holds now.
    pub fn pictures(&self) -> Pictures {
        Pictures(self.keyframes.iter().map(|keyframe| (keyframe.t, keyframe.observation.clone())).collect())
    }
}
