//! The precisions that a graph can be built at, and the CPU's custom operators.

use std::ffi::CStr;

use super::signature::Element;

/// The numeric precision of a graph. A network has the same inputs and outputs at every precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// The reference that the others are checked against.
    F32,
    /// For the CPU: [`Fused`] operators, with the linear layers quantised to int8.
    Int8,
    /// For TensorRT: f16, with f32 only where the range needs it, and int8 matrix products where they are worthwhile.
    F16,
    /// For TensorRT, when the `F16` engine fails: matrix products in f16, and everything else in f32.
    Mixed,
}

impl Precision {
    pub(super) fn activations(self) -> Element {
        if self == Self::F16 { Element::F16 } else { Element::F32 }
    }

    /// The element type of the matrix products that are not quantised.
    pub(super) fn products(self) -> Element {
        if matches!(self, Self::F16 | Self::Mixed) { Element::F16 } else { Element::F32 }
    }
}

/// Our custom ONNX Runtime operators for the CPU. `cpu/operators.rs` lists each one's inputs and settings.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Fused {
    Linear,
    Attention,
    Norm,
    Rope,
    Projector,
    Blend,
}

impl Fused {
    pub(in crate::compute) const ALL: [Self; 6] =
        [Self::Linear, Self::Attention, Self::Norm, Self::Rope, Self::Projector, Self::Blend];
    pub(in crate::compute) const DOMAIN: &CStr = c"egosense";
    pub(in crate::compute) const SETTINGS: &CStr = c"settings";
    /// The CPU layers' SIMD width. A norm's width and a head's dimension must be multiples of it.
    pub(super) const SIMD_WIDTH: usize = 16;
}
