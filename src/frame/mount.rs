//! The rotation and mirroring of a camera's picture.

use crate::Rect;

/// How a camera is mounted, as the transform that makes its picture upright: clockwise quarter turns, then a mirror.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Mount {
    pub quarters: u8,
    pub mirror: bool,
}

impl Mount {
    /// The same transform as a transpose and flips: whether x and y are swapped, and then whether each is reversed.
    pub fn axes(self) -> (bool, [bool; 2]) {
        (self.quarters % 2 == 1, [matches!(self.quarters, 1 | 2) != self.mirror, self.quarters >= 2])
    }

    /// Converts a stored width and height to upright ones, or back.
    pub fn sides(self, [width, height]: [usize; 2]) -> [usize; 2] {
        if self.axes().0 { [height, width] } else { [width, height] }
    }

    /// Maps a vector on the upright picture to the stored one.
    pub fn to_stored_vector(self, step: [f32; 2]) -> [f32; 2] {
        let (swaps, backwards) = self.axes();
        [0, 1].map(|axis| axis ^ usize::from(swaps)).map(|axis| if backwards[axis] { -step[axis] } else { step[axis] })
    }

    /// Maps a box on the upright picture to the stored one.
    pub fn to_stored_rect(self, Rect(rect): Rect) -> Rect {
        let (swaps, backwards) = self.axes();
        let edge = |i: usize| if backwards[i % 2] { 1.0 - rect[i ^ 2] } else { rect[i] };
        Rect(std::array::from_fn(|i| edge(i ^ usize::from(swaps))))
    }
}
