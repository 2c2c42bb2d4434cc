//! Arithmetic on 2D vectors, in image coordinates: x points right and y points down.

pub type Vector = [f32; 2];

pub fn dot(a: Vector, b: Vector) -> f32 {
    a[0] * b[0] + a[1] * b[1]
}

/// The 2D cross product, which is positive when `b` lies clockwise of `a`.
pub fn cross(a: Vector, b: Vector) -> f32 {
    a[0] * b[1] - a[1] * b[0]
}

pub fn add(a: Vector, b: Vector) -> Vector {
    [a[0] + b[0], a[1] + b[1]]
}

pub fn subtract(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1]]
}

pub fn length(a: Vector) -> f32 {
    dot(a, a).sqrt()
}
