//! Activations, quantised to eight bits a group at a time.

use bytemuck::{Pod, Zeroable};

use super::schemes::{GROUP, QUADS, Scheme};
use crate::simd::*;

/// A group of one row. An element is about `scale · byte`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RoundedGroup {
    /// Signed bytes from -127 to 127.
    pub(super) quads: [i32; QUADS],
    pub(super) scale: f32,
    /// The sum of the elements, which a weight's offset is multiplied by.
    pub(super) sum: f32,
    /// The initial value of a dot product's accumulator, which cancels the weight's zero point: for
    /// the whole group, or else for each half.
    pub(super) starts: [i32; 2],
}

// SAFETY: It has only numbers, all of four bytes.
unsafe impl Zeroable for RoundedGroup {}
// SAFETY: Likewise.
unsafe impl Pod for RoundedGroup {}

/// The `f32`s that a rounded group takes.
pub(super) const ROUNDED_GROUP_FLOATS: usize = size_of::<RoundedGroup>() / size_of::<f32>();

/// A group's range is at least this, so that the reciprocal of its scale is finite.
pub(super) const MIN_RANGE: f32 = 1e-30;

/// The largest magnitude. Compared as bits, NaN is the largest, and so propagates to the scale and
/// the product.
#[inline(always)]
pub(super) fn max_magnitude<S: Isa>(simd: S, values: &[f32; GROUP]) -> f32 {
    let mut largest = S::u32s::splat(simd, MIN_RANGE.to_bits());
    for values in values.chunks_exact(S::LANES) {
        largest = largest.max(S::f32s::from_slice(simd, values).abs().to_bits());
    }
    f32::from_bits(largest.reduce_max())
}

/// Rounds a `row` for a weight of scheme `Q`. Its groups go to every `pitch`th of `groups`.
#[simd]
pub(super) fn round_row<S: Isa, Q: Scheme>(
    simd: S,
    row: &[f32],
    groups: &mut [RoundedGroup],
    pitch: usize,
) {
    // A vector's worth of groups take each step together. One alone would be bound by latency.
    for (batch, all_values) in row.as_chunks::<GROUP>().0.chunks(S::LANES).enumerate() {
        let mut ranges = [MIN_RANGE; MAX_LANES];
        for (range, values) in ranges.iter_mut().zip(all_values) {
            *range = max_magnitude(simd, values);
        }
        let scales = S::f32s::from_slice(simd, &ranges[..S::LANES]) / 127.0;
        let inverses = simd.splat(1.0) / scales;
        for (index, values) in all_values.iter().enumerate() {
            let group = &mut groups[(batch * S::LANES + index) * pitch];
            round_group::<S, Q>(simd, values, scales[index], inverses[index], group);
        }
    }
}

#[inline(always)]
fn round_group<S: Isa, Q: Scheme>(
    simd: S,
    values: &[f32; GROUP],
    scale: f32,
    inverse: f32,
    group: &mut RoundedGroup,
) {
    let zero = S::i32s::splat(simd, 0);
    let vectors = GROUP / S::LANES;
    let mut integers = [zero; QUADS];
    let mut halves = [zero; 2];
    for (index, values) in values.chunks_exact(S::LANES).enumerate() {
        let scaled = S::f32s::from_slice(simd, values) * inverse;
        integers[index] = scaled.round_ties_even().to_int();
        halves[if Q::HAS_HALVES { 2 * index / vectors } else { 0 }] += integers[index];
    }
    let all_bytes: &mut [i8] = bytemuck::cast_slice_mut(&mut group.quads);
    for (bytes, &[a, b, c, d]) in all_bytes.chunks_mut(4 * S::LANES).zip(integers.as_chunks().0) {
        bytes.copy_from_slice(&a.narrow(b).narrow(c.narrow(d)).as_slice()[..bytes.len()]);
    }
    let sums = [halves[0].reduce_sum(), halves[1].reduce_sum()];
    group.scale = scale;
    group.sum = scale * sums[0] as f32;
    group.starts = [sums[0].wrapping_mul(-Q::ZERO), sums[1].wrapping_mul(-Q::ZERO)];
}
