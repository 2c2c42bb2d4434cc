//! Per-channel int8 quantisation of weights, and the packed layout in which the CPU's layers read them.
//!
//! A transformer's activations have a few outlier channels, which would use up a token's whole quantisation range. A
//! Hadamard rotation spreads them over their neighbours. The weights get the same rotation in advance, so the product
//! is unchanged. This needs no calibration.

use half::f16;

/// The block size of the Hadamard rotation. It divides every layer width in use.
pub const HADAMARD_BLOCK: usize = 64;
/// The number of outputs in a panel, whose weights are stored together.
pub const PANEL: usize = 64;

/// Each block is multiplied by these before the Hadamard transform, or its mean would all land in one channel. Their
/// magnitude makes the rotation orthonormal, and their signs are arbitrary.
pub const SIGNS: [f32; HADAMARD_BLOCK] = {
    let mut signs = [0.125; HADAMARD_BLOCK];
    let mut index = 0;
    while index < HADAMARD_BLOCK {
        if 0x9e37_79b9_7f4a_7c15_u64 >> index & 1 == 1 {
            signs[index] = -0.125;
        }
        index += 1;
    }
    signs
};

/// Applies the Hadamard rotation to each block of `values`, by a fast Walsh-Hadamard transform.
pub fn rotate(values: &mut [f32]) {
    for block in values.as_chunks_mut::<HADAMARD_BLOCK>().0 {
        for (value, sign) in block.iter_mut().zip(SIGNS) {
            *value *= sign;
        }
        for span in [1, 2, 4, 8, 16, 32] {
            for pair in block.chunks_exact_mut(2 * span) {
                let (low, high) = pair.split_at_mut(span);
                for (a, b) in low.iter_mut().zip(high) {
                    let difference = *a - *b;
                    *a += *b;
                    *b = difference;
                }
            }
        }
    }
}

/// The weights of four consecutive inputs for each output of a panel, which is one step of the int8 dot product.
pub type WeightStep = [[[i8; 4]; 16]; PANEL / 16];

/// The per-output parameters that dequantise a panel's integer sums.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct PanelParams {
    pub scales: [[f32; 16]; PANEL / 16],
    pub biases: [[f32; 16]; PANEL / 16],
    /// The zero-point correction: 128 times the sum of each output's weights, which VNNI's unsigned activations add.
    pub offsets: [[i32; 16]; PANEL / 16],
}

/// A matrix `[outputs, inputs]`, quantised symmetrically.
pub struct Quantised {
    pub(super) codes: Vec<i8>,
    /// One scale for each output. They are exact in f16, which is how TensorRT takes them.
    pub(super) scales: Vec<f32>,
}

impl Quantised {
    /// Quantises each row to 255 levels, rounding to the nearest.
    pub fn new(values: &[f32], inputs: usize) -> Self {
        let mut codes = Vec::with_capacity(values.len());
        let mut scales = Vec::new();
        for row in values.chunks(inputs) {
            let largest = row.iter().fold(0.0_f32, |max, value| max.max(value.abs()));
            // The scale is the next f16 up, so that no code exceeds 127 and no scale is zero.
            let scale = f32::from(f16::from_bits(f16::from_f32(largest / 127.0).to_bits() + 1));
            codes.extend(row.iter().map(|value| ((value / scale + 128.5) as i32 - 128) as i8));
            scales.push(scale);
        }
        Self { codes, scales }
    }

    /// The length in bytes of [`Self::packed`] for a matrix of this shape.
    pub fn packed_len(outputs: usize, inputs: usize) -> usize {
        outputs.div_ceil(PANEL) * (size_of::<PanelParams>() + inputs * PANEL)
    }

    /// Packs the matrix: each panel's [`PanelParams`], and then each panel's `inputs / 4` [`WeightStep`]s. The last panel is
    /// padded with zeros.
    pub fn packed(&self, biases: &[f32]) -> Vec<u8> {
        let inputs = self.codes.len() / self.scales.len();
        let mut panel_params: Vec<PanelParams> = bytemuck::zeroed_vec(self.scales.len().div_ceil(PANEL));
        let mut steps: Vec<WeightStep> = bytemuck::zeroed_vec(panel_params.len() * inputs / 4);
        for (output, row) in self.codes.chunks(inputs).enumerate() {
            let panel = output / PANEL;
            let column = output % PANEL;
            for (step, four) in steps[panel * inputs / 4..].iter_mut().zip(row.as_chunks().0) {
                step.as_flattened_mut()[column] = *four;
            }
            let sum: i32 = row.iter().map(|&code| i32::from(code)).sum();
            panel_params[panel].scales.as_flattened_mut()[column] = self.scales[output];
            panel_params[panel].biases.as_flattened_mut()[column] = biases.get(output).copied().unwrap_or(0.0);
            panel_params[panel].offsets.as_flattened_mut()[column] = 128 * sum;
        }
        [bytemuck::cast_slice(&panel_params), bytemuck::cast_slice(&steps)].concat()
    }
}

/// Splits the output of [`Quantised::packed`] into its two parts. It returns `None` if the bytes are truncated or
/// misaligned.
pub fn unpack(bytes: &[u8], outputs: usize) -> Option<(&[PanelParams], &[WeightStep])> {
    let (panel_params, steps) = bytes.split_at_checked(outputs.div_ceil(PANEL) * size_of::<PanelParams>())?;
    bytemuck::try_cast_slice(panel_params).ok().zip(bytemuck::try_cast_slice(steps).ok())
}
