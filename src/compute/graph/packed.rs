//! Weights in 8 bits, with a scale for each output channel, and the layout in which the CPU's layers read them.
//!
//! A transformer's activations have a few channels that are far larger than the rest, and would take the whole of
//! a token's range. A Hadamard rotation spreads them over their neighbours. The weights get the same rotation
//! beforehand, so the product is unchanged. It needs no calibration.

use half::f16;

/// Inputs are rotated in blocks of this many. It divides every width in use.
pub const ROTATION: usize = 64;
/// Outputs whose weights lie together.
pub const PANEL: usize = 64;

/// A block is multiplied by these before the Hadamard matrix, or its mean would all land in one channel.
/// Their size makes the rotation orthonormal, and their signs are arbitrary.
pub const SIGNS: [f32; ROTATION] = {
    let mut signs = [0.125; ROTATION];
    let mut index = 0;
    while index < ROTATION {
        if 0x9e37_79b9_7f4a_7c15_u64 >> index & 1 == 1 {
            signs[index] = -0.125;
        }
        index += 1;
    }
    signs
};

/// Rotates each block of `values`.
pub fn rotate(values: &mut [f32]) {
    for block in values.as_chunks_mut::<ROTATION>().0 {
        block.iter_mut().zip(SIGNS).for_each(|(value, sign)| *value *= sign);
        for span in [1, 2, 4, 8, 16, 32] {
            for pair in block.chunks_exact_mut(2 * span) {
                let (low, high) = pair.split_at_mut(span);
                for (a, b) in low.iter_mut().zip(high) {
                    (*a, *b) = (*a + *b, *a - *b);
                }
            }
        }
    }
}

/// For four inputs, their weights in each output of a panel.
pub type Step = [[[i8; 4]; 16]; PANEL / 16];

/// What turns a panel's sums into outputs.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Columns {
    pub scales: [[f32; 16]; PANEL / 16],
    pub biases: [[f32; 16]; PANEL / 16],
    /// 128 times the sum of each output's weights, which VNNI's unsigned activations add.
    pub offsets: [[i32; 16]; PANEL / 16],
}

/// A matrix `[outputs, inputs]`, quantised symmetrically.
pub struct Quantised {
    pub(super) codes: Vec<i8>,
    /// One for each output. They are exact in f16, as TensorRT takes them.
    pub(super) scales: Vec<f32>,
}

impl Quantised {
    /// Rounds each row to the nearest of 255 levels.
    pub fn new(values: &[f32], inputs: usize) -> Self {
        let mut codes = Vec::with_capacity(values.len());
        let mut scales = Vec::new();
        for row in values.chunks(inputs) {
            let largest = row.iter().fold(0.0_f32, |most, value| most.max(value.abs()));
            // The next f16 up, so that no code passes 127 and no scale is zero.
            let scale = f32::from(f16::from_bits(f16::from_f32(largest / 127.0).to_bits() + 1));
            codes.extend(row.iter().map(|value| ((value / scale + 128.5) as i32 - 128) as i8));
            scales.push(scale);
        }
        Self { codes, scales }
    }

    /// The bytes of [`Self::packed`] for a matrix of this shape.
    pub fn packed_len(outputs: usize, inputs: usize) -> usize {
        outputs.div_ceil(PANEL) * (size_of::<Columns>() + inputs * PANEL)
    }

    /// Each panel's [`Columns`], and then each panel's `inputs / 4` [`Step`]s. The last panel is filled with zeros.
    pub fn packed(&self, biases: &[f32]) -> Vec<u8> {
        let inputs = self.codes.len() / self.scales.len();
        let mut columns: Vec<Columns> = bytemuck::zeroed_vec(self.scales.len().div_ceil(PANEL));
        let mut steps: Vec<Step> = bytemuck::zeroed_vec(columns.len() * inputs / 4);
        for (output, row) in self.codes.chunks(inputs).enumerate() {
            let panel = output / PANEL;
            let column = output % PANEL;
            for (step, four) in steps[panel * inputs / 4..].iter_mut().zip(row.as_chunks().0) {
                step.as_flattened_mut()[column] = *four;
            }
            let sum: i32 = row.iter().map(|&code| i32::from(code)).sum();
            columns[panel].scales.as_flattened_mut()[column] = self.scales[output];
            columns[panel].biases.as_flattened_mut()[column] = biases.get(output).copied().unwrap_or(0.0);
            columns[panel].offsets.as_flattened_mut()[column] = 128 * sum;
        }
        [bytemuck::cast_slice(&columns), bytemuck::cast_slice(&steps)].concat()
    }
}

/// The two parts of what [`Quantised::packed`] gave, if the bytes are whole and aligned.
pub fn unpack(bytes: &[u8], outputs: usize) -> Option<(&[Columns], &[Step])> {
    let (columns, steps) = bytes.split_at_checked(outputs.div_ceil(PANEL) * size_of::<Columns>())?;
    bytemuck::try_cast_slice(columns).ok().zip(bytemuck::try_cast_slice(steps).ok())
}
