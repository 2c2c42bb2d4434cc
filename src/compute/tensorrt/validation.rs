//! Validates a new engine. An f16 or int8 engine can be wrong without reporting an error, so its outputs for fixed
//! inputs must agree with the CPU's.

use half::f16;

use crate::compute::graph::{Dim, Element, Graph, Port};
use crate::compute::{Access, Bytes, Device, Input, Network, Output};
use crate::{Error, Result};

/// The largest RMS error allowed, relative to the standard deviation of the expected values. Rounding to f16 gives
/// about 0.01, and int8 quantisation up to 0.1. An overflow or a wrong layer gives about 1.
const TOLERANCE: f64 = 0.25;
/// Scales a decoder's test input down to the magnitude of a word embedding.
const WORD_GAIN: f32 = 1.0 / 150.0;

/// Runs `network` on its graph's test inputs, and returns all the outputs.
///
/// It runs at the usual sizes, and with every dynamic dimension at 1 as in token-by-token decoding, for which TensorRT
/// may choose other kernels. A decoder also reads a first token with an empty KV cache. Its activations are largest
/// when that token is a word embedding, and in that case its outputs need only be finite.
pub fn run_test_inputs(device: &dyn Device, graph: &Graph, network: &mut Network) -> Result<Vec<Vec<f32>>> {
    let usual: Vec<usize> = graph.signature().variables.iter().map(|variable| variable.usual).collect();
    let ones = vec![1; usual.len()];
    let mut run = |case| run_case(device, graph, network, case);
    let usual_case = TestCase { sizes: &usual, max_cached_tokens: i32::MAX, gain: 1.0 };
    let one_token = TestCase { sizes: &ones, ..usual_case };
    let first_token = TestCase { max_cached_tokens: 0, ..one_token };

    let mut outputs = run(usual_case)?;
    if !usual.is_empty() {
        outputs.extend(run(one_token)?);
    }
    if graph.signature().has_decode_profile {
        outputs.extend(run(first_token)?);
        let first_word = run(TestCase { gain: WORD_GAIN, ..first_token })?;
        let is_finite = first_word.iter().flatten().all(|value| value.is_finite());
        outputs.push(vec![if is_finite { 0.0 } else { f32::NAN }]);
    }
    Ok(outputs)
}

#[derive(Clone, Copy)]
struct TestCase<'a> {
    /// The sizes of the dynamic dimensions.
    sizes: &'a [usize],
    /// The upper limit on the KV cache's length.
    max_cached_tokens: i32,
    /// Multiplies the random numbers that the inputs are generated from.
    gain: f32,
}

fn run_case(device: &dyn Device, graph: &Graph, network: &mut Network, case: TestCase) -> Result<Vec<Vec<f32>>> {
    let TestCase { sizes, max_cached_tokens, gain } = case;
    let signature = graph.signature();
    // An integer input with a dynamic shape holds indices along a dynamic dimension. Any other is a KV cache's length.
    let last_index = sizes.iter().max().map_or(0, |size| *size as i32 - 1);
    let mut random = fastrand::Rng::with_seed(1);
    let mut input_memory = Vec::new();
    for (port, generate) in signature.inputs.iter().zip(graph.test_inputs()) {
        let values = (0..port.count(sizes)).map(|index| generate(index, gain * (2.0 * random.f32() - 1.0)));
        let max =
            if port.dims.iter().any(|dim| matches!(dim, Dim::Variable(_))) { last_index } else { max_cached_tokens };
        let bytes: Vec<u8> = match port.element {
            Element::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            Element::I32 => values.flat_map(|value| (value as i32).min(max).to_le_bytes()).collect(),
            _ => values.flat_map(f32::to_le_bytes).collect(),
        };
        let mut memory = device.alloc_bytes(bytes.len(), Access::Device)?;
        device.write_bytes(&bytes, &mut memory, 0)?;
        input_memory.push(memory);
    }
    let length = |port: &Port| port.count(sizes) * port.element.size();
    let output_memory = signature.outputs.iter().map(|port| device.alloc_bytes(length(port), Access::Device));
    let mut output_memory = output_memory.collect::<Result<Vec<Bytes>>>()?;
    let inputs = input_memory.iter().zip(&signature.inputs);
    let inputs = inputs.map(|(bytes, port)| Input { bytes, range: 0..length(port), element: port.element });
    let outputs =
        output_memory.iter_mut().zip(&signature.outputs).map(|(bytes, port)| Output { bytes, element: port.element });
    network.run(sizes, &Vec::from_iter(inputs), &mut Vec::from_iter(outputs))?;
    let read = |(port, memory): (&Port, &Bytes)| {
        let mut bytes = vec![0; length(port)];
        device.read_bytes(memory, &mut bytes)?;
        Ok(match port.element {
            Element::F16 => bytemuck::pod_collect_to_vec::<u8, f16>(&bytes).into_iter().map(f32::from).collect(),
            _ => bytemuck::pod_collect_to_vec(&bytes),
        })
    };
    signature.outputs.iter().zip(&output_memory).map(read).collect()
}

/// Fails if any output differs from the expected one by more than [`TOLERANCE`].
pub fn compare(expected: &[Vec<f32>], found: &[Vec<f32>]) -> Result<()> {
    for (index, (expected, found)) in expected.iter().zip(found).enumerate() {
        let mean = expected.iter().map(|&value| f64::from(value)).sum::<f64>() / expected.len() as f64;
        let squared_deviation: f64 = expected.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum();
        let squared_error: f64 = expected.iter().zip(found).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        let relative = (squared_error / squared_deviation.max(f64::MIN_POSITIVE)).sqrt();
        tracing::debug!("output {index} differs from the CPU's by {relative:.4}");
        if relative.is_nan() || relative > TOLERANCE {
            return Err(Error::Backend(format!(
                "it was refused, as its output {index} differs from the CPU's by {relative:.2} where {TOLERANCE} is allowed"
            )));
        }
    }
    Ok(())
}
