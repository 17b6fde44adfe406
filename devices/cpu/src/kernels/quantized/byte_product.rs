//! The innermost loops of a product under reduced precision: dot products of bytes.
//!
//! A group of the weight is unpacked into registers once, and every row of the other factor passes
//! over it. The sums stay in the first-level cache. So one loop serves one row, a few and many.

use super::activations::RoundedGroup;
use super::schemes::{Blocks, Group, QUADS, Scheme};
use crate::simd::*;

/// The most strips that any instruction set holds in registers.
const MOST_STRIPS: usize = 2;
/// How far ahead of its use each strip is asked for.
const LEAD_BYTES: usize = 2048;

/// Multiplies `height` rows by a `panel` of strips, into `sums [height, PANEL_WIDTH]`.
///
/// `rows` has the first group of every row, then the second of every row, and so on.
#[simd]
pub(super) fn multiply<S: Isa, Q: Scheme>(
    simd: S,
    rows: &[RoundedGroup],
    height: usize,
    panel: &[u8],
    sums: &mut [f32],
) {
    let (sums, strip_bytes) = (&mut sums[..height * S::PANEL_WIDTH], panel.len() / S::TILE_VECTORS);
    sums.fill(0.0);
    for (index, rows) in rows.chunks_exact(height).enumerate() {
        for first in (0..S::TILE_VECTORS).step_by(S::BYTE_STRIPS) {
            let strip = |at: usize| &panel[(first + at % S::BYTE_STRIPS) * strip_bytes..];
            let weights =
                [unpack::<S, Q>(simd, strip(0), index), unpack::<S, Q>(simd, strip(1), index)];
            let mut sums = sums.chunks_exact_mut(S::PANEL_WIDTH);
            let mut together = rows.chunks_exact(S::BYTE_ROWS);
            for rows in &mut together {
                add_products::<S, Q>(simd, rows, &weights, &mut sums, first);
            }
            for row in together.remainder() {
                add_products::<S, Q>(simd, std::slice::from_ref(row), &weights, &mut sums, first);
            }
        }
    }
}

#[inline(always)]
fn unpack<S: Isa, Q: Scheme>(simd: S, strip: &[u8], index: usize) -> Group<S> {
    let (blocks, within) = (Blocks::of::<Q>(simd, strip, index / Q::GROUPS), index % Q::GROUPS);
    let share = S::LANES * Q::BYTES / Q::GROUPS;
    for line in 0..share.div_ceil(CACHE_LINE) {
        simd.prefetch(
            blocks.as_ptr().wrapping_add(LEAD_BYTES + within * share + line * CACHE_LINE),
        );
    }
    Q::group(blocks, within)
}

/// Adds one group's products to the next of `sums`, for each of up to four `rows`.
#[inline(always)]
fn add_products<'a, S: Isa, Q: Scheme>(
    simd: S,
    rows: &[RoundedGroup],
    weights: &[Group<S>; MOST_STRIPS],
    sums: &mut impl Iterator<Item = &'a mut [f32]>,
    first_strip: usize,
) {
    let parts = if Q::HAS_HALVES { 2 } else { 1 };
    let mut products = [[simd.splat(0.0); MOST_STRIPS]; 4];
    for part in 0..parts {
        let mut dots = [[ByteDot::new(simd, 0, Q::BITS); MOST_STRIPS]; 4];
        for (dots, row) in dots.iter_mut().zip(rows) {
            let start = if Q::HAS_OFFSET { 0 } else { row.starts[part] };
            *dots = [ByteDot::new(simd, start, Q::BITS); MOST_STRIPS];
        }
        for quad in part * QUADS / parts..(part + 1) * QUADS / parts {
            for (dots, row) in dots.iter_mut().zip(rows) {
                for strip in 0..S::BYTE_STRIPS {
                    dots[strip].add(simd, weights[strip].quads[quad], row.quads[quad]);
                }
            }
        }
        for (products, dots) in products.iter_mut().zip(&dots).take(rows.len()) {
            for strip in 0..S::BYTE_STRIPS {
                let (dot, scale) = (dots[strip].total(simd), weights[strip].scales[part]);
                products[strip] = match part {
                    0 => dot * scale,
                    _ => dot.mul_add(scale, products[strip]),
                };
            }
        }
    }
    for ((row, products), sums) in rows.iter().zip(&products).zip(sums) {
        for strip in 0..S::BYTE_STRIPS {
            let place = &mut sums[(first_strip + strip) * S::LANES..][..S::LANES];
            let mut sum = products[strip].mul_add(row.scale, S::f32s::from_slice(simd, place));
            if Q::HAS_OFFSET {
                sum = weights[strip].offset.mul_add(row.sum, sum);
            }
            sum.store_slice(place);
        }
    }
}
