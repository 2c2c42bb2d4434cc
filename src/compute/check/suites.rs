//! The lists of cases that the tests, the GPU check and the benchmark run.

use super::case::Case;
use crate::compute::{CHANNELS, Filter, KvCacheShape};
use crate::frame::Format;

impl Case {
    /// Small cases with awkward sizes: odd, padded, upscaled, a single pixel, and wider than a tile.
    pub fn edge_cases() -> Vec<Self> {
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
        let shape = KvCacheShape { slots: 4, heads: 3, capacity: 7, head_dim: 96 };
        cases.extend([Self::append_kv(shape, 3, 2), Self::append_kv(shape, 3, 6), Self::token(shape, 300)]);
        cases.extend(
            [1, 2, 1000].into_iter().flat_map(|count| [Self::pick_token(count), Self::score_tokens(count, 259)]),
        );
        cases.extend([Self::score_boxes(1, 1, 1), Self::score_boxes(13, 3, 70), Self::frame([50, 30], 9, 4)]);
        cases
    }

    /// Cases at the sizes of real use with a 1080p camera.
    pub fn realistic() -> Vec<Self> {
        let resize = |format| Self::resize(format, [1920, 1080], 0, 268, Filter::Triangle);
        let mut cases: Vec<Self> = [Format::Nv12, Format::Yuyv, Format::Rgb].map(resize).into();
        let [motion_change, _] = Self::changes(64 * 64, CHANNELS);
        cases.extend([Self::token_deltas(64, [2.3, -1.4]), motion_change]);
        cases.extend(Self::changes(64, 960));
        let shape = KvCacheShape { slots: 64, heads: 5, capacity: 64, head_dim: 64 };
        cases.extend([Self::append_kv(shape, 1, 9), Self::pick_token(49_280), Self::score_tokens(49_280, 1000)]);
        cases.extend([
            Self::score_boxes(12_800, 24, 512),
            Self::token(shape, 49_280),
            Self::frame([1920, 1080], 268, 64),
        ]);
        cases
    }
}
