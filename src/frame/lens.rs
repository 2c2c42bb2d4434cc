//! A calibrated lens, which turns places in a picture into rays, and flow into angles.

use serde::Deserialize;

use super::{Layout, Mount};
use crate::{Error, Result};

/// In fractions of the picture, from its centre.
type Vector = [f32; 2];
/// x to the right, y down, z forward.
type Ray = [f32; 3];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Projection {
    /// OpenCV's usual model: k1, k2, p1, p2, k3, and the rational model's k4 to k6.
    Pinhole,
    /// OpenCV's fisheye model, which is Kannala and Brandt's: k1 to k4.
    Fisheye,
}

/// Intrinsics in pixels, counted from the middle of the first one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lens {
    model: Projection,
    width: f32,
    height: f32,
    fx: f32,
    fy: f32,
    cx: f32,
    cy: f32,
    distortion: [f32; 8],
}

fn minus(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1]]
}

fn length([x, y]: Vector) -> f32 {
    (x * x + y * y).sqrt()
}

fn cross(a: Ray, b: Ray) -> Ray {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn dot(a: Ray, b: Ray) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

impl Lens {
    /// `intrinsics` are fx, fy, cx and cy. The error says why these numbers are no lens.
    pub(super) fn new(model: Projection, size: [f64; 2], intrinsics: [f64; 4], given: &[f64]) -> Result<Self, String> {
        let [width, height] = size.map(|side| side as f32);
        let [fx, fy, cx, cy] = intrinsics.map(|number| number as f32);
        let distortion = std::array::from_fn(|index| given.get(index).map_or(0.0, |number| *number as f32));
        let lens = Self { model, width, height, fx, fy, cx, cy, distortion };
        let most = if model == Projection::Pinhole { 8 } else { 4 };
        Err(if ![width, height, fx, fy].iter().all(|size| (1.0..1e6).contains(size)) {
            "width, height, fx and fy are in pixels, and must be at least 1".into()
        } else if !(0.0..width).contains(&cx) || !(0.0..height).contains(&cy) {
            "cx and cy must lie in the picture".into()
        } else if given.iter().skip(most).any(|number| *number != 0.0) {
            format!("this model has at most {most} distortion numbers")
        } else if ![[0.4, 0.0], [0.0, 0.4]].into_iter().all(|place| lens.unproject(place).is_some()) {
            "its distortion folds the picture over".into()
        } else {
            return Ok(lens);
        })
    }

    /// The same lens, for the picture as `mount` turns it.
    pub fn turned(mut self, mount: Mount) -> Self {
        let (swaps, [x_backwards, y_backwards]) = mount.axes();
        // The tangential terms are a vector: p2 along x, and p1 along y.
        let mut tangential = [self.distortion[3], self.distortion[2]];
        if swaps {
            (self.width, self.height, self.fx, self.fy, self.cx, self.cy) =
                (self.height, self.width, self.fy, self.fx, self.cy, self.cx);
            tangential.reverse();
        }
        if x_backwards {
            self.cx = self.width - 1.0 - self.cx;
            tangential[0] = -tangential[0];
        }
        if y_backwards {
            self.cy = self.height - 1.0 - self.cy;
            tangential[1] = -tangential[1];
        }
        if self.model == Projection::Pinhole {
            [self.distortion[3], self.distortion[2]] = tangential;
        }
        self
    }

    /// A calibration holds for the same view at any resolution, but not for a crop of it.
    pub fn check(&self, Layout { width, height, .. }: &Layout) -> Result<()> {
        if (*width as f32 / *height as f32 * self.height / self.width - 1.0).abs() < 0.02 {
            return Ok(());
        }
        let own_width = self.width;
        let own_height = self.height;
        Err(Error::Setting(format!(
            "the calibration is for {own_width}x{own_height}, which is not the shape of this {width}x{height} picture"
        )))
    }

    /// For a pinhole `point` is on the plane z = 1; for a fisheye its length is the angle off the axis.
    fn distort(&self, point @ [x, y]: Vector) -> Vector {
        let [a, b, c, d, e, k4, k5, k6] = self.distortion;
        let r2 = x * x + y * y;
        if self.model == Projection::Fisheye {
            return point.map(|part| part * (1.0 + r2 * (a + r2 * (b + r2 * (c + r2 * d)))));
        }
        let radial = (1.0 + r2 * (a + r2 * (b + r2 * e))) / (1.0 + r2 * (k4 + r2 * (k5 + r2 * k6)));
        [x * radial + 2.0 * c * x * y + d * (r2 + 2.0 * x * x), y * radial + c * (r2 + 2.0 * y * y) + 2.0 * d * x * y]
    }

    /// Inverts [`Self::distort`] by Newton's method, with a Jacobian from finite differences.
    fn undistort(&self, seen: Vector) -> Vector {
        const STEP: f32 = 1e-3;
        let mut point = seen;
        for _ in 0..12 {
            let lands = self.distort(point);
            let error = minus(lands, seen);
            if length(error) < 1e-6 {
                break;
            }
            let [[a, c], [b, d]] =
                [[STEP, 0.0], [0.0, STEP]].map(|step| minus(lands, self.distort(minus(point, step))));
            let scale = STEP / (a * d - b * c);
            point = minus(point, [scale * (d * error[0] - b * error[1]), scale * (a * error[1] - c * error[0])]);
        }
        point
    }

    /// Where a ray lands, in fractions of the picture from its centre.
    fn place(&self, [x, y, z]: Ray) -> Vector {
        let off_axis = length([x, y]).max(1e-9);
        let scale = if self.model == Projection::Fisheye { off_axis.atan2(z) / off_axis } else { 1.0 / z };
        let [x, y] = self.distort([x * scale, y * scale]);
        [(self.fx * x + self.cx + 0.5) / self.width - 0.5, (self.fy * y + self.cy + 0.5) / self.height - 0.5]
    }

    /// The unit ray that lands at a place. There is none in a corner that the distortion model does not reach.
    pub fn unproject(&self, place: Vector) -> Option<Ray> {
        // Past its fold a polynomial comes back, and from the other side.
        let is_on_its_side = |[x, y, _]: Ray| {
            let centre = self.place([0.0, 0.0, 1.0]);
            x * (place[0] - centre[0]) + y * (place[1] - centre[1]) > -1e-6
        };
        Some(self.ray(place)).filter(|ray| length(minus(self.place(*ray), place)) < 1e-3 && is_on_its_side(*ray))
    }

    fn ray(&self, [x, y]: Vector) -> Ray {
        let seen =
            [((x + 0.5) * self.width - 0.5 - self.cx) / self.fx, ((y + 0.5) * self.height - 0.5 - self.cy) / self.fy];
        let [x, y] = self.undistort(seen);
        let r = length([x, y]).max(1e-9);
        let angle = if self.model == Projection::Fisheye { r } else { r.atan() };
        [x / r * angle.sin(), y / r * angle.sin(), angle.cos()]
    }

    /// The camera's turn, as a rotation vector, that best explains some weighted flows at their places.
    pub fn turn(&self, flows: impl Iterator<Item = (Vector, Vector, f32)>) -> [f32; 3] {
        let mut matrix = [[0.0_f32; 3]; 3];
        let mut sum = [0.0; 3];
        for (place, flow, weight) in flows {
            let rays = self.unproject(place).zip(self.unproject([place[0] + flow[0], place[1] + flow[1]]));
            let Some((before, after)) = rays else { continue };
            let swept = cross(after, before);
            for row in 0..3 {
                sum[row] += weight * swept[row];
                (0..3).for_each(|column| {
                    matrix[row][column] += weight * (f32::from(row == column) - before[row] * before[column])
                });
            }
        }
        let [a, b, c] = matrix;
        let determinant = dot(a, cross(b, c)).max(1e-12);
        [cross(b, c), cross(c, a), cross(a, b)].map(|row| dot(row, sum) / determinant)
    }

    /// The flow that a small turn gives the point at `place`. It is zero where the calibration does not reach.
    pub fn flow(&self, place: Vector, turn: [f32; 3]) -> Vector {
        let Some(ray) = self.unproject(place) else { return [0.0; 2] };
        let swept = cross(ray, turn);
        let flow = minus(self.place([0, 1, 2].map(|axis| ray[axis] + swept[axis])), self.place(ray));
        if length(flow) < 1.0 { flow } else { [0.0; 2] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_rational_lens_is_inverted_and_one_that_folds_is_refused() {
        let lens = |distortion: &[f64]| {
            Lens::new(Projection::Pinhole, [360.0, 300.0], [137.5, 137.5, 179.5, 149.5], distortion)
        };
        let wide = lens(&[0.3716, 0.01479, 0.0, 0.0, 3.8e-5, 0.6939, 0.06884, 0.00076]).unwrap();
        let [x, _, z] = wide.unproject([0.5, 0.0]).unwrap();
        assert!((x.atan2(z).to_degrees() - 75.0).abs() < 1.0);
        assert!(lens(&[-0.5]).is_err());
    }

    #[test]
    fn a_turned_lens_gives_a_turned_pixel_the_turned_ray() {
        let intrinsics = [500.0, 450.0, 290.0, 230.0];
        let distortion = [-0.1, 0.02, 0.01, -0.02];
        let lens = Lens::new(Projection::Pinhole, [640.0, 400.0], intrinsics, &distortion).unwrap();
        for mount in (0..8).map(|index| Mount { quarters: index % 4, mirror: index > 3 }) {
            let [x, y, z] = lens.turned(mount).ray([0.3, -0.2]);
            let [x, y] = mount.undo_vector([x, y]);
            let expected = lens.ray(mount.undo_vector([0.3, -0.2]));
            assert!(dot([x, y, z], expected) > 1.0 - 1e-6, "{mount:?}");
        }
    }
}
