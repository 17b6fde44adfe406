//! Reduces a few long lines, a chunk at a time.

use tensorhal_hal::Reduction;

use super::SHORT_LINE;
use crate::launch::scratch::scratch_for;
use crate::launch::sharing::chunks;
use crate::layout::{Layout, Matrix, scratch_for_numbers};
use crate::simd::*;

/// The elements of a line that are staged at once.
const CHUNK: usize = 1024;
pub(super) const LINES_PER_TASK: usize = 16;

pub(super) fn scratch_length(x: &Layout) -> usize {
    scratch_for([scratch_for_numbers(
        x.rows().size.min(LINES_PER_TASK) * x.columns().size.min(CHUNK),
    )])
}

/// # Safety
///
/// As for a [`Reducer`](super::Reducer).
pub(super) unsafe fn reduce<S: Isa, T: Number>(
    simd: S,
    reduction: Reduction,
    [x, y]: [&Matrix<'_>; 2],
    buffer: &mut [f32],
) {
    // A larger batch of such lines would be reduced by `across`, and a line's sum must not depend
    // on the batch.
    let is_short_sum = reduction == Reduction::Sum && x.width() <= SHORT_LINE;
    let (values, places): ([T; LINES_PER_TASK], _) = if x.dtype().is_float() && !is_short_sum {
        let lines = reduce_floats(simd, reduction, x, buffer);
        (lines.map(|line| T::cast(line.value as f32)), lines.map(|line| line.index))
    } else {
        reduce_in_order(simd, reduction, x, buffer)
    };
    // SAFETY: The caller promises exclusive use.
    unsafe {
        match reduction {
            Reduction::ArgMax => y.set_numbers(simd, buffer, places.iter().map(|&at| at as i64)),
            _ => y.set_numbers(simd, buffer, values.into_iter()),
        }
    }
}

#[derive(Clone, Copy)]
struct Accumulator {
    value: f64,
    index: usize,
}

#[simd]
fn reduce_floats<S: Isa>(
    simd: S,
    reduction: Reduction,
    x: &Matrix<'_>,
    staged: &mut [f32],
) -> [Accumulator; LINES_PER_TASK] {
    let mut lines = [Accumulator { value: 0.0, index: 0 }; LINES_PER_TASK];
    // The smallest value is the largest of the negated ones.
    let sign = if reduction == Reduction::Min { -1.0 } else { 1.0 };
    for start in (0..x.width()).step_by(CHUNK) {
        let width = CHUNK.min(x.width() - start);
        x.block(0..x.height(), start..start + width).read(simd, staged, width);
        for (line, values) in lines[..x.height()].iter_mut().zip(staged.chunks_exact(width)) {
            if reduction == Reduction::Sum {
                line.value += sum_of_vectors!(simd, width, |span| span.load(values));
                continue;
            }
            let lanes = reduce_vectors!(simd, 0..width, f32::NEG_INFINITY, math::maximum, |span| {
                span.load(values) * sign
            });
            let best = if lanes.is_nan().any_true() { f32::NAN } else { lanes.reduce_max() * sign };
            let is_better = best.is_nan() || best * sign > line.value as f32 * sign;
            if start == 0 || (is_better && !line.value.is_nan()) {
                line.value = best.into();
                if reduction == Reduction::ArgMax {
                    line.index =
                        start + values.iter().position(|&x| x == best || x.is_nan()).unwrap_or(0);
                }
            }
        }
    }
    lines
}

/// Each line's result, and the first index of its largest value.
#[simd]
fn reduce_in_order<S: Isa, T: Number>(
    simd: S,
    reduction: Reduction,
    x: &Matrix<'_>,
    buffer: &mut [f32],
) -> ([T; LINES_PER_TASK], [usize; LINES_PER_TASK]) {
    let mut results = [T::zeroed(); LINES_PER_TASK];
    let mut places = [0; LINES_PER_TASK];
    for (row, (result, place)) in results.iter_mut().zip(&mut places).take(x.height()).enumerate() {
        let mut total = T::Total::default();
        for chunk in chunks(x.width(), CHUNK) {
            let values: &[T] = x.block(row..row + 1, chunk.clone()).numbers(simd, buffer);
            let before = if chunk.start == 0 { values[0] } else { *result };
            let each = values.iter().copied();
            *result = match reduction {
                Reduction::Sum => {
                    total = each.fold(total, |total, value| value.add_to(total));
                    T::from_total(total)
                }
                Reduction::Min => each.fold(before, |least, x| if x < least { x } else { least }),
                _ => each.fold(before, |most, x| if x > most { x } else { most }),
            };
            if reduction == Reduction::ArgMax && *result > before {
                *place = chunk.start + values.iter().position(|x| x == result).unwrap_or(0);
            }
        }
    }
    (results, places)
}
