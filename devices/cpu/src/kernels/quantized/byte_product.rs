//! The innermost loops of a product under reduced precision: dot products of bytes.
//!
//! For several rows, a group of the weight is unpacked into registers once, every row passes over
//! it, and the sums stay in the L1 cache. A single row keeps its accumulators in registers
//! instead. Both do the same arithmetic, so a row's result does not depend on the rows beside it.

use super::activations::RoundedGroup;
use super::schemes::{
    Group, MAX_PANEL_STRIPS, QUADS, Scheme, load_group, prefetch_group, unroll_8,
};
use crate::simd::*;

// Upper bounds over all instruction sets, for the lengths of arrays.
const MAX_STRIPS: usize = 2;
const MAX_ROWS: usize = 4;

/// Multiplies `height` rows by a `panel`, into `sums [height, PANEL_WIDTH]`.
///
/// `rows` has the first group of every row, then the second of every row, and so on.
#[inline]
pub(super) fn multiply<S: Isa, Q: Scheme>(
    simd: S,
    rows: &[RoundedGroup],
    height: usize,
    panel: &[u8],
    sums: &mut [f32],
) {
    match height {
        1 => multiply_row::<S, Q>(simd, rows, panel, sums),
        _ => {
            sums[..height * S::PANEL_WIDTH].fill(0.0);
            add_rows::<S, Q>(simd, rows, height, panel, sums)
        }
    }
}

#[simd]
fn multiply_row<S: Isa, Q: Scheme>(simd: S, row: &[RoundedGroup], panel: &[u8], sums: &mut [f32]) {
    let mut totals = [simd.splat(0.0); MAX_PANEL_STRIPS];
    let all_blocks = panel.chunks_exact(S::PANEL_WIDTH * Q::BYTES);
    for (blocks, groups) in all_blocks.zip(row.chunks_exact(Q::GROUPS)) {
        // With the group's index a constant, half of the shifts disappear and the rest are cheaper.
        unroll_8!(|INDEX| {
            if const { INDEX < Q::GROUPS } {
                add_group::<S, Q>(simd, &groups[INDEX], blocks, INDEX, &mut totals);
            }
        });
    }
    for (total, sums) in totals.iter().zip(sums[..S::PANEL_WIDTH].chunks_exact_mut(S::LANES)) {
        total.store_slice(sums);
    }
}

#[inline(always)]
fn add_group<S: Isa, Q: Scheme>(
    simd: S,
    x: &RoundedGroup,
    blocks: &[u8],
    index: usize,
    totals: &mut [S::f32s; MAX_PANEL_STRIPS],
) {
    for (strip, total) in totals[..S::TILE_VECTORS].iter_mut().enumerate() {
        prefetch_group::<S, Q>(simd, blocks, strip, index);
        let weight = load_group::<S, Q>(simd, blocks, strip, index);
        let mut dots = start_dots::<S, Q>(simd, x);
        unroll_8!(|STEP| {
            add_quad::<S, Q>(simd, &mut dots, &weight, x, STEP);
        });
        *total = add_scaled::<S, Q>(simd, *total, dots, &weight, x);
    }
}

/// As [`multiply`], but adds to the sums.
#[simd]
pub(super) fn add_rows<S: Isa, Q: Scheme>(
    simd: S,
    rows: &[RoundedGroup],
    height: usize,
    panel: &[u8],
    sums: &mut [f32],
) {
    let rows_per_batch = if Q::HAS_HALVES { S::BYTE_ROWS / 2 } else { S::BYTE_ROWS };
    let sums = &mut sums[..height * S::PANEL_WIDTH];
    for (index, rows) in rows.chunks_exact(height).enumerate() {
        for first in (0..S::TILE_VECTORS).step_by(S::BYTE_STRIPS) {
            let last = first + S::BYTE_STRIPS - 1;
            for strip in first..last + 1 {
                prefetch_group::<S, Q>(simd, panel, strip, index);
            }
            let weights = [
                load_group::<S, Q>(simd, panel, first, index),
                load_group::<S, Q>(simd, panel, last, index),
            ];
            let sums = sums[first * S::LANES..].as_mut_ptr();
            let batched_rows = height - height % rows_per_batch;
            for (batch, rows) in rows.chunks_exact(rows_per_batch).enumerate() {
                let start = batch * rows_per_batch * S::PANEL_WIDTH;
                // SAFETY: Each row has its sums, and the strips are among the panel's.
                unsafe { add_products::<S, Q>(simd, rows, &weights, sums.add(start)) };
            }
            for row in batched_rows..height {
                let rows = std::slice::from_ref(&rows[row]);
                let start = row * S::PANEL_WIDTH;
                // SAFETY: Likewise.
                unsafe { add_products::<S, Q>(simd, rows, &weights, sums.add(start)) };
            }
        }
    }
}

/// Adds one group's products to the sums of `rows`.
///
/// # Safety
///
/// `sums` must have the strips' columns for each row, `PANEL_WIDTH` apart. A check here would be a
/// branch, behind which the compiler moves the arithmetic and spills it.
#[inline(always)]
unsafe fn add_products<S: Isa, Q: Scheme>(
    simd: S,
    rows: &[RoundedGroup],
    weights: &[Group<S>; MAX_STRIPS],
    sums: *mut f32,
) {
    let mut dots = [[start_dots::<S, Q>(simd, &rows[0]); MAX_STRIPS]; MAX_ROWS];
    for (dots, x) in dots.iter_mut().zip(rows) {
        *dots = [start_dots::<S, Q>(simd, x); MAX_STRIPS];
    }
    unroll_8!(|STEP| {
        for (dots, x) in dots.iter_mut().zip(rows) {
            for strip in 0..S::BYTE_STRIPS {
                add_quad::<S, Q>(simd, &mut dots[strip], &weights[strip], x, STEP);
            }
        }
    });
    for (row, (dots, x)) in dots.iter().zip(rows).enumerate() {
        for strip in 0..S::BYTE_STRIPS {
            // SAFETY: The caller vouches for the sums.
            unsafe {
                let place = sums.add(row * S::PANEL_WIDTH + strip * S::LANES);
                let sum = f32::load(simd, place);
                f32::store(
                    simd,
                    place,
                    add_scaled::<S, Q>(simd, sum, dots[strip], &weights[strip], x),
                );
            }
        }
    }
}

/// For each half of a group. The second is used only if the halves have different scales.
type Dots<S> = [ByteDot<S>; 2];

#[inline(always)]
fn start_dots<S: Isa, Q: Scheme>(simd: S, x: &RoundedGroup) -> Dots<S> {
    let [first, second] = if Q::HAS_OFFSET { [0; 2] } else { x.starts };
    [ByteDot::new(simd, first, Q::BITS), ByteDot::new(simd, second, Q::BITS)]
}

/// Steps alternate between the halves, so that consecutive ones are independent.
#[inline(always)]
fn add_quad<S: Isa, Q: Scheme>(
    simd: S,
    dots: &mut Dots<S>,
    weight: &Group<S>,
    x: &RoundedGroup,
    step: usize,
) {
    let half = step % 2;
    let quad = step % 2 * (QUADS / 2) + step / 2;
    dots[if Q::HAS_HALVES { half } else { 0 }].add(simd, weight.quads[quad], x.quads[quad]);
}

#[inline(always)]
fn add_scaled<S: Isa, Q: Scheme>(
    simd: S,
    sum: S::f32s,
    [first, second]: Dots<S>,
    weight: &Group<S>,
    x: &RoundedGroup,
) -> S::f32s {
    let mut product = first.total(simd) * weight.scales[0];
    if Q::HAS_HALVES {
        product = second.total(simd).mul_add(weight.scales[1], product);
    }
    let sum = if Q::HAS_OFFSET { weight.offset.mul_add(x.sum, sum) } else { sum };
    product.mul_add(x.scale, sum)
}
