//! The test cases for the kernels in decode.cu and boxes.cu.

use half::f16;

use super::case::{Case, time};
use crate::compute::reference::{self, HostEmbeddings};
use crate::compute::{Embeddings, KvCacheShape, Transfer};

fn noise(count: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| 2.0 * random.f32() - 1.0).collect()
}

fn half_noise(count: usize) -> Vec<f16> {
    noise(count).into_iter().map(f16::from_f32).collect()
}

fn floats(halves: Vec<f16>) -> Vec<f32> {
    halves.into_iter().map(f32::from).collect()
}

/// The input of greedy decoding.
struct ChatTokenizer {
    log_probs: Vec<f32>,
    banned: Vec<u8>,
}

impl ChatTokenizer {
    /// Log-probabilities with many ties. Every third token is banned.
    fn random(count: usize) -> Self {
        Self {
            log_probs: noise(count).iter().map(|value| (40.0 * value).round() - 40.0).collect(),
            banned: (0..count).map(|token| u8::from(token % 3 == 0)).collect(),
        }
    }

    fn expected_pick(&self) -> Vec<f32> {
        digits(&reference::pick_token(&self.log_probs, &self.banned))
    }
}

struct RandomEmbeddings {
    vectors: Vec<f16>,
    terms: Vec<f32>,
}

impl RandomEmbeddings {
    fn new(count: usize, width: usize, terms_each: usize) -> Self {
        Self { vectors: half_noise(count * width), terms: noise(count * terms_each) }
    }

    fn on_host(&self) -> HostEmbeddings<'_> {
        HostEmbeddings { vectors: &self.vectors, terms: &self.terms }
    }
}

/// Splits a picked token's id into base-100 digits, so that the relative tolerance cannot hide a wrong id.
fn digits(picked: &[f32]) -> Vec<f32> {
    vec![picked[0] % 100.0, (picked[0] / 100.0).trunc() % 100.0, (picked[0] / 1e4).trunc(), picked[1]]
}

impl Case {
    /// Appends `tokens` tokens to an empty KV cache, at position `start`.
    pub fn append_kv(shape: KvCacheShape, tokens: usize, start: usize) -> Self {
        let mut new = half_noise(tokens * shape.per_token());
        new[..2].copy_from_slice(&[f16::NAN, f16::NEG_INFINITY]);
        let name = format!("append_kv {tokens}x{} at {start}", shape.per_token());
        Self::new(
            name,
            4 * new.len(),
            new,
            move |new| reference::append_kv(shape, new, start),
            move |new, device, repeats| {
                let new = device.upload(new)?;
                let start = device.upload(&[start as i32])?;
                let mut cache = device.alloc(shape.capacity * shape.per_token())?;
                let elapsed =
                    time(device, repeats, &mut |device| device.append_kv(shape, tokens, &new, &start, &mut cache))?;
                Ok((floats(device.download(&cache, cache.count())?), elapsed))
            },
        )
    }

    /// Picks a token from a vocabulary of `count` tokens.
    pub fn pick_token(count: usize) -> Self {
        Self::new(
            format!("pick_token {count}"),
            5 * count,
            ChatTokenizer::random(count),
            ChatTokenizer::expected_pick,
            move |ChatTokenizer { log_probs, banned }, device, repeats| {
                let log_probs = device.upload(log_probs)?;
                let banned = device.upload(banned)?;
                let mut out = device.alloc_shared(2)?;
                let elapsed =
                    time(device, repeats, &mut |device| device.pick_token(count, &log_probs, &banned, &mut out))?;
                Ok((digits(&device.download(&out, 2)?), elapsed))
            },
        )
    }

    /// Gathers `count` log-probabilities from a vocabulary. A few of the indices are out of range.
    pub fn score_tokens(vocabulary: usize, count: usize) -> Self {
        let indices = Vec::from_iter((0..count).map(|index| (index * 7919 % (vocabulary + 2)) as i32 - 1));
        let expected = |(log_probs, indices): &(Vec<f32>, Vec<i32>)| {
            Vec::from_iter(indices.iter().map(|&index| log_probs.get(index as usize).copied().unwrap_or(f32::MIN)))
        };
        let name = format!("score_tokens {count} of {vocabulary}");
        Self::new(
            name,
            12 * count,
            (noise(vocabulary), indices),
            expected,
            move |(log_probs, indices), device, repeats| {
                let log_probs = device.upload(log_probs)?;
                let indices = device.upload(indices)?;
                let mut out = device.alloc_shared(count)?;
                let elapsed =
                    time(device, repeats, &mut |device| device.score_tokens(count, &log_probs, &indices, &mut out))?;
                Ok((device.download(&out, count)?, elapsed))
            },
        )
    }

    /// Scores `box_count` boxes against `name_count` names.
    pub fn score_boxes(box_count: usize, name_count: usize, width: usize) -> Self {
        let input = [RandomEmbeddings::new(box_count, width, 2), RandomEmbeddings::new(name_count, width, 1)];
        let name = format!("score_boxes {box_count}x{name_count}x{width}");
        let expected = move |[boxes, names]: &[RandomEmbeddings; 2]| {
            reference::score_boxes(width, boxes.on_host(), names.on_host())
        };
        let bytes = 2 * (box_count + name_count) * width;
        Self::new(name, bytes, input, expected, move |[boxes, names], device, repeats| {
            let box_vectors = device.upload(&boxes.vectors)?;
            let box_terms = device.upload(&boxes.terms)?;
            let name_vectors = device.upload(&names.vectors)?;
            let name_terms = device.upload(&names.terms)?;
            let boxes = Embeddings { count: box_count, vectors: &box_vectors, terms: &box_terms };
            let names = Embeddings { count: name_count, vectors: &name_vectors, terms: &name_terms };
            let mut out = device.alloc_shared(box_count)?;
            let elapsed = time(device, repeats, &mut |device| device.score_boxes(width, boxes, names, &mut out))?;
            Ok((device.download(&out, box_count)?, elapsed))
        })
    }

    /// The kernels for one token, as one CUDA graph. It is captured at one KV cache position and replayed at the next.
    pub fn token(shape: KvCacheShape, count: usize) -> Self {
        let input = (half_noise(shape.per_token()), ChatTokenizer::random(count));
        let expected = move |(new, vocabulary): &(Vec<f16>, ChatTokenizer)| {
            [reference::append_kv(shape, &new.repeat(2), 0), vocabulary.expected_pick()].concat()
        };
        let bytes = 4 * shape.per_token() + 5 * count;
        Self::new(
            format!("graph of a token, {count}"),
            bytes,
            input,
            expected,
            move |(new, ChatTokenizer { log_probs, banned }), device, repeats| {
                let new = device.upload(new)?;
                let log_probs = device.upload(log_probs)?;
                let banned = device.upload(banned)?;
                let mut start = device.alloc_shared(1)?;
                let mut cache = device.alloc(shape.capacity * shape.per_token())?;
                let mut out = device.alloc_shared(2)?;
                let mut elapsed = std::time::Duration::ZERO;
                for (position, repeats) in [(0, 1), (1, repeats)] {
                    device.write(&[position], &mut start)?;
                    device.write(&[0.0; 2], &mut out)?;
                    elapsed = time(device, repeats, &mut |device| {
                        device.replay(&mut |device| {
                            device.append_kv(shape, 1, &new, &start, &mut cache)?;
                            device.pick_token(count, &log_probs, &banned, &mut out)
                        })
                    })?;
                }
                let mut output = floats(device.download(&cache, cache.count())?);
                output.extend(digits(&device.download(&out, 2)?));
                Ok((output, elapsed))
            },
        )
    }
}
