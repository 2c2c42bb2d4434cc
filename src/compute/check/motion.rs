//! The test cases for the kernels in resize.cu, deltas.cu and change.cu.

use std::time::Duration;

use half::f16;

use super::case::{Case, time};
use crate::Result;
use crate::compute::{Buffer, CHANNELS, Device, EVIDENCE, Filter, Preprocess, Preprocessor, Transfer, reference};
use crate::frame::{Format, Frame, Layout, Plane};

/// Two sets of tokens: sinusoids with a little noise, and the same sinusoids moved by `shift` tokens.
fn tokens(side: usize, count: usize, width: usize, shift: [f32; 2]) -> [Vec<f16>; 2] {
    let mut random = fastrand::Rng::with_seed(count as u64);
    let waves: Vec<[f32; 3]> = (0..width).map(|_| [(); 3].map(|()| 2.4 * random.f32() - 1.2)).collect();
    [[0.0; 2], shift].map(|[dx, dy]| {
        let value = |index: usize| {
            let [across, down, phase] = waves[index % width];
            let token = index / width;
            let angle = across * ((token % side) as f32 - dx) + down * ((token / side) as f32 - dy) + 3.0 * phase;
            f16::from_f32(0.2 * angle.sin() + 0.02 * random.f32())
        };
        (0..count * width).map(value).collect()
    })
}

/// A frame of random bytes, with `padding` bytes after each row.
fn picture(format: Format, [width, height]: [usize; 2], padding: usize) -> Frame {
    let mut layout = Layout::packed(format, width, height);
    let mut offset = padding;
    for (index, (used, rows)) in layout.plane_sizes().into_iter().enumerate() {
        layout.planes[index] = Plane { offset, stride: used + padding };
        offset += (used + padding) * rows;
    }
    let mut data = vec![0; layout.bytes()];
    fastrand::Rng::with_seed(width as u64).fill(&mut data);
    Frame::new(layout, data, 0.0)
}

fn preprocessing(size: usize, filter: Filter) -> Preprocess {
    // A large `std` keeps a byte that is rounded the other way within the tolerance.
    let round = filter != Filter::Triangle;
    let via_longest_side = (filter == Filter::Lanczos).then_some(4 * size);
    let std = if round { [2.5, 3.0, 3.5] } else { [0.5; 3] };
    Preprocess { size, filter, via_longest_side, round, mean: [0.4, 0.5, 0.6], std }
}

impl Case {
    /// Resizes a random frame of `sides` (width and height), with `padding` bytes after each row, to `size`.
    pub fn resize(format: Format, sides: [usize; 2], padding: usize, size: usize, filter: Filter) -> Self {
        let frame = picture(format, sides, padding);
        let preprocess = preprocessing(size, filter);
        let name = format!("resize {format:?} {}x{} to {size}", sides[0], sides[1]);
        let bytes = frame.data.len() + 4 * 3 * size * size;
        Self::new(
            name,
            bytes,
            frame,
            move |frame| reference::resize(frame, &preprocess),
            move |frame, device, repeats| {
                let mut preprocessor = Preprocessor::new(device, preprocess)?;
                let out = preprocessor.run(device, frame)?;
                let out = device.download(out, 3 * size * size)?;
                let elapsed = if repeats > 0 {
                    time(device, repeats, &mut |device| preprocessor.resize(device, frame).map(drop))?
                } else {
                    Duration::ZERO
                };
                Ok((out, elapsed))
            },
        )
    }

    /// A case for a kernel that compares two sets of tokens and outputs `count` numbers.
    fn comparison(
        name: String,
        pair: [Vec<f16>; 2],
        count: usize,
        reference: impl Fn(&[f16], &[f16]) -> Vec<f32> + 'static,
        launch: impl Fn(&mut dyn Device, [&Buffer<f16>; 2], &mut Buffer<f32>) -> Result<()> + 'static,
    ) -> Self {
        let bytes = 4 * (pair[0].len() + count);
        Self::new(
            name,
            bytes,
            pair,
            move |[before, after]| reference(before, after),
            move |[before, after], device, repeats| {
                let pair = [device.upload(before)?, device.upload(after)?];
                let mut out = device.alloc(count)?;
                let elapsed = time(device, repeats, &mut |device| launch(device, pair.each_ref(), &mut out))?;
                Ok((device.download(&out, count)?, elapsed))
            },
        )
    }

    /// A grid of motion tokens that moves by `shift`.
    pub fn token_deltas(grid: usize, shift: [f32; 2]) -> Self {
        Self::comparison(
            format!("token_deltas {grid}x{grid}"),
            tokens(grid, grid * grid, CHANNELS, shift),
            EVIDENCE * (grid / 2).pow(2),
            move |before, after| reference::token_deltas(grid, before, after),
            move |device, [before, after], out| device.token_deltas(grid, before, after, out),
        )
    }

    /// The two kernels that compare any `count` tokens of any `width`.
    pub fn changes(count: usize, width: usize) -> [Self; 2] {
        let pair = || tokens(8, count, width, [0.7, 0.2]);
        [
            Self::comparison(
                format!("token_change {count}x{width}"),
                pair(),
                count,
                move |before, after| reference::token_change(width, before, after),
                move |device, [before, after], out| device.token_change([count, width], before, after, out),
            ),
            Self::comparison(
                format!("mean_delta {count}x{width}"),
                pair(),
                width,
                move |before, after| reference::mean_delta(width, before, after),
                move |device, [before, after], out| device.mean_delta([count, width], before, after, out),
            ),
        ]
    }

    /// All our kernels for one NV12 frame, as one CUDA graph. It is captured on one picture and checked on another.
    pub fn frame(sides: [usize; 2], size: usize, grid: usize) -> Self {
        let frame = picture(Format::Nv12, sides, 0);
        let preprocess = preprocessing(size, Filter::Triangle);
        let pair = tokens(grid, grid * grid, CHANNELS, [2.3, -1.4]);
        let pixel_count = 3 * size * size;
        let evidence_count = EVIDENCE * (grid / 2).pow(2);
        let token_count = grid * grid;
        let bytes = frame.data.len() + 4 * (2 * pair[0].len() + pixel_count + evidence_count + token_count);
        let expected = move |(frame, [before, after]): &(Frame, [Vec<f16>; 2])| {
            let change = reference::token_change(CHANNELS, before, after);
            [reference::resize(frame, &preprocess), reference::token_deltas(grid, before, after), change].concat()
        };
        Self::new(
            format!("graph of a frame, {}x{}", sides[0], sides[1]),
            bytes,
            (frame, pair),
            expected,
            move |(frame, pair), device, repeats| {
                let mut preprocessor = Preprocessor::new(device, preprocess)?;
                let before = device.upload(&pair[0])?;
                let after = device.upload(&pair[1])?;
                let mut pixels = device.alloc(pixel_count)?;
                let mut evidence = device.alloc(evidence_count)?;
                let mut change = device.alloc_shared(token_count)?;
                let blank = Frame::new(frame.layout, vec![0; frame.data.len()], 0.0);
                let mut elapsed = Duration::ZERO;
                for (frame, repeats) in [(&blank, 1), (frame, repeats)] {
                    preprocessor.upload(device, frame)?;
                    elapsed = time(device, repeats, &mut |device| {
                        device.replay(&mut |device| {
                            let resized = preprocessor.resize(device, frame)?;
                            device.copy(resized, 0..pixel_count, &mut pixels, 0)?;
                            device.token_deltas(grid, &before, &after, &mut evidence)?;
                            device.token_change([grid * grid, CHANNELS], &before, &after, &mut change)
                        })
                    })?;
                }
                let mut output = device.download(&pixels, pixel_count)?;
                output.extend(device.download(&evidence, evidence_count)?);
                output.extend(device.download(&change, token_count)?);
                Ok((output, elapsed))
            },
        )
    }
}
