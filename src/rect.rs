//! Bounding boxes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `[x0, y0, x1, y1]` as fractions of the upright picture.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rect(pub [f32; 4]);

impl Rect {
    /// The share of the picture that it covers.
    pub fn area(self) -> f32 {
        let [x0, y0, x1, y1] = self.0;
        (x1 - x0).max(0.0) * (y1 - y0).max(0.0)
    }

    pub(crate) fn centre(self) -> [f32; 2] {
        [(self.0[0] + self.0[2]) / 2.0, (self.0[1] + self.0[3]) / 2.0]
    }

    /// Its width and its height.
    pub(crate) fn size(self) -> [f32; 2] {
        [self.0[2] - self.0[0], self.0[3] - self.0[1]]
    }

    /// The same box grown about its middle, even out of the picture.
    pub(crate) fn scaled(self, factor: f32) -> Self {
        let centre = self.centre();
        Self(std::array::from_fn(|i| centre[i % 2] + factor * (self.0[i] - centre[i % 2])))
    }

    /// The same box moved by `[dx, dy]`, even out of the picture.
    pub(crate) fn moved(self, by: [f32; 2]) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + by[i % 2]))
    }

    pub(crate) fn clipped(self) -> Self {
        Self(self.0.map(|at| at.clamp(0.0, 1.0)))
    }

    /// The share of it that lies in the picture.
    pub(crate) fn showing(self) -> f32 {
        self.clipped().area() / self.area().max(f32::MIN_POSITIVE)
    }

    /// The smallest box around both.
    pub(crate) fn union(self, Self(b): Self) -> Self {
        let a = self.0;
        Self([a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])])
    }

    /// The distance between the two in picture widths, or 0 if they touch. `aspect` is the picture's height over its width.
    pub(crate) fn gap(self, Self(b): Self, aspect: f32) -> f32 {
        let [across, down] = [0, 1].map(|axis| (self.0[axis] - b[axis + 2]).max(b[axis] - self.0[axis + 2]).max(0.0));
        across.hypot(down * aspect)
    }

    fn shared(self, Self(b): Self) -> f32 {
        let a = self.0;
        Self([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]).area()
    }

    /// The share of the smaller box that lies in the larger.
    pub(crate) fn overlap(self, other: Self) -> f32 {
        self.shared(other) / self.area().min(other.area()).max(f32::MIN_POSITIVE)
    }

    /// Intersection over union.
    pub fn iou(self, other: Self) -> f32 {
        let shared = self.shared(other);
        shared / (self.area() + other.area() - shared).max(f32::MIN_POSITIVE)
    }

    /// The same box moved by `[dx, dy]`, and cut off at the picture's edges.
    pub fn shifted(self, by: [f32; 2]) -> Self {
        self.moved(by).clipped()
    }
}
