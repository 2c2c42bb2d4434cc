//! Shapes, norms and activations, each lowered to the operators that suit the graph's precision.

use super::Attribute::{Float, Int, Ints};
use super::{Element, Fused, Graph, Precision, Value, Weight};

/// An activation function, under the name that `transformers` gives it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// The exact GELU, which uses the error function.
    Gelu,
    /// The tanh approximation of GELU.
    GeluPytorchTanh,
    /// `x * sigmoid(1.702 x)`.
    QuickGelu,
    /// `x * sigmoid(x)`.
    Silu,
}

impl Activation {
    /// The `[a, b]` for which it is `x * sigmoid(a x + b x³)`. The exact GELU is within 0.0005 of its tanh form.
    pub(super) fn as_gate(self) -> [f32; 2] {
        // (1 + tanh z) / 2 is sigmoid(2z).
        let twice_root = 2.0 * std::f32::consts::FRAC_2_PI.sqrt();
        match self {
            Self::Gelu | Self::GeluPytorchTanh => [twice_root, 0.044715 * twice_root],
            Self::QuickGelu => [1.702, 0.0],
            Self::Silu => [1.0, 0.0],
        }
    }
}

impl Graph {
    /// Casts `x` to the element type of the graph's activations.
    pub fn to_activation_type(&mut self, x: Value) -> Value {
        self.cast(x, self.precision.activations())
    }

    /// `op(x, value)`, for an arithmetic operator and a number.
    pub fn scalar(&mut self, op: &str, x: Value, value: f32) -> Value {
        let value = self.constant_as(x.element, &[], &[value]);
        self.op(op, &[x, value])
    }

    /// Reshapes `x`. A dimension of -1 is inferred from the others.
    pub fn reshape(&mut self, x: Value, shape: &[i64]) -> Value {
        let shape = self.ints(shape);
        self.op("Reshape", &[x, shape])
    }

    /// Reorders the axes.
    pub fn transpose(&mut self, x: Value, order: &[i64]) -> Value {
        self.op_with("Transpose", &[x], &[Ints("perm", order)])
    }

    /// Slices one axis.
    pub fn slice(&mut self, x: Value, axis: i64, range: std::ops::Range<usize>) -> Value {
        self.slice_signed(x, axis, [range.start as i64, range.end as i64])
    }

    /// Slices one axis from `start` to `end`. A negative index counts from the end.
    pub fn slice_signed(&mut self, x: Value, axis: i64, [start, end]: [i64; 2]) -> Value {
        let start = self.ints(&[start]);
        let end = self.ints(&[end]);
        let axis = self.ints(&[axis]);
        self.op("Slice", &[x, start, end, axis])
    }

    /// Concatenates along one axis.
    pub fn concat(&mut self, parts: &[Value], axis: i64) -> Value {
        self.op_with("Concat", parts, &[Int("axis", axis)])
    }

    /// A reduction such as `ReduceSum` over one axis, which is kept with size 1.
    pub fn reduce(&mut self, op: &str, x: Value, axis: i64) -> Value {
        let axes = self.ints(&[axis]);
        self.op(op, &[x, axes])
    }

    /// L2 normalisation along the last axis: `x / sqrt(sum(x²) + floor)`. It is in f32, since the squares can overflow
    /// f16.
    pub fn l2_normalise(&mut self, x: Value, floor: f32) -> Value {
        let x = self.cast(x, Element::F32);
        let squares = self.op("Mul", &[x, x]);
        let energy = self.reduce("ReduceSum", squares, -1);
        let energy = self.scalar("Add", energy, floor);
        let length = self.op("Sqrt", &[energy]);
        self.op("Div", &[x, length])
    }

    /// Log-softmax along the last axis, in f32. For TensorRT it is written out as a log-sum-exp, because its parser
    /// lowers `LogSoftmax` to the logarithm of a softmax, which can underflow.
    pub fn log_softmax(&mut self, x: Value) -> Value {
        let x = self.cast(x, Element::F32);
        if self.precision.products() == Element::F32 {
            return self.op_with("LogSoftmax", &[x], &[Int("axis", -1)]);
        }
        let max = self.reduce("ReduceMax", x, -1);
        let shifted = self.op("Sub", &[x, max]);
        let exponentials = self.op("Exp", &[shifted]);
        let total = self.reduce("ReduceSum", exponentials, -1);
        let total = self.op("Log", &[total]);
        self.op("Sub", &[shifted, total])
    }

    /// Layer normalisation of `[tokens, width]`, or RMS normalisation if there is no `bias`. The statistics are in f32.
    pub fn norm(&mut self, x: Value, gain: &Weight, bias: Option<&Weight>, epsilon: f32) -> Value {
        let mut inputs = vec![self.to_activation_type(x), self.weight(gain)];
        inputs.extend(bias.map(|bias| self.weight(bias)));
        if self.precision == Precision::Int8 && gain.dims[0].is_multiple_of(Fused::SIMD_WIDTH) {
            return self.fused(Fused::Norm, &inputs, &[epsilon]);
        }
        if bias.is_some() {
            return self.op_with("LayerNormalization", &inputs, &[Int("axis", -1), Float("epsilon", epsilon)]);
        }
        let x = self.cast(x, Element::F32);
        let squares = self.scalar("Pow", x, 2.0);
        let mean = self.reduce("ReduceMean", squares, -1);
        let mean = self.scalar("Add", mean, epsilon);
        let root = self.op("Sqrt", &[mean]);
        let unit = self.op("Div", &[x, root]);
        let unit = self.to_activation_type(unit);
        self.op("Mul", &[unit, inputs[1]])
    }

    /// RoPE on `[tokens, heads * size]`. The `angles` are f32 `[tokens, 1, size]`, with the first half negated.
    pub fn rope(&mut self, x: Value, angles: Value, heads: usize, size: usize) -> Value {
        let [cos, sin] = ["Cos", "Sin"].map(|op| {
            let exact = self.op(op, &[angles]);
            self.to_activation_type(exact)
        });
        if self.precision == Precision::Int8 {
            return self.fused(Fused::Rope, &[x, cos, sin], &[size as f32]);
        }
        let x = self.reshape(x, &[-1, heads as i64, size as i64]);
        let halves = [self.slice(x, 2, size / 2..size), self.slice(x, 2, 0..size / 2)];
        let swapped = self.concat(&halves, 2);
        let terms = [self.op("Mul", &[x, cos]), self.op("Mul", &[swapped, sin])];
        let rotated = self.op("Add", &terms);
        self.reshape(rotated, &[-1, (heads * size) as i64])
    }

    /// Applies an activation function.
    pub(super) fn activate(&mut self, x: Value, activation: Activation) -> Value {
        let [a, b] = activation.as_gate();
        let argument = match activation {
            Activation::Gelu => {
                let scaled = self.scalar("Div", x, std::f32::consts::SQRT_2);
                let erf = self.op("Erf", &[scaled]);
                let twice = self.scalar("Add", erf, 1.0);
                let product = self.op("Mul", &[x, twice]);
                return self.scalar("Mul", product, 0.5);
            }
            Activation::GeluPytorchTanh => {
                let square = self.op("Mul", &[x, x]);
                let factor = self.scalar("Mul", square, b);
                let factor = self.scalar("Add", factor, a);
                self.op("Mul", &[x, factor])
            }
            Activation::QuickGelu => self.scalar("Mul", x, a),
            Activation::Silu => x,
        };
        let gate = self.op("Sigmoid", &[argument]);
        self.op("Mul", &[x, gate])
    }
}
