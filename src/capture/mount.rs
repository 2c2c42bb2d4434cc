//! Rotates and mirrors the picture of a camera that is mounted on its side, upside down or behind a mirror.

use crate::Frame;
use crate::frame::{Format, Layout, Mount};

/// Where the samples of one colour component lie, in bytes.
struct Component {
    offset: usize,
    /// The distance to the next sample in x, and in y.
    steps: [usize; 2],
}

fn components(layout: &Layout) -> [Component; 3] {
    let at = |plane: usize, skip: usize, step: usize| Component {
        offset: layout.planes[plane].offset + skip,
        steps: [step, layout.planes[plane].stride],
    };
    match layout.format {
        Format::Nv12 => [at(0, 0, 1), at(1, 0, 2), at(1, 1, 2)],
        Format::I420 => [at(0, 0, 1), at(1, 0, 1), at(2, 0, 1)],
        Format::Yuyv => {
            // Every other row of chroma is skipped, which makes 4:2:0 of 4:2:2.
            let chroma = |skip| Component { steps: [4, 2 * layout.planes[0].stride], ..at(0, skip, 4) };
            [at(0, 0, 2), chroma(1), chroma(3)]
        }
        Format::Rgb => [at(0, 0, 3), at(0, 1, 3), at(0, 2, 3)],
    }
}

/// Applies `mount` to a frame. YUV comes out as I420.
///
/// `scratch` is swapped with the frame's pixels, so that nothing is allocated once it has grown.
pub fn make_upright(frame: &mut Frame, mount: Mount, scratch: &mut Vec<u8>) {
    frame.mount = mount;
    if mount == Mount::default() {
        return;
    }
    let from = frame.layout;
    let (swaps, backwards) = mount.axes();
    let [width, height] = mount.sides([from.width, from.height]);
    let is_rgb = from.format == Format::Rgb;
    let to = Layout {
        colour: from.colour,
        pixel_aspect: if swaps { from.pixel_aspect.recip() } else { from.pixel_aspect },
        ..Layout::packed(if is_rgb { Format::Rgb } else { Format::I420 }, width, height)
    };
    scratch.resize(to.bytes(), 0);
    let bytes = frame.bytes();
    for (index, (source, target)) in components(&from).into_iter().zip(components(&to)).enumerate() {
        let [step, stride] = target.steps;
        let sides = [width, height].map(|side| if is_rgb || index == 0 { side } else { side.div_ceil(2) });
        let along = |axis: usize, at: usize| {
            source.steps[axis ^ usize::from(swaps)] * if backwards[axis] { sides[axis] - 1 - at } else { at }
        };
        for y in 0..sides[1] {
            let row = &mut scratch[target.offset + y * stride..];
            let line = &bytes[source.offset + along(1, y)..];
            row.iter_mut().step_by(step).take(sides[0]).enumerate().for_each(|(x, sample)| *sample = line[along(0, x)]);
        }
    }
    std::mem::swap(&mut frame.data, scratch);
    frame.release();
    frame.layout = to;
}

#[cfg(test)]
mod tests {
    use image::imageops;
    use proptest::prelude::*;

    use super::*;
    use crate::Rect;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_turned_frame_is_the_turned_picture_and_its_boxes_lead_back(
            format in prop::sample::select(&[Format::Nv12, Format::I420, Format::Yuyv, Format::Rgb][..]),
            half_width in 1..9usize,
            half_height in 1..9usize,
            quarters in 0..4u8,
            mirror in any::<bool>(),
            seed in any::<u64>(),
        ) {
            let layout = Layout::packed(format, 2 * half_width, 2 * half_height);
            let mut random = fastrand::Rng::with_seed(seed);
            let mut data: Vec<u8> = (0..layout.bytes()).map(|_| random.u8(..)).collect();
            if format == Format::Yuyv {
                // Rows are made equal in pairs, so that halving the chroma loses nothing.
                let stride = layout.planes[0].stride;
                for pair in data.chunks_mut(2 * stride) {
                    pair.copy_within(..stride, stride);
                }
            }
            let mut frame = Frame::new(layout, data, 0.0);
            let mount = Mount { quarters, mirror };
            let stored = frame.to_rgb(99);
            let mut expected = (0..quarters).fold(stored.clone(), |picture, _| imageops::rotate90(&picture));
            if mirror {
                imageops::flip_horizontal_in_place(&mut expected);
            }
            make_upright(&mut frame, mount, &mut Vec::new());
            prop_assert_eq!(frame.to_rgb(99), expected.clone());

            let x = random.u32(..expected.width());
            let y = random.u32(..expected.height());
            let width = expected.width() as f32;
            let height = expected.height() as f32;
            let pixel = Rect([x as f32 / width, y as f32 / height, (x + 1) as f32 / width, (y + 1) as f32 / height]);
            let [u, v] = mount.to_stored_rect(pixel).centre();
            let original = stored[((u * stored.width() as f32) as u32, (v * stored.height() as f32) as u32)];
            prop_assert_eq!(original, expected[(x, y)]);
        }
    }
}
