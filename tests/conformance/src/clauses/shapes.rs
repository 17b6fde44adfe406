//! The shapes and values that the clauses of several operations go through.

use tensorhal::{DType, bf16};

/// One more than a multiple of any vector, and beyond what 16 bits count.
pub(crate) const LARGE: usize = 65_601;

/// Sizes at and just past the widths of vectors, tiles and blocks.
pub(crate) const LENGTHS: [usize; 16] =
    [1, 2, 3, 4, 7, 8, 16, 17, 31, 32, 33, 64, 65, 129, 256, 1025];

/// From a scalar to the most axes that a tensor has, with axes of size 1 in each place.
pub(crate) const RANKS: [&[usize]; 9] = [
    &[],
    &[5],
    &[1, 4],
    &[4, 1],
    &[3, 3],
    &[3, 1, 5],
    &[2, 3, 4, 5],
    &[2, 3, 2, 2, 3],
    &[2, 2, 3, 2, 2, 2, 2, 3],
];

/// For layouts: sizes that no fast path takes, and sizes that any does.
pub(crate) const ODD_AND_ROUND: [[usize; 3]; 2] = [[2, 3, 5], [2, 16, 16]];

/// Every rank from `least_rank` up, and every length.
pub(crate) fn shapes(least_rank: usize) -> Vec<Vec<usize>> {
    let ranks = RANKS.iter().filter(|shape| shape.len() >= least_rank).map(|shape| shape.to_vec());
    let lengths = LENGTHS.iter().map(|&length| vec![3, length]);
    ranks.chain(lengths).chain([vec![67, 2], vec![260, 3]]).collect()
}

/// Each axis of each rank, and every length on a first, a middle and a last axis in turn. The last
/// two have many lines.
pub(crate) fn shapes_and_axes() -> Vec<(Vec<usize>, usize)> {
    let ranks = RANKS.iter().flat_map(|shape| (0..shape.len()).map(|axis| (shape.to_vec(), axis)));
    let lengths = LENGTHS.iter().enumerate().flat_map(|(turn, &length)| {
        let other = match turn % 3 {
            0 => (vec![length, 3], 0),
            1 => (vec![2, length, 3], 1),
            _ => (vec![3, length], 0),
        };
        [(vec![3, length], 1), other]
    });
    ranks.chain(lengths).chain([(vec![260, 3], 1), (vec![3, 1030], 0)]).collect()
}

/// Every shape that broadcasts to `full`: with any of its axes at 1, and any leading ones left off.
pub(crate) fn broadcasting_to(full: &[usize]) -> Vec<Vec<usize>> {
    let of_rank = |rank: usize| {
        let sizes = &full[full.len() - rank..];
        (0..1 << rank).map(move |ones| {
            let size = |(axis, &size)| if is_chosen(ones, axis) { 1 } else { size };
            sizes.iter().enumerate().map(size).collect()
        })
    };
    (0..=full.len()).rev().flat_map(of_rank).collect()
}

/// Whether bit `thing` of `choice` is set. The numbers below 2ⁿ give every subset of n things.
pub(crate) fn is_chosen(choice: usize, thing: usize) -> bool {
    choice >> thing & 1 == 1
}

/// All of `cases` in `f32`, which every decomposition uses. In any other type, every third case,
/// starting at `turn`. Each function of an operation takes another turn, so together they cover all
/// the cases: kernels seldom traverse a tensor differently for each function.
pub(crate) fn subset_for<T>(cases: Vec<T>, dtype: DType, turn: usize) -> impl Iterator<Item = T> {
    const SHARES: usize = 3;
    let (first, step) = if dtype == DType::F32 { (0, 1) } else { (turn % SHARES, SHARES) };
    cases.into_iter().skip(first).step_by(step)
}

/// The largest finite value of a float type.
pub(crate) fn largest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 65_504.0,
        DType::BF16 => bf16::MAX.into(),
        _ => f32::MAX.into(),
    }
}

/// The distance from 1 to the next value of a float type.
pub(crate) fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1.0 / 1024.0,
        DType::BF16 => 1.0 / 128.0,
        _ => f32::EPSILON.into(),
    }
}

/// The values that are lost if data is moved by arithmetic, or by way of a narrower type.
pub(crate) fn extremes(dtype: DType) -> Vec<f64> {
    match dtype {
        DType::Bool => vec![1.0, 0.0, 0.0],
        DType::I32 => vec![i32::MAX.into(), i32::MIN.into(), 16_777_217.0, -1.0, 0.0],
        DType::I64 => vec![9_007_199_254_740_991.0, -4_294_967_297.0, 4_294_967_296.0, -1.0, 0.0],
        _ => {
            let finite = [-0.0, 0.0, largest(dtype), -largest(dtype), 1.0 + epsilon(dtype), 1e-4];
            [&finite[..], &[f64::INFINITY, f64::NEG_INFINITY, f64::NAN]].concat()
        }
    }
}
