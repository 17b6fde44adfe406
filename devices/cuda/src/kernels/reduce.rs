//! Reductions and softmax.

use tensorhal_hal::Reduction;

use super::UNKNOWN;
use crate::layout::{Columns, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, LineCall, ReduceFunction};
use crate::plan::{CHUNK_THREADS, Grid, Planner, Planning};

/// `MAX_ROW_THREADS` in the kernels.
pub(super) const MAX_ROW_THREADS: usize = 512;

/// The whole warps that give each thread about `chunks_each` of a row's chunks.
pub(super) fn threads_for(width: usize, chunks_each: usize) -> usize {
    width.div_ceil(CHUNK * chunks_each).next_multiple_of(32)
}

pub(super) fn reduce(planner: &mut Planner<'_>, reduction: Reduction, axis: usize) -> Planning {
    let function = match reduction {
        Reduction::Sum => ReduceFunction::Sum,
        Reduction::Max => ReduceFunction::Max,
        Reduction::Min => ReduceFunction::Min,
        Reduction::ArgMax => ReduceFunction::ArgMax,
        _ => return Err(UNKNOWN),
    };
    let name =
        if planner.input(0)?.element.is_float() { "reduce_floats" } else { "reduce_integers" };
    along_lines(planner, name, axis, function)
}

pub(super) fn softmax(planner: &mut Planner<'_>, axis: usize) -> Planning {
    along_lines(planner, "softmax", axis, ReduceFunction::Sum)
}

fn along_lines(
    planner: &mut Planner<'_>,
    name: &str,
    axis: usize,
    function: ReduceFunction,
) -> Planning {
    let (x, y) = (planner.input(0)?.along(axis)?, planner.output(0)?.along(axis)?);
    let is_strided = x.axes.last().is_some_and(|columns| columns.stride > 1);
    let (space, [x, y]) = walk(&x.shape(), Columns::Kept, [&x, &y].map(Some));
    let (rows, width) = (space.rows as usize, space.width as usize);
    // A short line would leave most of a warp idle. Strided lines lie side by side, so a thread
    // for each reads memory in order, as long as there are enough of them.
    let is_alone = width <= 8 * CHUNK || (is_strided && width <= 4 * rows.min(1024));
    let grid = match is_alone {
        true => Grid::striding(rows.div_ceil(CHUNK_THREADS), CHUNK_THREADS),
        false => Grid::striding(rows, threads_for(width, 1).min(MAX_ROW_THREADS)),
    };
    planner.launch((Module::REDUCE, name), grid, move |at| LineCall {
        space,
        x: x.at(at),
        y: y.at(at),
        function,
        is_alone,
    })
}
