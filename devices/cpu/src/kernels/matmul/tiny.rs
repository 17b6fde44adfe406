//! Batches of products too small to fill a tile. Each lane of a vector takes a product of its own.

use std::ops::Range;

use crate::launch::KernelBody;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::layout::{Layout, Matrix, Operand};
use crate::simd::*;

/// The most elements that any of a product's matrices may have.
const MAX_ELEMENTS: usize = 256;
/// The `f32`s of one operand that a task stages, so that all three stay in the L1 cache.
const STAGED_ELEMENTS: usize = 2048;

/// Whether these layouts of `a`, `b` and `y` are such a batch.
pub(super) fn applies_to<S: Isa>(layouts: &[Layout]) -> bool {
    let [a, b, y] = layouts else { return false };
    let is_tiny = |layout: &Layout| layout.rows().size * layout.columns().size <= MAX_ELEMENTS;
    [a, b, y].into_iter().all(is_tiny) && y.matrices() >= S::LANES
}

pub(super) fn kernel_body<S: Isa>(simd: S, mut layouts: Vec<Layout>) -> KernelBody {
    let [height, depth] = [layouts[0].rows().size, layouts[0].columns().size];
    let width = layouts[2].columns().size;
    let products = layouts[2].matrices();
    Layout::coalesce(&mut layouts, 2);
    Layout::move_longest_axis_inward(&mut layouts, 2);
    let layouts: Vec<_> = layouts.into_iter().map(Layout::with_matrices_as_columns).collect();

    let sizes = [height * depth, depth * width, height * width];
    let columns = layouts[2].columns().size;
    let largest = sizes.into_iter().fold(1, usize::max);
    let pitch = (STAGED_ELEMENTS / largest).clamp(1, columns).next_multiple_of(S::LANES);
    let lengths = sizes.map(|size| size * pitch);
    let across = columns.div_ceil(pitch);
    KernelBody {
        layouts,
        tasks: products / columns * across,
        work: products.saturating_mul(sizes.iter().sum()),
        scratch: scratch_for(lengths),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            let [a, b, y] = split_scratch(scratch, lengths);
            for task in tasks {
                let outer = task / across;
                let first = task % across * pitch;
                let own = first..columns.min(first + pitch);
                for (slot, staged) in [&mut *a, &mut *b].into_iter().enumerate() {
                    for (row, part) in parts(frame.input(slot), outer, sizes[slot], &own) {
                        part.read(simd, &mut staged[row * pitch..], pitch);
                    }
                }
                multiply(simd, [height, depth, width], pitch, [a, b], y);
                for (row, part) in parts(frame.output(), outer, sizes[2], &own) {
                    // SAFETY: Tasks take different products.
                    unsafe { part.write(simd, &y[row * pitch..], pitch) };
                }
            }
        }),
    }
}

/// The rectangles that hold some products' matrices of `size` elements, each with its first
/// element.
fn parts<'a>(
    operand: Operand<'a>,
    outer: usize,
    size: usize,
    products: &Range<usize>,
) -> impl Iterator<Item = (usize, Matrix<'a>)> {
    let lines = operand.lines(outer * size..(outer + 1) * size);
    lines.map(|(row, part)| (row, part.block(0..part.height(), products.clone())))
}

/// Each operand has a row of `pitch` products for each of its elements.
#[simd]
fn multiply<S: Isa>(simd: S, sizes: [usize; 3], pitch: usize, factors: [&[f32]; 2], y: &mut [f32]) {
    /// Independent accumulators hide FMA latency, and share the loads of `a`.
    const ACCUMULATORS: usize = 4;
    let [height, depth, width] = sizes;
    let [a, b] = factors;
    assert!(a.len() >= height * depth * pitch && b.len() >= depth * width * pitch);
    for lane in (0..pitch / S::LANES).map(|vector| vector * S::LANES) {
        for row in 0..height {
            for first in (0..width).step_by(ACCUMULATORS) {
                // At the edge the last column repeats.
                let columns: [usize; ACCUMULATORS] =
                    std::array::from_fn(|at| (first + at).min(width - 1) * pitch + lane);
                let mut sums = [simd.splat(0.0); ACCUMULATORS];
                for step in 0..depth {
                    // SAFETY: The vectors are within rows that the assertion covers.
                    unsafe {
                        let factor =
                            f32::load(simd, a.as_ptr().add((row * depth + step) * pitch + lane));
                        let from_b = b.as_ptr().add(step * width * pitch);
                        for (sum, &column) in sums.iter_mut().zip(&columns) {
                            *sum = factor.mul_add(f32::load(simd, from_b.add(column)), *sum);
                        }
                    }
                }
                for (sum, &column) in sums.iter().zip(&columns) {
                    sum.store_slice(&mut y[row * width * pitch + column..][..S::LANES]);
                }
            }
        }
    }
}
