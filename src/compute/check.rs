//! Generated inputs for every kernel, so that one device can be compared with another, and timed.

use std::time::{Duration, Instant};

use half::f16;

use super::{Buffer, CHANNELS, Device, EVIDENCE, Filter, Preprocess, Preprocessor, Transfer, reference};
use crate::Result;
use crate::frame::{Format, Frame, Layout};

/// The largest difference allowed between devices, over 1 plus the value's size: they sum in different orders.
pub const TOLERANCE: f32 = 2e-3;

enum Work {
    Resize(Frame, Preprocess),
    TokenDeltas(usize, [Vec<f16>; 2]),
    TokenChange([usize; 2], [Vec<f16>; 2]),
    MeanDelta([usize; 2], [Vec<f16>; 2]),
}

/// One kernel with its input.
pub struct Case {
    /// The kernel and the size.
    pub name: String,
    work: Work,
}

/// Smooth waves with a little noise, and the same moved by `shift` tokens.
fn tokens(side: usize, count: usize, width: usize, shift: [f32; 2]) -> [Vec<f16>; 2] {
    let mut random = fastrand::Rng::with_seed(count as u64);
    let waves: Vec<[f32; 3]> = (0..width).map(|_| [(); 3].map(|()| 2.4 * random.f32() - 1.2)).collect();
    [[0.0; 2], shift].map(|[dx, dy]| {
        let value = |index: usize| {
            let ([across, down, phase], token) = (waves[index % width], index / width);
            let angle = across * ((token % side) as f32 - dx) + down * ((token / side) as f32 - dy) + 3.0 * phase;
            f16::from_f32(0.2 * angle.sin() + 0.02 * random.f32())
        };
        (0..count * width).map(value).collect()
    })
}

impl Case {
    /// Noise of `width`×`height`, with `padding` bytes after each row, resized to `size`.
    pub fn resize(format: Format, [width, height]: [usize; 2], padding: usize, size: usize, filter: Filter) -> Self {
        let mut layout = Layout::packed(format, width, height);
        let mut offset = padding;
        for (index, (used, rows)) in layout.plane_sizes().into_iter().enumerate() {
            layout.planes[index] = crate::frame::Plane { offset, stride: used + padding };
            offset += (used + padding) * rows;
        }
        let mut data = vec![0; layout.bytes()];
        fastrand::Rng::with_seed(width as u64).fill(&mut data);
        // A wide `std` keeps a byte that rounds the other way inside the tolerance.
        let (round, via_longest_side) = (filter != Filter::Triangle, (filter == Filter::Lanczos).then_some(4 * size));
        let std = if round { [2.5, 3.0, 3.5] } else { [0.5; 3] };
        let wanted = Preprocess { size, filter, via_longest_side, round, mean: [0.4, 0.5, 0.6], std };
        let name = format!("resize {format:?} {width}x{height} to {size}");
        Self { name, work: Work::Resize(Frame::new(layout, data, 0.0), wanted) }
    }

    /// A grid of motion tokens that moves by `shift`.
    pub fn token_deltas(grid: usize, shift: [f32; 2]) -> Self {
        let work = Work::TokenDeltas(grid, tokens(grid, grid * grid, CHANNELS, shift));
        Self { name: format!("token_deltas {grid}x{grid}"), work }
    }

    /// The two kernels that compare any `count` tokens of any `width`.
    pub fn changes(count: usize, width: usize) -> [Self; 2] {
        let pair = || tokens(8, count, width, [0.7, 0.2]);
        [
            Self { name: format!("token_change {count}x{width}"), work: Work::TokenChange([count, width], pair()) },
            Self { name: format!("mean_delta {count}x{width}"), work: Work::MeanDelta([count, width], pair()) },
        ]
    }

    /// Small and awkward sizes: odd, padded, enlarged, one pixel, wider than a tile.
    pub fn awkward() -> Vec<Self> {
        let mut cases = Vec::new();
        for format in [Format::Nv12, Format::I420, Format::Yuyv, Format::Rgb] {
            cases.push(Self::resize(format, [161, 121], 5, 21, Filter::Triangle));
            cases.push(Self::resize(format, [7, 10], 0, 13, Filter::Bicubic));
            cases.push(Self::resize(format, [1, 1], 0, 3, Filter::Lanczos));
            cases.push(Self::resize(format, [2603, 9], 2, 19, Filter::Lanczos));
        }
        cases.extend([
            Self::token_deltas(2, [0.0; 2]),
            Self::token_deltas(7, [0.3, -0.4]),
            Self::token_deltas(14, [-4.6, 2.2]),
        ]);
        cases.extend([(1, 1), (13, 37), (64, 960)].into_iter().flat_map(|(count, width)| Self::changes(count, width)));
        cases
    }

    /// The sizes of real use, from a 1080p camera.
    pub fn realistic() -> Vec<Self> {
        let resize = |format| Self::resize(format, [1920, 1080], 0, 268, Filter::Triangle);
        let mut cases: Vec<Self> = [Format::Nv12, Format::Yuyv, Format::Rgb].map(resize).into();
        let [motion_change, _] = Self::changes(64 * 64, CHANNELS);
        cases.extend([Self::token_deltas(64, [2.3, -1.4]), motion_change]);
        cases.extend(Self::changes(64, 960));
        cases
    }

    fn out_len(&self) -> usize {
        match &self.work {
            Work::Resize(_, wanted) => 3 * wanted.size * wanted.size,
            Work::TokenDeltas(grid, _) => EVIDENCE * (grid / 2).pow(2),
            Work::TokenChange([count, _], _) | Work::MeanDelta([_, count], _) => *count,
        }
    }

    /// The bytes that must be read and written at the least.
    pub fn bytes(&self) -> usize {
        let read = match &self.work {
            Work::Resize(frame, _) => frame.data.len(),
            Work::TokenDeltas(_, pair) | Work::TokenChange(_, pair) | Work::MeanDelta(_, pair) => 4 * pair[0].len(),
        };
        read + 4 * self.out_len()
    }

    /// The plain reference's output.
    pub fn reference(&self) -> Vec<f32> {
        match &self.work {
            Work::Resize(frame, wanted) => reference::resize(frame, wanted),
            Work::TokenDeltas(grid, [before, after]) => reference::token_deltas(*grid, before, after),
            Work::TokenChange([_, width], [before, after]) => reference::token_change(*width, before, after),
            Work::MeanDelta([_, width], [before, after]) => reference::mean_delta(*width, before, after),
        }
    }

    /// The device's output, and the mean time of `repeats` more runs with the input already there.
    pub fn run(&self, device: &mut dyn Device, repeats: u32) -> Result<(Vec<f32>, Duration)> {
        let time = |device: &mut dyn Device, once: &mut dyn FnMut(&mut dyn Device) -> Result<()>| {
            device.finish()?;
            let start = Instant::now();
            (0..repeats).try_for_each(|_| once(device))?;
            device.finish().map(|()| start.elapsed() / repeats.max(1))
        };
        let pair = match &self.work {
            Work::Resize(frame, wanted) => {
                let mut preprocessor = Preprocessor::new(device, *wanted)?;
                let out = preprocessor.run(device, frame)?;
                let out = device.download(out, self.out_len())?;
                return Ok((out, time(device, &mut |device| preprocessor.resize(device).map(drop))?));
            }
            Work::TokenDeltas(_, pair) | Work::TokenChange(_, pair) | Work::MeanDelta(_, pair) => pair,
        };
        let (before, after) = (device.upload(&pair[0])?, device.upload(&pair[1])?);
        let once = |device: &mut dyn Device, out: &mut Buffer| match self.work {
            Work::TokenDeltas(grid, _) => device.token_deltas(grid, &before, &after, out),
            Work::TokenChange(shape, _) => device.token_change(shape, &before, &after, out),
            Work::MeanDelta(shape, _) => device.mean_delta(shape, &before, &after, out),
            Work::Resize(..) => unreachable!("returned above"),
        };
        let mut out = device.alloc(4 * self.out_len())?;
        once(device, &mut out)?;
        Ok((device.download(&out, self.out_len())?, time(device, &mut |device| once(device, &mut out))?))
    }
}

/// The largest difference, on the scale of [`TOLERANCE`]. It is infinite if any value is not a number.
pub fn difference(expected: &[f32], found: &[f32]) -> f32 {
    let apart = expected.iter().zip(found).map(|(a, b)| (a - b).abs() / (1.0 + a.abs()));
    apart.fold(0.0, |most, apart| if apart.is_nan() { f32::INFINITY } else { most.max(apart) })
}
