//! The matrix product as dot products, for a few rows and a right-hand side whose columns are
//! dense: a weight that is not packed, or a cache of keys.

use super::ProductShape;
use crate::layout::{Rows, RowsMut};
use crate::simd::*;

/// Independent accumulators hide FMA latency, and share the loads of `a`.
const ACCUMULATORS: usize = 4;

/// The rows of `b` are the right-hand side's columns.
pub(super) fn multiply_columns<S: Isa, E: Element>(
    simd: S,
    product: ProductShape,
    a: Rows<&[f32]>,
    b: Rows<&[E]>,
    c: &mut RowsMut<'_>,
) {
    let mut row = 0;
    while row < product.height {
        let a = a.at(&a.values[row * a.pitch..]);
        let c = &mut c.part(row..product.height);
        row += match product.height - row {
            4.. if const { S::TILE_VECTORS >= 4 } => multiply::<S, E, 4>(simd, product, a, b, c),
            3 | 5.. => multiply::<S, E, 3>(simd, product, a, b, c),
            2 | 4 => multiply::<S, E, 2>(simd, product, a, b, c),
            _ => multiply::<S, E, 1>(simd, product, a, b, c),
        };
    }
}

/// Multiplies the first `HEIGHT` rows, and returns that number.
#[simd]
fn multiply<S: Isa, E: Element, const HEIGHT: usize>(
    simd: S,
    product: ProductShape,
    a: Rows<&[f32]>,
    b: Rows<&[E]>,
    c: &mut RowsMut<'_>,
) -> usize {
    let ProductShape { depth, width, accumulate, .. } = product;
    let rows: [&[f32]; HEIGHT] = std::array::from_fn(|row| &a.values[row * a.pitch..][..depth]);
    for first in (0..width).step_by(ACCUMULATORS) {
        // At the edge the last column repeats, and the repeats are dropped.
        let columns: [&[E]; ACCUMULATORS] =
            std::array::from_fn(|at| &b.values[(first + at).min(width - 1) * b.pitch..][..depth]);
        let mut sums = [[simd.splat(0.0); ACCUMULATORS]; HEIGHT];
        each_vector!(simd, 0..depth, |span| {
            let mut factors = [simd.splat(0.0); HEIGHT];
            for (factors, row) in factors.iter_mut().zip(&rows) {
                *factors = span.load(row);
            }
            for (at, column) in columns.iter().enumerate() {
                let values = span.load(column);
                for (sums, factors) in sums.iter_mut().zip(&factors) {
                    sums[at] = factors.mul_add(values, sums[at]);
                }
            }
        });
        for (row, &sums) in sums.iter().enumerate() {
            let span = Span::new(simd, first, ACCUMULATORS.min(width - first));
            let places = c.row(row);
            let totals = horizontal_sums::<S>(sums);
            let totals = if accumulate { span.load(places) + totals } else { totals };
            span.store(places, totals);
        }
    }
    HEIGHT
}

/// The sum of each vector's lanes, in the first four lanes. Reducing four vectors together takes
/// half the instructions.
#[inline(always)]
fn horizontal_sums<S: Isa>([a, b, c, d]: [S::f32s; ACCUMULATORS]) -> S::f32s {
    let mut totals = add_halves::<S>(add_halves::<S>(a, c), add_halves::<S>(b, d));
    if S::LANES > 8 {
        totals += totals.rotate_elements_left::<8>();
    }
    if S::LANES > 4 {
        totals += totals.rotate_elements_left::<4>();
    }
    totals
}

/// The sum of each vector's two halves, in alternate lanes.
#[inline(always)]
fn add_halves<S: Isa>(first: S::f32s, second: S::f32s) -> S::f32s {
    let (low, high) = first.interleave(second);
    low + high
}
