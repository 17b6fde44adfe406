//! Attention, one query at a time.

use tensorhal::Causal;

use super::products::{dot, linear};
use super::rows::softmax_line;
use super::{Inputs, Values, broadcast_index, random};
use crate::Case;
use crate::operation::Attention;

/// The masks and lengths come from `case`.
pub(super) fn attention(case: &Case, [q, k, v]: [Values; 3], options: Attention) -> Values {
    let (batches, heads, queries, key_heads, keys) =
        (q.shape[0], q.shape[1], q.shape[2], k.shape[1], k.shape[2]);
    let Attention { dropout, seed, offset, .. } = options;
    let scale = options.scale.unwrap_or(1.0 / (q.width().max(1) as f64).sqrt());
    let broadcast = |name: &str, index| {
        let array = case.tensors.get(name)?;
        Some(array.value(broadcast_index(index, &[batches, heads, queries, keys], array.shape())))
    };
    let mut y = Values::from_fn(vec![batches, heads, queries, v.width()], |_| 0.0);
    for (row, result) in y.data.chunks_mut(v.width().max(1)).enumerate() {
        let (batch, head, query) = (row / queries / heads, row / queries % heads, row % queries);
        let first_key = (batch * key_heads + head / (heads / key_heads)) * keys;
        let length =
            case.tensors.get("key_lengths").map_or(keys, |lengths| lengths.value(batch) as usize);
        let score = |key: usize| {
            let is_later = match options.causal {
                Causal::TopLeft => key > query,
                Causal::BottomRight => key + queries > query + length,
                _ => false,
            };
            if is_later || broadcast("keep", row * keys + key) == Some(0.0) {
                return f64::NEG_INFINITY;
            }
            scale * dot(q.row(row), k.row(first_key + key))
                + broadcast("mask", row * keys + key).unwrap_or(0.0)
        };
        let scores: Vec<_> = (0..length).map(score).collect();
        for (key, weight) in softmax_line(&scores).into_iter().enumerate() {
            let weight = random::dropout(weight, row * keys + key, dropout, seed, offset);
            for (sum, value) in result.iter_mut().zip(v.row(first_key + key)) {
                *sum += weight * value;
            }
        }
    }
    y
}

pub(super) fn multi_head(inputs: &Inputs<'_>, options: Attention) -> Values {
    let Attention { batch, heads, .. } = options;
    let project = |x: &Values, name: &str| {
        let (weight, bias) = (format!("{name}_weight"), format!("{name}_bias"));
        linear(x, &inputs.input(&weight), &inputs.optional(&bias))
    };
    let split = [("query", "q"), ("key", "k"), ("value", "v")].map(|(input, name)| {
        let projected = project(&inputs.input(input), name);
        let length = projected.data.len() / projected.width() / batch.max(1);
        swap_middle_axes(&projected, [batch, length, heads, projected.width() / heads])
    });
    let mixed = attention(inputs.case, split, options);
    let merged = swap_middle_axes(&mixed, [batch, heads, mixed.shape[2], mixed.width()]);
    project(&Values { shape: inputs.case.tensors["query"].shape().to_vec(), ..merged }, "out")
}

/// Reads `x` as `[a, b, c, d]` and gives `[a, c, b, d]`.
fn swap_middle_axes(x: &Values, [a, b, c, d]: [usize; 4]) -> Values {
    Values::from_fn(vec![a, c, b, d], |index| {
        let (in_a, in_c, in_b, in_d) =
            (index / d / b / c, index / d / b % c, index / d % b, index % d);
        x.data[((in_a * b + in_b) * c + in_c) * d + in_d]
    })
}
