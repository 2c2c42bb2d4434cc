//! Converts a motion's numeric components to a named direction.

use crate::message::{CameraMotion, Direction, Direction::*};

/// A motion's rightward, downward, forward and clockwise components, in that order. Each is the typical speed (or
/// distance) that it gives the picture's points, so they can be compared with one another.
pub type Components = [f32; 4];

/// The negative and the positive direction of each component.
const DIRECTIONS: [[Direction; 2]; 4] = [[Left, Right], [Up, Down], [Backward, Forward], [Anticlockwise, Clockwise]];

/// The components of the camera's motion. `aspect` is the picture's height over its width.
pub fn components(camera: &CameraMotion, aspect: f32) -> Components {
    // The root-mean-square distance of a point from the centre.
    let radius = ((1.0 + aspect * aspect) / 12.0).sqrt();
    [camera.velocity[0], camera.velocity[1], camera.zoom * radius, camera.roll * radius]
}

/// Returns the direction of the strongest component, or `Still` if that is below `still`. The second value, from 0.5
/// to 1, says how clearly it beats the runner-up.
pub fn dominant_direction(components: Components, still: f32) -> (Direction, f32) {
    let mut order = [0, 1, 2, 3];
    order.sort_unstable_by(|&a, &b| components[b].abs().total_cmp(&components[a].abs()));
    let first = components[order[0]];
    let second = components[order[1]].abs();
    let dominance = |larger: f32, smaller: f32| 1.0 / (1.0 + (smaller / larger).powi(4));
    if first.abs() < still {
        (Still, dominance(still, first.abs()))
    } else {
        (DIRECTIONS[order[0]][usize::from(first > 0.0)], dominance(first.abs(), second.max(still)))
    }
}

/// Converts a camera's direction to an object's. Expansion means that a camera goes forward, but that an object comes nearer.
pub fn for_object(direction: Direction) -> Direction {
    match direction {
        Forward => Nearer,
        Backward => Farther,
        other => other,
    }
}
