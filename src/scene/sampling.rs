//! Even sampling of frames.

/// Up to `count` of `range`, evenly spread.
pub fn sample_evenly(range: std::ops::Range<usize>, count: usize) -> Vec<usize> {
    let count = count.min(range.len());
    (0..count).map(|part| range.start + part * (range.len() - 1) / (count - 1).max(1)).collect()
}
