//! The CPU twin of kernels/resize.cu.
//!
//! It makes sixteen output rows at a time. The vertical filter runs along the bytes of a plane,
//! whatever they mean; a transpose then puts the sixteen rows in the sixteen lanes, so that the
//! horizontal filter and the colour conversion are whole vectors too.

use super::Scratch;
use super::wide::{Kernel, LANES, Lanes, Wide};
use crate::compute::resize::{Channel, ResizeParams};

pub(super) struct Resize<'a> {
    pub params: &'a ResizeParams,
    pub picture: &'a [u8],
    pub table: &'a [f32],
    pub out: &'a mut [f32],
    pub scratch: &'a mut Scratch,
}

impl Kernel for Resize<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Wide>(self, s: S) {
        let Self { params, picture, table, out, scratch } = self;
        let size = params.size as usize;
        let padded = size.next_multiple_of(LANES);
        let widest = params.channels.iter().map(|channel| channel.row_bytes as usize).max().unwrap_or(0);
        let (filtered, columns) =
            scratch.values::<Lanes>(3 * padded + widest.next_multiple_of(LANES)).split_at_mut(3 * padded);

        for top in (0..size).step_by(LANES) {
            let mut ready = None;
            for (channel, filtered) in params.channels.iter().zip(filtered.chunks_mut(padded)) {
                // Interleaved channels share one vertical pass.
                let plane = Some((channel.plane, channel.stride, channel.row_bytes, channel.y));
                if ready != plane {
                    vertical(s, channel, picture, table, top, size, columns);
                    ready = plane;
                }
                for (x, filtered) in filtered[..size].iter_mut().enumerate() {
                    let (left, weights) = channel.x.taps(table, x);
                    let mut sum = s.splat(0.0);
                    let mut at = channel.first as usize + left * channel.step as usize;
                    for &weight in weights {
                        sum = s.fma(s.splat(weight), s.load(&columns[at]), sum);
                        at += channel.step as usize;
                    }
                    *filtered = s.store(sum);
                }
            }
            for (c, plane) in out.chunks_mut(size * size).enumerate() {
                convert(s, params, c, filtered, &mut plane[top * size..]);
            }
        }
    }
}

/// Filters output rows `top..top + LANES` of a plane into `columns`, one entry for each byte of a row.
#[inline(always)]
fn vertical<S: Wide>(
    s: S,
    channel: &Channel,
    picture: &[u8],
    table: &[f32],
    top: usize,
    size: usize,
    columns: &mut [Lanes],
) {
    let width = (channel.row_bytes as usize).next_multiple_of(LANES);
    let blocks = columns[..width].as_chunks_mut::<LANES>().0;
    let start = channel.plane as usize;
    let stride = channel.stride as usize;
    let rows: [_; LANES] = std::array::from_fn(|lane| channel.y.taps(table, (top + lane).min(size - 1)));
    let picture = &picture[start..];
    let (whole, partial) = blocks.split_at_mut(channel.row_bytes as usize / LANES);
    // Four blocks take a cache line of each source row, and stay in the first-level cache until they are transposed.
    let (groups, rest) = whole.as_chunks_mut::<4>();
    for (index, group) in groups.iter_mut().enumerate() {
        filter_down(s, &picture[index * 4 * LANES..], stride, &rows, group);
    }
    for (index, block) in (4 * groups.len()..).zip(rest) {
        filter_down(s, &picture[index * LANES..], stride, &rows, std::array::from_mut(block));
    }
    // A vector would read past the end of the last row.
    for (x, column) in (width.saturating_sub(LANES)..channel.row_bytes as usize).zip(partial.as_flattened_mut()) {
        for (sum, (first, weights)) in column.iter_mut().zip(rows) {
            *sum = (first..).zip(weights).map(|(row, weight)| weight * f32::from(picture[row * stride + x])).sum();
        }
    }
}

/// Fills `N` blocks from the first bytes of the picture's rows. `rows` has each lane's first row and its weights.
#[inline(always)]
fn filter_down<S: Wide, const N: usize>(
    s: S,
    picture: &[u8],
    stride: usize,
    rows: &[(usize, &[f32]); LANES],
    blocks: &mut [[Lanes; LANES]; N],
) {
    for (lane, (first, weights)) in rows.iter().enumerate() {
        let mut sums = [s.splat(0.0); N];
        for (row, weight) in (*first..).zip(*weights) {
            for (sum, bytes) in sums.iter_mut().zip(picture[row * stride..][..N * LANES].as_chunks().0) {
                *sum = s.fma(s.splat(*weight), s.load_bytes(bytes), *sum);
            }
        }
        for (block, sum) in blocks.iter_mut().zip(sums) {
            block[lane] = s.store(sum);
        }
    }
    for block in blocks {
        s.transpose(block);
    }
}

/// Writes up to sixteen rows of colour `c`, normalised, to the start of `out`.
#[inline(always)]
fn convert<S: Wide>(s: S, params: &ResizeParams, c: usize, filtered: &[Lanes], out: &mut [f32]) {
    let size = params.size as usize;
    let padded = filtered.len() / 3;
    let m = params.to_rgb[c];
    for left in (0..size).step_by(LANES) {
        let mut block = [[0.0; LANES]; LANES];
        for (x, lanes) in (left..).zip(&mut block) {
            let mut value = s.splat(m[3]);
            for k in 0..3 {
                value = s.fma(s.splat(m[k]), s.load(&filtered[k * padded + x]), value);
            }
            value = s.min(s.max(value, s.splat(0.0)), s.splat(255.0));
            if params.round != 0 {
                value = s.round(value);
            }
            *lanes = s.store(s.fma(value, s.splat(params.scale[c]), s.splat(params.bias[c])));
        }
        s.transpose(&mut block);
        for (row, values) in out.chunks_mut(size).zip(&block) {
            match row[left..].first_chunk_mut() {
                Some(whole) => *whole = *values,
                None => row[left..].copy_from_slice(&values[..size - left]),
            }
        }
    }
}
