//! The CPU implementation of kernels/resize.cu.
//!
//! It computes sixteen output rows at a time. The vertical filter runs along the bytes of a plane, whichever channels
//! they hold. A transpose then puts the sixteen rows in the sixteen SIMD lanes, so that the horizontal filter and the
//! colour conversion also work on whole vectors.

use super::scratch::Scratch;
use super::wide::{F32x16, Kernel, SIMD_WIDTH, Wide};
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
        let padded = size.next_multiple_of(SIMD_WIDTH);
        let widest = params.channels.iter().map(|channel| channel.row_bytes as usize).max().unwrap_or(0);
        let (filtered, columns) =
            scratch.values::<F32x16>(3 * padded + widest.next_multiple_of(SIMD_WIDTH)).split_at_mut(3 * padded);

        for top in (0..size).step_by(SIMD_WIDTH) {
            let mut filtered_plane = None;
            for (channel, filtered) in params.channels.iter().zip(filtered.chunks_mut(padded)) {
                // Interleaved channels share one vertical pass.
                let plane = Some((channel.plane, channel.stride, channel.row_bytes, channel.y));
                if filtered_plane != plane {
                    vertical(s, channel, picture, table, top, size, columns);
                    filtered_plane = plane;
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

/// Filters output rows `top..top + SIMD_WIDTH` of a plane into `columns`, one entry for each byte of a row.
#[inline(always)]
fn vertical<S: Wide>(
    s: S,
    channel: &Channel,
    picture: &[u8],
    table: &[f32],
    top: usize,
    size: usize,
    columns: &mut [F32x16],
) {
    let width = (channel.row_bytes as usize).next_multiple_of(SIMD_WIDTH);
    let blocks = columns[..width].as_chunks_mut::<SIMD_WIDTH>().0;
    let start = channel.plane as usize;
    let stride = channel.stride as usize;
    let rows: [_; SIMD_WIDTH] = std::array::from_fn(|simd_lane| channel.y.taps(table, (top + simd_lane).min(size - 1)));
    let picture = &picture[start..];
    let (whole, partial) = blocks.split_at_mut(channel.row_bytes as usize / SIMD_WIDTH);
    // Four blocks cover one cache line of each source row, and stay in the L1 cache until they are transposed.
    let (groups, rest) = whole.as_chunks_mut::<4>();
    for (index, group) in groups.iter_mut().enumerate() {
        filter_blocks(s, &picture[index * 4 * SIMD_WIDTH..], stride, &rows, group);
    }
    for (index, block) in (4 * groups.len()..).zip(rest) {
        filter_blocks(s, &picture[index * SIMD_WIDTH..], stride, &rows, std::array::from_mut(block));
    }
    // The remaining columns are filtered with scalar code, because a vector load would pass the end of the last row.
    for (x, column) in (width.saturating_sub(SIMD_WIDTH)..channel.row_bytes as usize).zip(partial.as_flattened_mut()) {
        for (sum, (first, weights)) in column.iter_mut().zip(rows) {
            *sum = (first..).zip(weights).map(|(row, weight)| weight * f32::from(picture[row * stride + x])).sum();
        }
    }
}

/// Filters the first `N` vectors of the picture's rows vertically. `rows` holds each output row's first source row and
/// weights.
#[inline(always)]
fn filter_blocks<S: Wide, const N: usize>(
    s: S,
    picture: &[u8],
    stride: usize,
    rows: &[(usize, &[f32]); SIMD_WIDTH],
    blocks: &mut [[F32x16; SIMD_WIDTH]; N],
) {
    for (simd_lane, (first, weights)) in rows.iter().enumerate() {
        let mut sums = [s.splat(0.0); N];
        for (row, weight) in (*first..).zip(*weights) {
            for (sum, bytes) in sums.iter_mut().zip(picture[row * stride..][..N * SIMD_WIDTH].as_chunks().0) {
                *sum = s.fma(s.splat(*weight), s.load_u8(bytes), *sum);
            }
        }
        for (block, sum) in blocks.iter_mut().zip(sums) {
            block[simd_lane] = s.store(sum);
        }
    }
    for block in blocks {
        s.transpose(block);
    }
}

/// Writes up to sixteen rows of colour `c`, normalised, to the start of `out`.
#[inline(always)]
fn convert<S: Wide>(s: S, params: &ResizeParams, c: usize, filtered: &[F32x16], out: &mut [f32]) {
    let size = params.size as usize;
    let padded = filtered.len() / 3;
    let m = params.to_rgb[c];
    for left in (0..size).step_by(SIMD_WIDTH) {
        let mut block = [[0.0; SIMD_WIDTH]; SIMD_WIDTH];
        for (x, elements) in (left..).zip(&mut block) {
            let mut value = s.splat(m[3]);
            for k in 0..3 {
                value = s.fma(s.splat(m[k]), s.load(&filtered[k * padded + x]), value);
            }
            value = s.min(s.max(value, s.splat(0.0)), s.splat(255.0));
            if params.round != 0 {
                value = s.round(value);
            }
            *elements = s.store(s.fma(value, s.splat(params.scale[c]), s.splat(params.bias[c])));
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
