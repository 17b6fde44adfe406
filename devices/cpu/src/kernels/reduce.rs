//! Reductions along one axis, which is arranged as the rows' direction and read in stretches.

use tensorhal_hal::{OpDesc, Reduction};

use super::{Prepared, layouts, required, unknown};
use crate::layout::{Layout, Matrix, Tiling};
use crate::plan::Plan;
use crate::plan::scratch::{carve, room_for};
use crate::simd::*;

/// The elements of a line that are staged at once.
const STRETCH: usize = 1024;
const LINES_PER_TASK: usize = 16;

pub(super) fn prepare<S: Isa>(
    simd: S,
    desc: &OpDesc,
    reduction: Reduction,
    axis: usize,
) -> Prepared {
    use Reduction::*;
    if !matches!(reduction, Sum | Max | Min | ArgMax) {
        return Err(unknown(reduction));
    }
    let layouts = lines_along(desc, axis);
    let tiling = Tiling::new(&layouts[0], LINES_PER_TASK, usize::MAX);
    let lengths = [tiling.height() * tiling.width().min(STRETCH)];
    Ok(Plan {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements(),
        scratch: room_for(lengths),
        body: Box::new(move |frame, scratch, tasks| {
            let [staged] = carve(scratch, lengths);
            for tile in tasks.map(|task| tiling.tile(task)) {
                let x = tile.of(frame.input(0));
                let y = frame.output().matrix(tile.matrix).block(tile.rows, 0..1);
                // SAFETY: Tiles are disjoint.
                unsafe {
                    if !x.dtype().is_float() {
                        y.write_integers(&reduce_integers(reduction, &x));
                    } else if reduction == ArgMax {
                        let lines = reduce_floats(simd, reduction, &x, staged);
                        y.write_integers(&lines.map(|line| line.index as i64));
                    } else {
                        let lines = reduce_floats(simd, reduction, &x, staged);
                        y.write(simd, &lines.map(|line| line.value as f32), 1);
                    }
                }
            }
        }),
    })
}

/// The layouts of the input and the output, with each line along `axis` as a row.
pub(super) fn lines_along(desc: &OpDesc, axis: usize) -> Vec<Layout> {
    let rank = required(desc, 0).shape().len();
    let mut layouts: Vec<_> =
        layouts(desc).into_iter().map(|layout| layout.with_axis_last(axis, rank)).collect();
    Layout::coalesce(&mut layouts, 1);
    layouts
}

#[derive(Clone, Copy)]
struct Running {
    value: f64,
    index: usize,
}

#[simd]
fn reduce_floats<S: Isa>(
    simd: S,
    reduction: Reduction,
    x: &Matrix<'_>,
    staged: &mut [f32],
) -> [Running; LINES_PER_TASK] {
    let mut lines = [Running { value: 0.0, index: 0 }; LINES_PER_TASK];
    // The smallest value is the largest of the negated ones.
    let sign = if reduction == Reduction::Min { -1.0 } else { 1.0 };
    for start in (0..x.width()).step_by(STRETCH) {
        let width = STRETCH.min(x.width() - start);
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

fn reduce_integers(reduction: Reduction, x: &Matrix<'_>) -> [i64; LINES_PER_TASK] {
    let mut results = [0; LINES_PER_TASK];
    for (row, result) in results[..x.height()].iter_mut().enumerate() {
        let values = (0..x.width()).map(|column| x.integer(row, column));
        *result = match reduction {
            Reduction::Sum => values.fold(0, i64::wrapping_add),
            Reduction::Max => values.fold(i64::MIN, i64::max),
            Reduction::Min => values.fold(i64::MAX, i64::min),
            // `min_by_key` returns the first of equals, and `max_by_key` the last.
            _ => (0..)
                .zip(values)
                .min_by_key(|&(_, value)| std::cmp::Reverse(value))
                .map_or(0, |(index, _)| index),
        };
    }
    results
}
