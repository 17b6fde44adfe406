//! Running totals along any axis. A task takes some lines from start to end, a chunk at a time.

use tensorhal_hal::{DType, OpDesc};

use super::BodyOrReason;
use super::reduce::lines_along;
use crate::launch::KernelBody;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::chunks;
use crate::layout::{Matrix, Tiling, scratch_for_numbers};
use crate::simd::*;

/// The elements that are staged at once.
const CHUNK_ELEMENTS: usize = 2048;
/// The most lines in a task.
const MAX_LINES: usize = 256;
/// Floats are added to a line's total this many at a time, which shortens the chain of dependent
/// additions.
const RUN: usize = 4;

#[derive(Clone, Copy)]
struct Scan {
    /// The positions along a line that are staged at once.
    chunk: usize,
    /// Neighbouring lines are neighbours in memory, so a vector holds one position of several.
    goes_across: bool,
}

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc, axis: usize) -> BodyOrReason {
    let layouts = lines_along(desc, axis);
    let x = &layouts[0];
    let length = x.columns().size;
    let goes_across = x.is_column_major() && x.rows().size >= RUN;
    let lines = if goes_across { MAX_LINES } else { (CHUNK_ELEMENTS / length).min(MAX_LINES) };
    let tiling = Tiling::new(x, lines, length);
    let chunk = (CHUNK_ELEMENTS / tiling.height()).min(length);
    let scan = Scan { chunk, goes_across };
    let dtype = x.dtype();
    let lengths = [scratch_for_numbers(chunk * tiling.height()); 2];
    let work = tiling.elements();
    let scratch = scratch_for(lengths);
    Ok(KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
        let operands = [tile.of(frame.input(0)), tile.of(frame.output())];
        let buffers = split_scratch(scratch, lengths);
        // SAFETY: Tiles are disjoint.
        unsafe {
            match dtype {
                DType::I32 => scan.run(simd, operands, buffers, one_by_one::<i32>),
                DType::I64 => scan.run(simd, operands, buffers, one_by_one::<i64>),
                _ => scan.run(simd, operands, buffers, in_runs),
            }
        }
    }))
}

impl Scan {
    /// `along` continues one line from its total.
    ///
    /// # Safety
    ///
    /// Nothing else may be using `y`.
    #[simd]
    unsafe fn run<S: Isa, T: Number>(
        &self,
        simd: S,
        [x, y]: [Matrix<'_>; 2],
        [x_buffer, y_buffer]: [&mut [f32]; 2],
        along: fn(&[T], &mut [T], &mut T::Total),
    ) {
        let lines = x.height();
        let mut totals = [T::Total::default(); MAX_LINES];
        for positions in chunks(x.width(), self.chunk) {
            let width = positions.len();
            let [x, y] = [&x, &y].map(|operand| {
                let block = operand.block(0..lines, positions.clone());
                if self.goes_across { block.transposed() } else { block }
            });
            let x: &[T] = x.numbers(simd, x_buffer);
            // SAFETY: The caller's promise is passed on.
            unsafe {
                y.fill_numbers(
                    simd,
                    y_buffer,
                    #[inline(always)]
                    |y: &mut [T]| {
                        if self.goes_across {
                            return across(x, y, &mut totals[..lines]);
                        }
                        for ((x, y), total) in
                            x.chunks(width).zip(y.chunks_mut(width)).zip(&mut totals)
                        {
                            along(x, y, total);
                        }
                    },
                );
            }
        }
    }
}

/// Each row of `x` and `y` is one position of all the lines.
#[inline(always)]
fn across<T: Number>(x: &[T], y: &mut [T], totals: &mut [T::Total]) {
    for (x, y) in x.chunks(totals.len()).zip(y.chunks_mut(totals.len())) {
        for ((x, y), total) in x.iter().zip(y).zip(totals.iter_mut()) {
            *total = x.add_to(*total);
            *y = T::from_total(*total);
        }
    }
}

fn one_by_one<T: Number>(x: &[T], y: &mut [T], total: &mut T::Total) {
    for (x, y) in x.iter().zip(y) {
        *total = x.add_to(*total);
        *y = T::from_total(*total);
    }
}

/// The total stays in `f64`, so the error does not grow along the line.
fn in_runs(x: &[f32], y: &mut [f32], total: &mut f64) {
    let (runs, rest) = x.as_chunks::<RUN>();
    let (places, last_places) = y.as_chunks_mut::<RUN>();
    for (&[a, b, c, d], places) in runs.iter().zip(places) {
        let before = *total as f32;
        let sums = [a, a + b, a + b + c, a + b + c + d];
        *places = sums.map(|sum| before + sum);
        *total += f64::from(sums[RUN - 1]);
    }
    one_by_one(rest, last_places, total);
}
