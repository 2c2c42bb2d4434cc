//! A calibrated camera model. It projects and unprojects points, and relates optical flow to the camera's rotation.

use serde::Deserialize;

use super::{Layout, Mount};
use crate::{Error, Result};

/// A position from the picture's centre, or a displacement, in fractions of its width and height.
type Vector = [f32; 2];
/// A direction in the optical frame: x to the right, y down, z forward.
type Ray = [f32; 3];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Projection {
    /// OpenCV's usual model: k1, k2, p1, p2, k3, and the rational model's k4 to k6.
    Pinhole,
    /// OpenCV's fisheye model, which is Kannala and Brandt's: k1 to k4.
    Fisheye,
}

/// A camera's intrinsics and distortion. As in OpenCV, coordinates are in pixels from the centre of the first pixel.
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
    /// `intrinsics` are fx, fy, cx and cy. `given` are the distortion coefficients, in OpenCV's order.
    pub(super) fn new(model: Projection, size: [f64; 2], intrinsics: [f64; 4], given: &[f64]) -> Result<Self, String> {
        let [width, height] = size.map(|side| side as f32);
        let [fx, fy, cx, cy] = intrinsics.map(|number| number as f32);
        let distortion = std::array::from_fn(|index| given.get(index).map_or(0.0, |number| *number as f32));
        let lens = Self { model, width, height, fx, fy, cx, cy, distortion };
        let max_coefficients = if model == Projection::Pinhole { 8 } else { 4 };
        Err(if ![width, height, fx, fy].iter().all(|size| (1.0..1e6).contains(size)) {
            "width, height, fx and fy are in pixels, and must be at least 1".into()
        } else if !(0.0..width).contains(&cx) || !(0.0..height).contains(&cy) {
            "cx and cy must lie in the picture".into()
        } else if given.iter().skip(max_coefficients).any(|number| *number != 0.0) {
            format!("this model has at most {max_coefficients} distortion numbers")
        } else if ![[0.4, 0.0], [0.0, 0.4]].into_iter().all(|place| lens.unproject(place).is_some()) {
            "its distortion folds the picture over".into()
        } else {
            return Ok(lens);
        })
    }

    /// The same lens, for the picture after `mount` has made it upright.
    pub fn mounted(mut self, mount: Mount) -> Self {
        let (swaps, [x_backwards, y_backwards]) = mount.axes();
        // The tangential terms are a vector: p2 along x, and p1 along y.
        let mut tangential = [self.distortion[3], self.distortion[2]];
        if swaps {
            std::mem::swap(&mut self.width, &mut self.height);
            std::mem::swap(&mut self.fx, &mut self.fy);
            std::mem::swap(&mut self.cx, &mut self.cy);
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

    /// Checks the aspect ratio. A calibration holds for the same view at any resolution, but not for a crop of it.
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
        let r2 = x * x + y * y;
        if self.model == Projection::Fisheye {
            let [k1, k2, k3, k4, ..] = self.distortion;
            return point.map(|part| part * (1.0 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))));
        }
        let [k1, k2, p1, p2, k3, k4, k5, k6] = self.distortion;
        let radial = (1.0 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1.0 + r2 * (k4 + r2 * (k5 + r2 * k6)));
        [
            x * radial + 2.0 * p1 * x * y + p2 * (r2 + 2.0 * x * x),
            y * radial + p1 * (r2 + 2.0 * y * y) + 2.0 * p2 * x * y,
        ]
    }

    /// Inverts [`Self::distort`] by Newton's method, with a Jacobian from finite differences.
    fn undistort(&self, distorted: Vector) -> Vector {
        const STEP: f32 = 1e-3;
        let mut point = distorted;
        for _ in 0..12 {
            let projected = self.distort(point);
            let error = minus(projected, distorted);
            if length(error) < 1e-6 {
                break;
            }
            let [[a, c], [b, d]] =
                [[STEP, 0.0], [0.0, STEP]].map(|step| minus(projected, self.distort(minus(point, step))));
            let scale = STEP / (a * d - b * c);
            point = minus(point, [scale * (d * error[0] - b * error[1]), scale * (a * error[1] - c * error[0])]);
        }
        point
    }

    /// Projects a ray onto the picture.
    fn project(&self, [x, y, z]: Ray) -> Vector {
        let off_axis = length([x, y]).max(1e-9);
        let scale = if self.model == Projection::Fisheye { off_axis.atan2(z) / off_axis } else { 1.0 / z };
        let [x, y] = self.distort([x * scale, y * scale]);
        [(self.fx * x + self.cx + 0.5) / self.width - 0.5, (self.fy * y + self.cy + 0.5) / self.height - 0.5]
    }

    /// The unit ray that projects to `place`. Returns `None` in a corner that the distortion model does not reach.
    pub fn unproject(&self, place: Vector) -> Option<Ray> {
        let ray = self.ray(place);
        let reprojection_error = length(minus(self.project(ray), place));
        // Past its turning point the polynomial has false solutions, on the far side of the principal point.
        let is_on_the_same_side = || {
            let centre = self.project([0.0, 0.0, 1.0]);
            ray[0] * (place[0] - centre[0]) + ray[1] * (place[1] - centre[1]) > -1e-6
        };
        (reprojection_error < 1e-3 && is_on_the_same_side()).then_some(ray)
    }

    /// Unprojects with no check that the result is valid.
    fn ray(&self, [x, y]: Vector) -> Ray {
        let distorted =
            [((x + 0.5) * self.width - 0.5 - self.cx) / self.fx, ((y + 0.5) * self.height - 0.5 - self.cy) / self.fy];
        let [x, y] = self.undistort(distorted);
        let r = length([x, y]).max(1e-9);
        let angle = if self.model == Projection::Fisheye { r } else { r.atan() };
        [x / r * angle.sin(), y / r * angle.sin(), angle.cos()]
    }

    /// Fits the camera's rotation vector to `(position, flow, weight)` samples, by weighted least squares.
    pub fn fit_rotation(&self, flows: impl Iterator<Item = (Vector, Vector, f32)>) -> [f32; 3] {
        let mut matrix = [[0.0_f32; 3]; 3];
        let mut sum = [0.0; 3];
        for (place, flow, weight) in flows {
            let rays = self.unproject(place).zip(self.unproject([place[0] + flow[0], place[1] + flow[1]]));
            let Some((before, after)) = rays else { continue };
            let swept = cross(after, before);
            for row in 0..3 {
                sum[row] += weight * swept[row];
                for column in 0..3 {
                    matrix[row][column] += weight * (f32::from(row == column) - before[row] * before[column]);
                }
            }
        }
        // The normal equations are solved by Cramer's rule.
        let [a, b, c] = matrix;
        let determinant = dot(a, cross(b, c)).max(1e-12);
        [cross(b, c), cross(c, a), cross(a, b)].map(|row| dot(row, sum) / determinant)
    }

    /// The optical flow that a small rotation causes at `place`. It is zero where the calibration does not reach.
    pub fn flow(&self, place: Vector, turn: [f32; 3]) -> Vector {
        let Some(ray) = self.unproject(place) else { return [0.0; 2] };
        let swept = cross(ray, turn);
        let flow = minus(self.project([0, 1, 2].map(|axis| ray[axis] + swept[axis])), self.project(ray));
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
            let [x, y, z] = lens.mounted(mount).ray([0.3, -0.2]);
            let [x, y] = mount.to_stored_vector([x, y]);
            let expected = lens.ray(mount.to_stored_vector([0.3, -0.2]));
            assert!(dot([x, y, z], expected) > 1.0 - 1e-6, "{mount:?}");
        }
    }
}
