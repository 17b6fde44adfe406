//! Gather and scatter, which copy slices chosen by index.
//!
//! The indexed axis is arranged as the rows of each matrix, so a slice is one row of every matrix.

use tensorhal_hal::OpDesc;

use super::{Prepared, required};
use crate::layout::{Layout, Tiling};
use crate::plan::Plan;

const ELEMENTS_PER_TASK: usize = 4096;

pub(super) fn prepare_gather(desc: &OpDesc, axis: usize) -> Prepared {
    let layouts = arrange(desc, axis);
    let columns = layouts[2].columns().size;
    let tiling = Tiling::new(&layouts[2], ELEMENTS_PER_TASK / columns, ELEMENTS_PER_TASK);
    Ok(plan(layouts, tiling, |row, index| (row, index)))
}

pub(super) fn prepare_scatter(desc: &OpDesc, axis: usize) -> Prepared {
    let layouts = arrange(desc, axis);
    // A task takes every index, so that two equal ones cannot race.
    let tiling = Tiling::new(&layouts[0], usize::MAX, ELEMENTS_PER_TASK);
    Ok(plan(layouts, tiling, |row, index| (index, row)))
}

/// The layouts of `x`, the indices and the output.
fn arrange(desc: &OpDesc, axis: usize) -> Vec<Layout> {
    let (x, y) = (required(desc, 0), &desc.outputs()[0]);
    let mut pair = [x, y].map(|operand| Layout::of(operand).with_axis_last(axis, x.shape().len()));
    Layout::coalesce(&mut pair, 1);
    let [x, y] = pair.map(Layout::transposed);
    vec![x, Layout::of(required(desc, 1)), y]
}

/// `rows` gives the destination's and the source's row, from a position and the index there.
fn plan(layouts: Vec<Layout>, tiling: Tiling, rows: fn(usize, usize) -> (usize, usize)) -> Plan {
    Plan {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements(),
        scratch: 0,
        body: Box::new(move |frame, _, tasks| {
            let indices = frame.input(1).matrix(0);
            for tile in tasks.map(|task| tiling.tile(task)) {
                let (x, y) =
                    (frame.input(0).matrix(tile.matrix), frame.output().matrix(tile.matrix));
                for position in tile.rows {
                    let (to, from) = rows(position, indices.integer(0, position) as usize);
                    let source = x.block(from..from + 1, tile.columns.clone());
                    // SAFETY: Tasks write different matrices or columns or, in a gather, rows.
                    unsafe { y.block(to..to + 1, tile.columns.clone()).copy_from(&source) };
                }
            }
        }),
    }
}
