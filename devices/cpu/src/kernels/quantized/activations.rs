//! The other factor of a product, rounded to bytes a group at a time.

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
    /// What a dot product starts from so as to take away the weight's zero: for the whole group,
    /// or else for each half.
    pub(super) starts: [i32; 2],
}

// SAFETY: It has only numbers, all of four bytes.
unsafe impl Zeroable for RoundedGroup {}
// SAFETY: Likewise.
unsafe impl Pod for RoundedGroup {}

/// The `f32`s that a rounded group takes.
pub(super) const GROUP_ROOM: usize = size_of::<RoundedGroup>() / size_of::<f32>();

/// A group's range is at least this, so that the reciprocal of its scale is finite.
const LEAST_RANGE: f32 = 1e-30;

/// Rounds a `row` for a weight of scheme `Q`. Its groups go to every `pitch`th of `groups`.
#[simd]
pub(super) fn round_row<S: Isa, Q: Scheme>(
    simd: S,
    row: &[f32],
    groups: &mut [RoundedGroup],
    pitch: usize,
) {
    for (index, values) in row.as_chunks::<GROUP>().0.iter().enumerate() {
        // Compared as bits, NaN is the largest, and so reaches the scale and the product.
        let mut range = S::u32s::splat(simd, LEAST_RANGE.to_bits());
        for values in values.chunks_exact(S::LANES) {
            range = range.max(S::f32s::from_slice(simd, values).abs().to_bits());
        }
        let scale = f32::from_bits(range.reduce_max()) / 127.0;
        let (inverse, mut wholes) = (scale.recip(), [0; GROUP]);
        let mut halves = [S::i32s::splat(simd, 0); 2];
        for start in (0..GROUP).step_by(S::LANES) {
            let scaled = S::f32s::from_slice(simd, &values[start..][..S::LANES]) * inverse;
            let whole = scaled.round_ties_even().to_int::<S::i32s>();
            whole.store_slice(&mut wholes[start..][..S::LANES]);
            halves[if Q::HAS_HALVES { 2 * start / GROUP } else { 0 }] += whole;
        }
        let sums = [halves[0].reduce_sum(), halves[1].reduce_sum()];
        let group = &mut groups[index * pitch];
        for (byte, whole) in bytemuck::bytes_of_mut(&mut group.quads).iter_mut().zip(wholes) {
            *byte = whole as u8;
        }
        group.scale = scale;
        group.sum = scale * sums[0] as f32;
        group.starts = [sums[0].wrapping_mul(-Q::ZERO), sums[1].wrapping_mul(-Q::ZERO)];
    }
}
