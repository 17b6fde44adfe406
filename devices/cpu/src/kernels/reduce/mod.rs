//! Reductions of the lines along one axis, each of which is arranged as a row.
//!
//! A vector either runs along one line, or across many. Which it does depends only on the layout.

mod across;
mod along;

use tensorhal_hal::{OpDesc, Reduction};

use super::{BodyOrReason, layouts, required, unknown};
use crate::launch::KernelBody;
use crate::layout::{Layout, Matrix, Tiling};
use crate::simd::{Isa, with_number};

/// Up to this length, adding up a vector's lanes costs more than gathering them from many lines.
const SHORT_LINE: usize = 32;
/// The fewest lines that pay for a loop across them.
const MANY_LINES: usize = 16;

/// Reduces each row of `x` into an element of the one row `y`, with some scratch.
///
/// # Safety
///
/// Nothing else may be using `y`.
type Reducer<S> = unsafe fn(S, Reduction, [&Matrix<'_>; 2], &mut [f32]);

pub(super) fn prepare<S: Isa>(
    simd: S,
    desc: &OpDesc,
    reduction: Reduction,
    axis: usize,
) -> BodyOrReason {
    use Reduction::*;
    if !matches!(reduction, Sum | Max | Min | ArgMax) {
        return Err(unknown(reduction));
    }
    let mut layouts = lines_along(desc, axis);
    let is_short = layouts[0].columns().size <= SHORT_LINE;
    if is_short && layouts[0].rows().size < MANY_LINES {
        Layout::move_longest_axis_inward(&mut layouts, 1);
    }
    let x = &layouts[0];
    let goes_across = x.rows().size >= MANY_LINES && (is_short || x.is_column_major());
    let (lines, scratch, reducer): (_, _, Reducer<S>) = with_number!(x.dtype(), |T| {
        match goes_across {
            true => (across::LINES_PER_TASK, across::scratch_length(), across::reduce::<S, T>),
            false => (along::LINES_PER_TASK, along::scratch_length(x), along::reduce::<S, T>),
        }
    });
    let tiling = Tiling::new(x, lines, usize::MAX).in_the_order_of(&layouts[1]);
    let work = tiling.elements();
    Ok(KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
        let x = tile.of(frame.input(0));
        let y = frame.output().matrix(tile.matrix).block(tile.rows, 0..1);
        // SAFETY: Tiles are disjoint.
        unsafe { reducer(simd, reduction, [&x, &y.transposed()], scratch) };
    }))
}

/// The layouts of the input and the output, with each line along `axis` as a row.
pub(super) fn lines_along(desc: &OpDesc, axis: usize) -> Vec<Layout> {
    let rank = required(desc, 0).shape().len();
    let mut layouts: Vec<_> =
        layouts(desc).into_iter().map(|layout| layout.with_axis_last(axis, rank)).collect();
    Layout::coalesce(&mut layouts, 1);
    layouts
}
