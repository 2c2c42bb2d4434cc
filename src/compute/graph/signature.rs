//! A graph's signature: the types and shapes of its inputs and outputs.

use std::ffi::CString;

use super::proto;
use crate::{Error, Result};

/// The maximum number of dimensions of an input or output.
pub const MAX_RANK: usize = 4;

/// An element type, with ONNX's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Element {
    F32 = 1,
    U8 = 2,
    I8 = 3,
    I32 = 6,
    I64 = 7,
    F16 = 10,
}

impl Element {
    /// The size of one element, in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::F16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 => 8,
        }
    }
}

/// One dimension of an input or output.
#[derive(Clone, Copy, Debug)]
pub enum Dim {
    /// A static dimension of this size.
    Fixed(usize),
    /// A dynamic dimension, whose size is set on each run. This is its index among the graph's variables.
    Variable(usize),
}

/// The range of a dynamic dimension. Its minimum is always 1.
#[derive(Clone, Copy)]
pub struct Variable {
    /// The size that TensorRT optimises for, and at which a new engine is validated.
    pub usual: usize,
    /// The maximum size.
    pub max: usize,
}

/// This text is hashed into each graph's cache key, so changing it would rebuild every cached graph and engine.
impl std::fmt::Debug for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Variable").field("usual", &self.usual).field("most", &self.max).finish()
    }
}

/// The name, type and shape of one input or output.
#[derive(Clone, Debug)]
pub struct Port {
    pub(crate) name: CString,
    pub(crate) element: Element,
    pub(crate) dims: Vec<Dim>,
}

impl Port {
    /// The shape, when the dynamic dimensions have these `sizes`.
    pub(crate) fn shape(&self, sizes: &[usize]) -> impl Iterator<Item = usize> {
        self.dims.iter().map(|dim| match *dim {
            Dim::Fixed(size) => size,
            Dim::Variable(index) => sizes[index],
        })
    }

    pub(crate) fn count(&self, sizes: &[usize]) -> usize {
        self.shape(sizes).product()
    }

    pub(super) fn to_proto(&self) -> proto::ValueInfo {
        let dim = |dim: &Dim| match *dim {
            Dim::Fixed(size) => proto::Dimension { value: Some(size as i64), name: None },
            Dim::Variable(index) => proto::Dimension { value: None, name: Some(format!("size{index}")) },
        };
        let shape = Some(proto::Shape { dims: self.dims.iter().map(dim).collect() });
        let tensor = Some(proto::TensorType { element: self.element as i32, shape });
        proto::ValueInfo { name: self.name.to_string_lossy().into(), kind: Some(proto::Type { tensor }) }
    }
}

/// A graph's inputs, outputs and variable dimensions.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) variables: Vec<Variable>,
    /// Whether TensorRT gets a second optimisation profile, with every dynamic dimension at 1, for decoding one token.
    pub(crate) has_decode_profile: bool,
}

impl Signature {
    /// The optimisation profile that serves these sizes.
    pub(crate) fn profile(&self, sizes: &[usize]) -> usize {
        (self.has_decode_profile && sizes.iter().all(|&size| size == 1)).into()
    }

    pub(crate) fn check(&self, sizes: &[usize], inputs: usize, outputs: usize) -> Result<()> {
        let counts_match =
            sizes.len() == self.variables.len() && inputs == self.inputs.len() && outputs == self.outputs.len();
        let in_range = sizes.iter().zip(&self.variables).all(|(size, variable)| (1..=variable.max).contains(size));
        if counts_match && in_range {
            return Ok(());
        }
        Err(Error::Backend(format!(
            "sizes {sizes:?} with {inputs} inputs and {outputs} outputs do not fit {:?}",
            self.variables
        )))
    }
}
