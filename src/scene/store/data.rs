//! What goes into the store, and what comes out of it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::scene::budget;
use crate::scene::keyframe::Keyframe;
use crate::scene::movements::Movements;

/// The digests of the weights that produced the stored detections and crop embeddings.
#[derive(Clone, Default)]
pub struct NetworkDigests {
    pub detector: String,
    pub verifier: String,
}

/// A video or picture file that was read into memory.
pub struct SourceFile {
    /// The hash of its bytes, and of the settings that affect its frames.
    pub digest: String,
    /// The `t` of its first frame, and of its last.
    pub span: RangeInclusive<f64>,
    /// How many keyframes it had when it ended, or `None` if it was not read to the end.
    pub keyframes: Option<u32>,
}

impl SourceFile {
    pub fn seconds(&self) -> f64 {
        self.span.end() - self.span.start()
    }
}

/// Everything that was read from a store. The default is an empty memory.
pub struct Loaded {
    /// The oldest comes first, here and in `files`.
    pub keyframes: Vec<Keyframe>,
    pub files: Vec<SourceFile>,
    pub movements: Movements,
    pub networks: NetworkDigests,
    /// In bytes.
    pub budget: usize,
    /// The serial number of the next keyframe.
    pub next_number: u64,
}

impl Default for Loaded {
    fn default() -> Self {
        Self {
            keyframes: Vec::new(),
            files: Vec::new(),
            movements: Movements::default(),
            networks: NetworkDigests::default(),
            budget: budget::in_bytes(None),
            next_number: 0,
        }
    }
}

/// Everything that a store writes: the fields of [`Loaded`], borrowed from their owner.
pub struct Snapshot<'a> {
    pub keyframes: &'a [Keyframe],
    pub files: &'a [SourceFile],
    pub movements: &'a Movements,
    pub networks: &'a NetworkDigests,
    pub budget: usize,
    pub next_number: u64,
    /// The numbers of the keyframes that have changed since the last save.
    pub unsaved: &'a BTreeSet<u64>,
}
