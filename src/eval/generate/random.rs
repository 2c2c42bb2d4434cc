//! Random sampling for the generators.

use fastrand::Rng;

pub fn uniform(random: &mut Rng, low: f32, high: f32) -> f32 {
    low + (high - low) * random.f32()
}

pub fn choose<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}
