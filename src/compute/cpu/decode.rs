//! The CPU implementations of the kernels in kernels/decode.cu and kernels/boxes.cu.

use half::f16;

use super::change::dot;
use crate::compute::KvCacheShape;
use crate::compute::reference::HostEmbeddings;

pub(super) fn append_kv(shape: KvCacheShape, new: &[f16], start: i32, cache: &mut [f16]) {
    for (position, token) in (start..).zip(new.chunks(shape.per_token())) {
        let Some(position) = usize::try_from(position).ok().filter(|position| *position < shape.capacity) else {
            continue;
        };
        for (head, from) in cache.chunks_mut(shape.capacity * shape.head_dim).zip(token.chunks(shape.head_dim)) {
            for (to, &value) in head[position * shape.head_dim..].iter_mut().zip(from) {
                *to = if value.is_finite() { value } else { f16::ZERO };
            }
        }
    }
}

pub(super) fn pick_token(log_probs: &[f32], banned: &[u8]) -> [f32; 2] {
    let mut best_token = -1.0;
    let mut best_log_prob = f32::MIN;
    for (token, (&log_prob, &banned)) in log_probs.iter().zip(banned).enumerate() {
        if log_prob > best_log_prob && banned == 0 {
            best_token = token as f32;
            best_log_prob = log_prob;
        }
    }
    [best_token, best_log_prob]
}

pub(super) fn score_tokens(log_probs: &[f32], indices: &[i32], out: &mut [f32]) {
    for (out, &index) in out.iter_mut().zip(indices) {
        *out = usize::try_from(index).ok().and_then(|index| log_probs.get(index).copied()).unwrap_or(f32::MIN);
    }
}

pub(super) fn score_boxes(width: usize, boxes: HostEmbeddings<'_>, names: HostEmbeddings<'_>, out: &mut [f32]) {
    let boxes = boxes.vectors.chunks(width).zip(boxes.terms.as_chunks().0);
    for (out, (embedding, [shift, scale])) in out.iter_mut().zip(boxes) {
        let names = names.vectors.chunks(width).zip(names.terms);
        let logits = names.map(|(name, offset)| (dot(embedding, name) + shift) * scale + offset);
        *out = logits.fold(f32::MIN, f32::max);
    }
}
