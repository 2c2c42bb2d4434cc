//! Probe inputs: the synthetic data on which a newly built TensorRT engine is checked.
//!
//! Each function maps an element's index, and noise between -1 and 1, to that element's value.

use crate::compute::graph::MASKED;

/// A picture `[3, size, size]` of waves and patches with a little noise. Pure noise is so unlike a photo that it
/// magnifies rounding errors.
pub fn picture(size: usize) -> impl Fn(usize, f32) -> f32 {
    move |index, noise| {
        let x = (index % size) as f32;
        let y = (index / size % size) as f32;
        let colour = (index / (size * size)) as f32;
        let patch = ((x / 47.0).floor() * 1.7 + (y / 61.0).floor() * 2.9 + colour).sin();
        0.5 * patch + 0.3 * (x / 9.0 + colour).sin() * (y / 13.0).cos() + 0.05 * noise
    }
}

/// An attention mask that hides some tokens, but never a whole row.
pub fn mask(index: usize, noise: f32) -> f32 {
    if index % 3 == 1 { MASKED } else { noise }
}
