//! Reductions and softmax.

use tensorhal_hal::Reduction;

use super::UNKNOWN;
use crate::decline::Planning;
use crate::layout::{Columns, OperandLayout, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, LineCall, ReduceFunction, Space};
use crate::sequence::{CHUNK_THREADS, Grid, Planner, WARP_THREADS};

/// `MAX_ROW_THREADS` in the kernels.
pub(super) const MAX_ROW_THREADS: usize = 512;
/// The chunks that each thread of `softmax_held` has.
const HELD_CHUNKS: usize = 4;

/// The number of threads, rounded up to whole warps, that gives each about `chunks_each` of a row's
/// chunks.
pub(super) fn threads_for(width: usize, chunks_each: usize) -> usize {
    width.div_ceil(CHUNK * chunks_each).next_multiple_of(WARP_THREADS)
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
    let lines = Lines::new(planner, axis)?;
    lines.launch(planner, name, lines.grid(), function)
}

pub(super) fn softmax(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let lines = Lines::new(planner, axis)?;
    let Lines { space, operands, is_alone } = lines;
    let threads = threads_for(space.width as usize, HELD_CHUNKS);
    let fits_in_registers =
        !is_alone && threads <= MAX_ROW_THREADS && space.rank <= 1 && space.is_aligned(&operands);
    let (name, grid) = match fits_in_registers {
        true => ("softmax_held", Grid::exact(space.rows as usize, threads)?),
        false => ("softmax", lines.grid()),
    };
    lines.launch(planner, name, grid, ReduceFunction::Sum)
}

/// The input and the output, with the axis that is worked along as their columns.
#[derive(Clone, Copy)]
struct Lines {
    space: Space,
    operands: [OperandLayout; 2],
    /// Each line gets one thread, rather than a block.
    is_alone: bool,
}

impl Lines {
    fn new(planner: &Planner<'_>, axis: usize) -> Planning<Self> {
        let x = planner.input(0)?.along(axis)?;
        let y = planner.output(0)?.along(axis)?;
        let is_strided = x.axes.last().is_some_and(|columns| columns.stride > 1);
        let (space, operands) = walk(&x.shape(), Columns::Kept, [&x, &y].map(Some));
        let rows = space.rows as usize;
        let width = space.width as usize;
        // A short line would leave most of a warp idle. Strided lines lie side by side, so a thread
        // for each reads memory in order, as long as there are enough of them.
        let is_alone = width <= 8 * CHUNK || (is_strided && width <= 4 * rows.min(1024));
        Ok(Self { space, operands, is_alone })
    }

    fn grid(&self) -> Grid {
        let rows = self.space.rows as usize;
        let width = self.space.width as usize;
        match self.is_alone {
            true => Grid::striding(rows.div_ceil(CHUNK_THREADS), CHUNK_THREADS),
            false => Grid::striding(rows, threads_for(width, 1).min(MAX_ROW_THREADS)),
        }
    }

    fn launch(
        self,
        planner: &mut Planner<'_>,
        name: &str,
        grid: Grid,
        function: ReduceFunction,
    ) -> Planning {
        let Self { space, operands: [x, y], is_alone } = self;
        planner.launch((Module::REDUCE, name), grid, move |at| LineCall {
            space,
            x: x.at(at),
            y: y.at(at),
            function,
            is_alone,
        })
    }
}
