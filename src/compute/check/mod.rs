//! Generated inputs for every kernel, so that one device can be compared with another, and timed.

mod decode;

use std::rc::Rc;
use std::time::{Duration, Instant};

use half::f16;

use super::{
    Buffer, CHANNELS, CacheShape, Device, EVIDENCE, Filter, Preprocess, Preprocessor, Transfer, Work, reference,
};
use crate::Result;
use crate::frame::{Format, Frame, Layout};

/// The largest difference allowed between devices, over 1 plus the value's size: they sum in different orders.
pub const TOLERANCE: f32 = 2e-3;

/// Runs a case on a device once, and then so many times more. It gives the output, and the mean time of the repeats.
type Run = dyn Fn(&mut dyn Device, u32) -> Result<(Vec<f32>, Duration)>;

/// One kernel with its input, or a few in one CUDA graph.
pub struct Case {
    /// The kernel and the size.
    pub name: String,
    /// The bytes that must be read and written at the least.
    pub bytes: usize,
    reference: Box<dyn Fn() -> Vec<f32>>,
    run: Box<Run>,
}

fn time(device: &mut dyn Device, repeats: u32, once: Work<'_>) -> Result<Duration> {
    once(device)?;
    device.finish()?;
    let start = Instant::now();
    (0..repeats).try_for_each(|_| once(device))?;
    device.finish().map(|()| start.elapsed() / repeats.max(1))
}

/// Smooth waves with a little noise, and the same moved by `shift` tokens.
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

/// Noise of `width`×`height`, with `padding` bytes after each row.
fn picture(format: Format, [width, height]: [usize; 2], padding: usize) -> Frame {
    let mut layout = Layout::packed(format, width, height);
    let mut offset = padding;
    for (index, (used, rows)) in layout.plane_sizes().into_iter().enumerate() {
        layout.planes[index] = crate::frame::Plane { offset, stride: used + padding };
        offset += (used + padding) * rows;
    }
    let mut data = vec![0; layout.bytes()];
    fastrand::Rng::with_seed(width as u64).fill(&mut data);
    Frame::new(layout, data, 0.0)
}

fn preprocess(size: usize, filter: Filter) -> Preprocess {
    // A wide `std` keeps a byte that rounds the other way inside the tolerance.
    let round = filter != Filter::Triangle;
    let via_longest_side = (filter == Filter::Lanczos).then_some(4 * size);
    let std = if round { [2.5, 3.0, 3.5] } else { [0.5; 3] };
    Preprocess { size, filter, via_longest_side, round, mean: [0.4, 0.5, 0.6], std }
}

impl Case {
    fn new<T: 'static>(
        name: String,
        bytes: usize,
        input: T,
        reference: impl Fn(&T) -> Vec<f32> + 'static,
        run: impl Fn(&T, &mut dyn Device, u32) -> Result<(Vec<f32>, Duration)> + 'static,
    ) -> Self {
        let input = Rc::new(input);
        let shared = input.clone();
        Self {
            name,
            bytes,
            reference: Box::new(move || reference(&shared)),
            run: Box::new(move |device, repeats| run(&input, device, repeats)),
        }
    }

    /// Noise of `width`×`height`, with `padding` bytes after each row, resized to `size`.
    pub fn resize(format: Format, sides: [usize; 2], padding: usize, size: usize, filter: Filter) -> Self {
        let frame = picture(format, sides, padding);
        let wanted = preprocess(size, filter);
        let name = format!("resize {format:?} {}x{} to {size}", sides[0], sides[1]);
        let bytes = frame.data.len() + 4 * 3 * size * size;
        Self::new(
            name,
            bytes,
            frame,
            move |frame| reference::resize(frame, &wanted),
            move |frame, device, repeats| {
                let mut preprocessor = Preprocessor::new(device, wanted)?;
                let out = preprocessor.run(device, frame)?;
                let out = device.download(out, 3 * size * size)?;
                let took = if repeats > 0 {
                    time(device, repeats, &mut |device| preprocessor.resize(device, frame).map(drop))?
                } else {
                    Duration::ZERO
                };
                Ok((out, took))
            },
        )
    }

    /// A kernel that compares two sets of tokens, and gives `count` numbers.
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
                let took = time(device, repeats, &mut |device| launch(device, pair.each_ref(), &mut out))?;
                Ok((device.download(&out, count)?, took))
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
        let wanted = preprocess(size, Filter::Triangle);
        let pair = tokens(grid, grid * grid, CHANNELS, [2.3, -1.4]);
        let counts = [3 * size * size, EVIDENCE * (grid / 2).pow(2), grid * grid];
        let bytes = frame.data.len() + 4 * (2 * pair[0].len() + counts.iter().sum::<usize>());
        let expected = move |(frame, [before, after]): &(Frame, [Vec<f16>; 2])| {
            let change = reference::token_change(CHANNELS, before, after);
            [reference::resize(frame, &wanted), reference::token_deltas(grid, before, after), change].concat()
        };
        Self::new(
            format!("graph of a frame, {}x{}", sides[0], sides[1]),
            bytes,
            (frame, pair),
            expected,
            move |(frame, pair), device, repeats| {
                let mut preprocessor = Preprocessor::new(device, wanted)?;
                let [before, after] = [device.upload(&pair[0])?, device.upload(&pair[1])?];
                let mut pixels = device.alloc(counts[0])?;
                let mut evidence = device.alloc(counts[1])?;
                let mut change = device.alloc_shared(counts[2])?;
                let blank = Frame::new(frame.layout, vec![0; frame.data.len()], 0.0);
                let mut took = Duration::ZERO;
                for (frame, repeats) in [(&blank, 1), (frame, repeats)] {
                    preprocessor.upload(device, frame)?;
                    took = time(device, repeats, &mut |device| {
                        device.replay(&mut |device| {
                            let resized = preprocessor.resize(device, frame)?;
                            device.copy(resized, 0..counts[0], &mut pixels, 0)?;
                            device.token_deltas(grid, &before, &after, &mut evidence)?;
                            device.token_change([grid * grid, CHANNELS], &before, &after, &mut change)
                        })
                    })?;
                }
                let outputs = [&pixels, &evidence, &change]
                    .into_iter()
                    .zip(counts)
                    .map(|(out, count)| device.download(out, count));
                Ok((outputs.collect::<Result<Vec<_>>>()?.concat(), took))
            },
        )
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
        let shape = CacheShape { slots: 4, heads: 3, capacity: 7, size: 96 };
        cases.extend([Self::append_kv(shape, 3, 2), Self::append_kv(shape, 3, 6), Self::token(shape, 300)]);
        cases.extend(
            [1, 2, 1000].into_iter().flat_map(|count| [Self::pick_token(count), Self::score_tokens(count, 259)]),
        );
        cases.extend([Self::score_boxes(1, 1, 1), Self::score_boxes(13, 3, 70), Self::frame([50, 30], 9, 4)]);
        cases
    }

    /// The sizes of real use, from a 1080p camera.
    pub fn realistic() -> Vec<Self> {
        let resize = |format| Self::resize(format, [1920, 1080], 0, 268, Filter::Triangle);
        let mut cases: Vec<Self> = [Format::Nv12, Format::Yuyv, Format::Rgb].map(resize).into();
        let [motion_change, _] = Self::changes(64 * 64, CHANNELS);
        cases.extend([Self::token_deltas(64, [2.3, -1.4]), motion_change]);
        cases.extend(Self::changes(64, 960));
        let shape = CacheShape { slots: 64, heads: 5, capacity: 64, size: 64 };
        cases.extend([Self::append_kv(shape, 1, 9), Self::pick_token(49_280), Self::score_tokens(49_280, 1000)]);
        cases.extend([
            Self::score_boxes(12_800, 24, 512),
            Self::token(shape, 49_280),
            Self::frame([1920, 1080], 268, 64),
        ]);
        cases
    }

    /// The plain reference's output.
    pub fn reference(&self) -> Vec<f32> {
        (self.reference)()
    }

    /// The device's output, and the mean time of `repeats` more runs with the input already there.
    pub fn run(&self, device: &mut dyn Device, repeats: u32) -> Result<(Vec<f32>, Duration)> {
        (self.run)(device, repeats)
    }
}

/// The largest difference, on the scale of [`TOLERANCE`]. It is infinite if any value is not a number.
pub fn difference(expected: &[f32], found: &[f32]) -> f32 {
    let apart = expected.iter().zip(found).map(|(a, b)| (a - b).abs() / (1.0 + a.abs()));
    apart.fold(0.0, |most, apart| if apart.is_nan() { f32::INFINITY } else { most.max(apart) })
}
