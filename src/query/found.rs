//! An object that a search found in memory.

use std::sync::Arc;

use super::lexicon::Name;
use crate::message::{Relation, Role};
use crate::scene::{BoxRef, Memory, Tube};

/// An object that a search found, at one of its boxes.
#[derive(Clone)]
pub struct Found {
    pub name: Arc<Name>,
    pub box_ref: BoxRef,
    pub score: f32,
    pub role: Role,
    /// The user called it theirs, as in "my keys".
    pub own: bool,
    /// Its observed relation to a landmark, a support or a neighbour, and that thing's name.
    pub location: Option<(Relation, String)>,
    pub handling: Option<Handling>,
}

impl Found {
    pub fn new(name: Arc<Name>, box_ref: BoxRef, score: f32) -> Self {
        Self { name, box_ref, score, role: Role::Target, own: false, location: None, handling: None }
    }

    /// The object's boxes across keyframes.
    pub fn tube(&self, memory: &Memory) -> Tube {
        Tube::follow(memory, self.box_ref, &self.name.embedding)
    }
}

/// The latest period for which a hand or a gripper held an object.
#[derive(Clone)]
pub struct Handling {
    /// The name of what held it.
    pub holder: String,
    pub picked_up: f64,
    /// It is `None` if the object was still held when it was last seen.
    pub put_down: Option<f64>,
    /// The number of sightings in which it was touched.
    pub touches: usize,
}

impl Handling {
    pub fn is_held_at(&self, t: f64) -> bool {
        t >= self.picked_up && self.put_down.is_none_or(|end| t < end)
    }
}
