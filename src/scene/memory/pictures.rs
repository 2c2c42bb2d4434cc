//! A snapshot of the keyframes' JPEGs, for threads that cannot wait for the query lane, which owns the memory.

use std::sync::Arc;

use super::Memory;
use crate::scene::observation::Observation;

/// Each keyframe's time and observation. The observations are shared with memory, not copied.
#[derive(Default)]
pub struct Pictures(Vec<(f64, Arc<Observation>)>);

impl Pictures {
    /// The JPEG of the keyframe at exactly this `t`.
    pub fn jpeg(&self, t: f64) -> Option<&[u8]> {
        self.0.iter().find(|(own, _)| *own == t).map(|(_, observation)| &observation.jpeg[..])
    }
}

impl Memory {
    /// The pictures that it holds now.
    pub fn pictures(&self) -> Pictures {
        Pictures(self.keyframes.iter().map(|keyframe| (keyframe.t, keyframe.observation.clone())).collect())
    }
}
