//! The matrix product as dot products, for a few rows and a right-hand side whose columns are
//! dense: a weight that is not packed, or a cache of keys.

use super::Product;
use crate::layout::{Rows, RowsMut};
use crate::simd::*;

/// Independent sums hide the latency of each, and share the loads of `a`.
const TOGETHER: usize = 4;

/// The rows of `b` are the right-hand side's columns.
#[simd]
pub(super) fn multiply_columns<S: Isa, E: Element>(
    simd: S,
    product: Product,
    a: Rows<&[f32]>,
    b: Rows<&[E]>,
    c: &mut RowsMut<'_>,
) {
    let Product { height, depth, width, accumulate } = product;
    for first in (0..width).step_by(TOGETHER) {
        // At the edge the last column repeats, and the repeats are dropped.
        let columns: [&[E]; TOGETHER] =
            std::array::from_fn(|at| &b.values[(first + at).min(width - 1) * b.pitch..][..depth]);
        for row in 0..height {
            let factors = &a.values[row * a.pitch..][..depth];
            let mut sums = [simd.splat(0.0); TOGETHER];
            each_vector!(simd, 0..depth, |span| {
                let factors = span.load(factors);
                for (sum, column) in sums.iter_mut().zip(&columns) {
                    *sum = factors.mul_add(span.load(column), *sum);
                }
            });
            for (place, sum) in c.row(row)[first..width].iter_mut().zip(&sums) {
                *place = if accumulate { *place + sum.reduce_sum() } else { sum.reduce_sum() };
            }
        }
    }
}
