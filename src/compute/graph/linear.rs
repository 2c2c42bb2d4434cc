//! Linear layers and convolutions, in floating point or quantised to int8 according to the graph's precision.

use half::f16;

use super::Attribute::{Int, Ints};
use super::packed::{HADAMARD_BLOCK, PANEL, Quantised, SIGNS, rotate};
use super::{Activation, Element, Fused, Graph, Precision, Value, Weight, proto};

/// The weights of `x · weightᵀ + bias`.
#[derive(Clone)]
pub struct Linear {
    /// The matrix, `[outputs, inputs]`.
    pub weight: Weight,
    /// The bias, `[outputs]`.
    pub bias: Option<Weight>,
    /// Calibration for TensorRT's static quantisation, `[2, inputs]`: the centre and the half-width of each input's
    /// range.
    pub ranges: Option<Weight>,
    /// Calibration for the CPU's smoothing, `[2, inputs]`: each input's mean, and the factor that it is then divided
    /// by.
    pub smoothing: Option<Weight>,
}

impl Linear {
    /// A layer that has not been calibrated.
    pub fn new(weight: Weight, bias: Option<Weight>) -> Self {
        Self { weight, bias, ranges: None, smoothing: None }
    }

    /// The layer's output for one token. It is the new bias when that token is subtracted from the inputs to centre
    /// them.
    fn output_for(&self, token: Vec<f32>) -> Weight {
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

/// Multiplies each input's column of weights by its factor.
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
    /// A matrix product of two activations.
    pub fn matmul(&mut self, a: Value, b: Value) -> Value {
        let factors = [a, b].map(|factor| self.cast(factor, self.precision.products()));
        let product = self.op("MatMul", &factors);
        self.to_activation_type(product)
    }

    /// Applies `layer` to `[tokens, inputs]`, followed by `activation`.
    pub fn linear(&mut self, x: Value, layer: &Linear, activation: Option<Activation>) -> Value {
        let outputs = layer.weight.dims[0];
        let inputs = layer.weight.dims[1];
        let is_large = inputs.is_multiple_of(HADAMARD_BLOCK) && outputs >= PANEL;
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
                let (centres, half_widths) = ranges.split_at(inputs);
                bias = Some(layer.output_for(centres.into()));
                self.smoothed_product(x, &layer.weight, centres, half_widths.into())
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

    /// The two constant inputs of the CPU's int8 layer: the factors and offsets that it applies before the Hadamard
    /// transform, and its packed weights.
    fn packed_linear(&mut self, layer: &Linear) -> (Value, Value) {
        let inputs = layer.weight.dims[1];
        let smoothing =
            layer.smoothing.as_ref().map_or_else(|| [vec![0.0; inputs], vec![1.0; inputs]].concat(), Weight::values);
        let (means, divisors) = smoothing.split_at(inputs);
        let factors = Vec::from_iter(divisors.iter().zip(SIGNS.iter().cycle()).map(|(divisor, sign)| sign / divisor));
        let offsets = Vec::from_iter(means.iter().zip(&factors).map(|(mean, factor)| -mean * factor));
        let affine = self.constant(&[2, inputs], &[factors, offsets].concat());
        let bias = if layer.smoothing.is_some() { Some(layer.output_for(means.into())) } else { layer.bias.clone() };
        (affine, self.packed(&rotated(&scaled(&layer.weight, divisors.into())), bias.as_ref()))
    }

    /// Quantises and packs a weight `[outputs, ...]` and its bias for the CPU's fused layers.
    pub fn packed(&mut self, weight: &Weight, bias: Option<&Weight>) -> Value {
        let inputs = weight.dims[1..].iter().product();
        let len = Quantised::packed_len(weight.dims[0], inputs);
        let weight = weight.clone();
        let bias = bias.cloned();
        self.external(Element::U8, &[len], move || {
            Quantised::new(&weight.values(), inputs).packed(&bias.as_ref().map_or(Vec::new(), Weight::values))
        })
    }

    /// SmoothQuant: each input is centred and divided by its calibrated range, and its weights are multiplied by that
    /// range. TensorRT can fuse the scaling into the previous layer, so it costs no extra pass over the activations.
    fn smoothed_product(&mut self, x: Value, weight: &Weight, centres: &[f32], ranges: Vec<f32>) -> Value {
        let inverses: Vec<f32> = ranges.iter().map(|range| range.recip()).collect();
        let inverses = self.constant_as(Element::F16, &[ranges.len()], &inverses);
        let x = self.to_activation_type(x);
        let centres = self.constant_as(Element::F16, &[centres.len()], centres);
        let centred = self.op("Sub", &[x, centres]);
        let unit = self.op("Mul", &[centred, inverses]);
        self.int8_product(unit, &scaled(weight, ranges))
    }

    /// The CPU layer's scheme for TensorRT: a Hadamard rotation and dynamic per-token quantisation. TensorRT takes only
    /// constant scales, so each token is divided by its largest magnitude first, and multiplied by it afterwards.
    fn rotated_product(&mut self, x: Value, weight: &Weight) -> Value {
        let mut matrix = vec![0.0; HADAMARD_BLOCK * HADAMARD_BLOCK];
        for diagonal in matrix.iter_mut().step_by(HADAMARD_BLOCK + 1) {
            *diagonal = 1.0;
        }
        rotate(&mut matrix);
        let matrix = self.constant_as(Element::F16, &[HADAMARD_BLOCK; 2], &matrix);
        let blocks = self.reshape(x, &[-1, HADAMARD_BLOCK as i64]);
        let blocks = self.matmul(blocks, matrix);
        let x = self.reshape(blocks, &[-1, weight.dims[1] as i64]);
        let magnitudes = self.op("Abs", &[x]);
        let largest = self.reduce("ReduceMax", magnitudes, -1);
        let largest = self.scalar("Max", largest, 1e-4);
        let unit = self.op("Div", &[x, largest]);
        let product = self.int8_product(unit, &rotated(weight));
        self.op("Mul", &[product, largest])
    }

    /// Computes `unit · weightᵀ` for activations from -1 to 1, as the symmetric Q/DQ nodes that TensorRT fuses into an
    /// int8 product.
    fn int8_product(&mut self, unit: Value, weight: &Weight) -> Value {
        let outputs = weight.dims[0];
        let inputs = weight.dims[1];
        self.int8_operations += 2 * inputs * outputs * self.tokens;
        let scale = self.constant_as(Element::F16, &[], &[1.0 / 127.0]);
        let zero = self.inline(Element::I8, &[], &[0_i8]);
        let codes = self.node("", "QuantizeLinear", &[unit, scale, zero], &[], Element::I8);
        let unit = self.node("", "DequantizeLinear", &[codes, scale, zero], &[], Element::F16);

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

    /// Casts the inputs of each `QuantizeLinear` to f32. ONNX Runtime truncates f16 there, where TensorRT and the
    /// standard round it.
    pub(in crate::compute) fn cast_quantise_inputs_to_f32(&mut self) {
        for mut node in std::mem::take(&mut self.proto.nodes) {
            if node.op == "QuantizeLinear" {
                for input in &mut node.inputs[..2] {
                    let wide = self.new_value(Element::F32).name();
                    let to = Int("to", Element::F32 as i64).to_proto();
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
        self.to_activation_type(out)
    }
}
