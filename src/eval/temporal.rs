//! Temporal IoU between two sets of time spans. A span is its `[start, end]` in seconds.

/// A span counts as at least this long, so that a photo or a single keyframe can overlap with something.
const MIN_SPAN_S: f64 = 0.01;

/// How well predicted spans agree with labelled ones.
pub(super) struct TemporalOverlap {
    pub iou: f64,
    /// The fraction of the predicted time that lies in a labelled span.
    pub precision: f64,
}

/// The total time that the spans cover, with overlaps counted once.
fn union_length(spans: &[[f64; 2]]) -> f64 {
    let mut spans = spans.to_vec();
    spans.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let mut length = 0.0;
    let mut covered_until = f64::MIN;
    for [start, end] in spans {
        let end = end.max(start + MIN_SPAN_S).max(covered_until);
        length = length + end - start.max(covered_until);
        covered_until = end;
    }
    length
}

pub(super) fn temporal_overlap(predicted: &[[f64; 2]], labelled: &[[f64; 2]]) -> TemporalOverlap {
    let predicted_length = union_length(predicted);
    let union = union_length(&[predicted, labelled].concat());
    let intersection = predicted_length + union_length(labelled) - union;
    TemporalOverlap {
        iou: intersection / union.max(MIN_SPAN_S),
        precision: intersection / predicted_length.max(MIN_SPAN_S),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn overlapping_spans_are_counted_once() {
        let overlap = super::temporal_overlap(&[[2.0, 6.0]], &[[0.0, 3.0], [1.0, 4.0], [10.0, 12.0]]);
        assert_eq!((overlap.iou, overlap.precision), (2.0 / 8.0, 2.0 / 4.0));
    }
}
