//! From numbers to a direction.

use crate::message::{CameraMotion, Direction, Direction::*};

/// Right, down, forward and clockwise, each as the typical speed that it gives the picture's points.
pub type Components = [f32; 4];

const NAMES: [[Direction; 2]; 4] = [[Left, Right], [Up, Down], [Backward, Forward], [Anticlockwise, Clockwise]];

/// `aspect` is the picture's height over its width.
pub fn components(camera: &CameraMotion, aspect: f32) -> Components {
    // The root-mean-square distance of a point from the centre.
    let radius = ((1.0 + aspect * aspect) / 12.0).sqrt();
    [camera.velocity[0], camera.velocity[1], camera.zoom * radius, camera.roll * radius]
}

/// The strongest component, or `Still` if it is below `still`; and how clear that is, from 0.5 to 1.
pub fn strongest(components: Components, still: f32) -> (Direction, f32) {
    let mut order = [0, 1, 2, 3];
    order.sort_unstable_by(|&a, &b| components[b].abs().total_cmp(&components[a].abs()));
    let first = components[order[0]];
    let second = components[order[1]].abs();
    let lead = |winner: f32, rival: f32| 1.0 / (1.0 + (rival / winner).powi(4));
    if first.abs() < still {
        (Still, lead(still, first.abs()))
    } else {
        (NAMES[order[0]][usize::from(first > 0.0)], lead(first.abs(), second.max(still)))
    }
}

/// An object that grows comes nearer, where a camera whose view grows goes forward.
pub fn of_object(direction: Direction) -> Direction {
    match direction {
        Forward => Nearer,
        Backward => Farther,
        other => other,
    }
}
