//! Linear layers and convolutions, in floats or in 8 bits as the graph's precision has it.

use half::f16;

use super::Attribute::{Int, Ints};
use super::packed::{PANEL, Quantised, ROTATION, SIGNS, rotate};
use super::{Activation, Element, Fused, Graph, Precision, Value, Weight, proto};

/// The weights of `x · weightᵀ + bias`.
#[derive(Clone)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Weight,
    /// `[outputs]`.
    pub bias: Option<Weight>,
    /// From calibration, `[2, inputs]`: the middle of each input's 8-bit range in TensorRT, and how far it reaches.
    pub ranges: Option<Weight>,
    /// The same for the CPU: each input's mean, and what it is then divided by.
    pub smoothing: Option<Weight>,
}

impl Linear {
    /// A layer that has not been calibrated.
    pub fn new(weight: Weight, bias: Option<Weight>) -> Self {
        Self { weight, bias, ranges: None, smoothing: None }
    }

    /// Its outputs for one token.
    fn at(&self, token: Vec<f32>) -> Weight {
        let layer = self.clone();
        Weight::new(&self.weight.dims[..1], move || {
            let bias = layer.bias.as_ref().map_or(Vec::new(), Weight::values);
            let product = |row: &[f32]| row.iter().zip(&token).map(|(weight, x)| weight * x).sum::<f32>();
            let weights = layer.weight.values();
            weights
                .chunks(token.len())
                .enumerate()
                .map(|(output, row)| product(row) + bias.get(output).unwrap_or(&0.0))
                .collect()
        })
    }
}

fn transposed<T: Copy>(values: &[T], columns: usize) -> impl Iterator<Item = T> {
    (0..columns).flat_map(move |column| values[column..].iter().step_by(columns).copied())
}

/// Each input's weights times its factor.
fn scaled(weight: &Weight, factors: Vec<f32>) -> Weight {
    let source = weight.clone();
    Weight::new(&weight.dims, move || {
        source.values().iter().zip(factors.iter().cycle()).map(|(value, factor)| value * factor).collect()
    })
}

fn rotated(weight: &Weight) -> Weight {
    let source = weight.clone();
    Weight::new(&weight.dims, move || {
        let mut values = source.values();
        rotate(&mut values);
        values
    })
}

impl Graph {
    /// A product of two activations.
    pub fn matmul(&mut self, a: Value, b: Value) -> Value {
        let factors = [a, b].map(|factor| self.cast(factor, self.precision.products()));
        let product = self.op("MatMul", &factors);
        self.working(product)
    }

    /// `layer` on `[tokens, inputs]`, and then `activation`.
    pub fn linear(&mut self, x: Value, layer: &Linear, activation: Option<Activation>) -> Value {
        let outputs = layer.weight.dims[0];
        let inputs = layer.weight.dims[1];
        let is_large = inputs.is_multiple_of(ROTATION) && outputs >= PANEL;
        self.operations += 2 * inputs * outputs * self.tokens;
        let mut bias = layer.bias.clone();
        let product = match (self.precision, &layer.ranges) {
            (Precision::Int8, _) if is_large => {
                let (affine, packed) = self.packed_linear(layer);
                let [a, b] = activation.map_or([0.0; 2], Activation::as_gate);
                return self.fused(Fused::Linear, &[x, affine, packed], &[outputs as f32, a, b]);
            }
            (Precision::F16, Some(ranges)) => {
                let ranges = ranges.values();
                let (centres, reaches) = ranges.split_at(inputs);
                bias = Some(layer.at(centres.into()));
                self.smoothed_product(x, &layer.weight, centres, reaches.into())
            }
            (Precision::F16, None) if is_large && self.is_bound_by_bandwidth => self.rotated_product(x, &layer.weight),
            _ => {
                let source = layer.weight.clone();
                let weight = Weight::new(&[inputs, outputs], move || transposed(&source.values(), inputs).collect());
                let weight = self.weight_as(self.precision.products(), &weight);
                self.matmul(x, weight)
            }
        };
        let bias = bias.map(|bias| self.weight(&bias));
        let out = bias.map_or(product, |bias| self.op("Add", &[product, bias]));
        activation.map_or(out, |activation| self.activate(out, activation))
    }

    /// For the CPU's layer: the factors and offsets that it applies before the Hadamard matrix, and its weights.
    fn packed_linear(&mut self, layer: &Linear) -> (Value, Value) {
        let inputs = layer.weight.dims[1];
        let smoothing =
            layer.smoothing.as_ref().map_or_else(|| [vec![0.0; inputs], vec![1.0; inputs]].concat(), Weight::values);
        let (means, divisors) = smoothing.split_at(inputs);
        let factors = Vec::from_iter(divisors.iter().zip(SIGNS.iter().cycle()).map(|(divisor, sign)| sign / divisor));
        let offsets = Vec::from_iter(means.iter().zip(&factors).map(|(mean, factor)| -mean * factor));
        let affine = self.constant(&[2, inputs], &[factors, offsets].concat());
        let bias = if layer.smoothing.is_some() { Some(layer.at(means.into())) } else { layer.bias.clone() };
        (affine, self.packed(&rotated(&scaled(&layer.weight, divisors.into())), bias.as_ref()))
    }

    /// A weight `[outputs, ...]` and its bias, as the CPU's fused layers read them.
    pub fn packed(&mut self, weight: &Weight, bias: Option<&Weight>) -> Value {
        let inputs = weight.dims[1..].iter().product();
        let len = Quantised::packed_len(weight.dims[0], inputs);
        let weight = weight.clone();
        let bias = bias.cloned();
        self.external(Element::U8, &[len], move || {
            Quantised::new(&weight.values(), inputs).packed(&bias.as_ref().map_or(Vec::new(), Weight::values))
        })
    }

    /// SmoothQuant: each input is centred and divided by its calibrated range, and its weights are multiplied by it.
    /// TensorRT can fuse that into the layer before, so it costs no pass over the activations.
    fn smoothed_product(&mut self, x: Value, weight: &Weight, centres: &[f32], ranges: Vec<f32>) -> Value {
        let inverses: Vec<f32> = ranges.iter().map(|range| range.recip()).collect();
        let inverses = self.constant_as(Element::F16, &[ranges.len()], &inverses);
        let x = self.working(x);
        let centres = self.constant_as(Element::F16, &[centres.len()], centres);
        let centred = self.op("Sub", &[x, centres]);
        let unit = self.op("Mul", &[centred, inverses]);
        self.int8_product(unit, &scaled(weight, ranges))
    }

    /// The arithmetic of the CPU's layer: rotated, with a scale for each token. TensorRT takes only constant scales,
    /// so each token is divided by its largest value first, and multiplied by it afterwards.
    fn rotated_product(&mut self, x: Value, weight: &Weight) -> Value {
        let mut matrix = vec![0.0; ROTATION * ROTATION];
        matrix.iter_mut().step_by(ROTATION + 1).for_each(|diagonal| *diagonal = 1.0);
        rotate(&mut matrix);
        let matrix = self.constant_as(Element::F16, &[ROTATION; 2], &matrix);
        let blocks = self.reshape(x, &[-1, ROTATION as i64]);
        let blocks = self.matmul(blocks, matrix);
        let x = self.reshape(blocks, &[-1, weight.dims[1] as i64]);
        let sizes = self.op("Abs", &[x]);
        let largest = self.reduce("ReduceMax", sizes, -1);
        let largest = self.scalar("Max", largest, 1e-4);
        let unit = self.op("Div", &[x, largest]);
        let product = self.int8_product(unit, &rotated(weight));
        self.op("Mul", &[product, largest])
    }

    /// `unit · weightᵀ` for activations from -1 to 1, as the symmetric Q/DQ nodes that TensorRT turns into an 8-bit product.
    fn int8_product(&mut self, unit: Value, weight: &Weight) -> Value {
        let outputs = weight.dims[0];
        let inputs = weight.dims[1];
        self.int8_operations += 2 * inputs * outputs * self.tokens;
        let step = self.constant_as(Element::F16, &[], &[1.0 / 127.0]);
        let zero = self.inline(Element::I8, &[], &[0_i8]);
        let codes = self.node("", "QuantizeLinear", &[unit, step, zero], &[], Element::I8);
        let unit = self.node("", "DequantizeLinear", &[codes, step, zero], &[], Element::F16);

        let source = weight.clone();
        let codes = self.external(Element::I8, &[inputs, outputs], move || {
            transposed(&Quantised::new(&source.values(), inputs).codes, inputs).map(i8::cast_unsigned).collect()
        });
        let source = weight.clone();
        let scales = self.external(Element::F16, &[outputs], move || {
            let scales = Quantised::new(&source.values(), inputs).scales;
            scales.into_iter().flat_map(|scale| f16::from_f32(scale).to_le_bytes()).collect()
        });
        let zeros = self.inline(Element::I8, &[outputs], &vec![0_i8; outputs]);
        let weight = self.node("", "DequantizeLinear", &[codes, scales, zeros], &[Int("axis", 1)], Element::F16);
        self.op("MatMul", &[unit, weight])
    }

    /// ONNX Runtime's `QuantizeLinear` truncates f16, where TensorRT and the standard round it. This gives it f32.
    pub(in crate::compute) fn quantise_from_f32(&mut self) {
        for mut node in std::mem::take(&mut self.proto.nodes) {
            if node.op == "QuantizeLinear" {
                for input in &mut node.inputs[..2] {
                    let wide = self.fresh(Element::F32).name();
                    let to = proto::Attribute {
                        name: "to".into(),
                        int: Some(Element::F32 as i64),
                        kind: 2,
                        ..Default::default()
                    };
                    let inputs = vec![std::mem::replace(input, wide.clone())];
                    self.proto.nodes.push(proto::Node {
                        inputs,
                        outputs: vec![wide],
                        op: "Cast".into(),
                        attributes: vec![to],
                        ..Default::default()
                    });
                }
            }
            self.proto.nodes.push(node);
        }
    }

    /// A square convolution over `[1, channels, height, width]`.
    pub fn conv(
        &mut self,
        x: Value,
        weight: &Weight,
        bias: Option<&Weight>,
        [stride, padding, dilation]: [i64; 3],
    ) -> Value {
        let element = self.precision.products();
        self.operations += 2 * weight.dims.iter().product::<usize>() * self.tokens;
        let mut inputs = vec![self.cast(x, element), self.weight_as(element, weight)];
        inputs.extend(bias.map(|bias| self.weight_as(element, bias)));
        let settings = [Ints("strides", &[stride; 2]), Ints("pads", &[padding; 4]), Ints("dilations", &[dilation; 2])];
        let out = self.op_with("Conv", &inputs, &settings);
        self.working(out)
    }
}
