//! Reduces many lines at once, one in each lane: short lines, or ones that lie side by side.

use tensorhal_hal::Reduction;

use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::chunks;
use crate::layout::{Matrix, scratch_for_numbers};
use crate::simd::*;

pub(super) const LINES_PER_TASK: usize = 512;
/// Dense lines are staged this many elements at a time, which transposes them in registers.
const STAGED_STEPS: usize = 8;
/// The scratch for some elements of each line, and for the results.
const BUFFERS: [usize; 2] =
    [scratch_for_numbers(STAGED_STEPS * LINES_PER_TASK), scratch_for_numbers(LINES_PER_TASK)];

pub(super) fn scratch_length() -> usize {
    scratch_for(BUFFERS)
}

/// # Safety
///
/// As for a [`Reducer`](super::Reducer).
#[simd]
pub(super) unsafe fn reduce<S: Isa, T: Number>(
    simd: S,
    reduction: Reduction,
    operands: [&Matrix<'_>; 2],
    scratch: &mut [f32],
) {
    let [buffer, result_buffer] = split_scratch(scratch, BUFFERS);
    let [x, y] = operands;
    let lines = x.height();
    if reduction == Reduction::Sum {
        let totals = &mut [T::Total::default(); LINES_PER_TASK][..lines];
        for_each_step::<S, T>(simd, x, buffer, |_, values| {
            for (total, value) in totals.iter_mut().zip(values) {
                *total = value.add_to(*total);
            }
        });
        // SAFETY: The caller promises exclusive use.
        return unsafe {
            y.set_numbers(simd, result_buffer, totals.iter().map(|&total| T::from_total(total)))
        };
    }

    let bests = &mut [T::zeroed(); LINES_PER_TASK][..lines];
    let indices = &mut [0i64; LINES_PER_TASK][..lines];
    for_each_step(simd, x, buffer, |step, values| {
        if step == 0 {
            return bests.copy_from_slice(values);
        }
        let pairs = bests.iter_mut().zip(values);
        // A NaN beats any number, and the first of equals stays.
        match reduction {
            Reduction::Max => {
                for (best, &value) in pairs {
                    *best = if (value > *best) | value.is_nan() { value } else { *best };
                }
            }
            Reduction::Min => {
                for (best, &value) in pairs {
                    *best = if (value < *best) | value.is_nan() { value } else { *best };
                }
            }
            _ => {
                for ((best, &value), index) in pairs.zip(indices.iter_mut()) {
                    let wins = ((value > *best) | value.is_nan()) & !best.is_nan();
                    *best = if wins { value } else { *best };
                    *index = if wins { step as i64 } else { *index };
                }
            }
        }
    });
    // SAFETY: The caller promises exclusive use.
    unsafe {
        match reduction {
            Reduction::ArgMax => y.set_numbers(simd, result_buffer, indices.iter().copied()),
            _ => y.set_numbers(simd, result_buffer, bests.iter().copied()),
        }
    }
}

/// Calls `visit` with each index along the lines, and every line's element there.
#[inline(always)]
fn for_each_step<S: Isa, T: Number>(
    simd: S,
    lines: &Matrix<'_>,
    buffer: &mut [f32],
    mut visit: impl FnMut(usize, &[T]),
) {
    let staged_steps = if lines.pitch(lines.width()).is_some() { STAGED_STEPS } else { 1 };
    let steps = lines.clone().transposed();
    let count = lines.height();
    for staged in chunks(steps.height(), staged_steps) {
        let values = steps.block(staged.clone(), 0..count).numbers(simd, buffer);
        for (at, step) in staged.enumerate() {
            visit(step, &values[at * count..][..count]);
        }
    }
}
