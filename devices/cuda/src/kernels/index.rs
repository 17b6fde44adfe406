//! The gathers and scatter, which copy what indices choose. The runtime has checked the indices.

use crate::decline::Planning;
use crate::layout::{Axis, Columns, CudaView, walk};
use crate::modules::Module;
use crate::parameters::IndexedCopyCall;
use crate::sequence::{Grid, Planner};

pub(super) fn gather(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let mut x = planner.input(0)?;
    let y = planner.output(0)?;
    let step = take_axis(&mut x, axis);
    indexed_copy(planner, axis, y.shape(), [x, y], [step, 0])
}

pub(super) fn scatter(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let x = planner.input(0)?;
    let mut y = planner.output(0)?;
    let step = take_axis(&mut y, axis);
    indexed_copy(planner, axis, x.shape(), [x, y], [0, step])
}

pub(super) fn gather_elements(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let indices = planner.input(1)?;
    let mut x = planner.input(0)?;
    let y = planner.output(0)?;
    let step = take_axis(&mut x, axis);
    copy_elements(planner, y.shape(), [indices, x, y], [step, 0])
}

/// Shrinks `axis` to size 1, as the indices choose along it, and returns its stride.
fn take_axis(view: &mut CudaView, axis: usize) -> i64 {
    std::mem::replace(&mut view.axes[axis], Axis { size: 1, stride: 0 }).stride as i64
}

fn indexed_copy(
    planner: &mut Planner<'_>,
    axis: usize,
    shape: Vec<usize>,
    [x, y]: [CudaView; 2],
    steps: [i64; 2],
) -> Planning {
    let indices = planner.input(1)?.unsqueezed(1..shape.len() - axis)?;
    if shape[axis + 1..].iter().all(|&size| size == 1) {
        return copy_elements(planner, shape, [indices, x, y], steps);
    }
    copy_rows(planner, &shape, Columns::Any, [indices, x, y], steps)
}

/// The kernel reads one index for each row. Here each element has its own index, so each becomes a
/// row of width 1.
fn copy_elements(
    planner: &mut Planner<'_>,
    mut shape: Vec<usize>,
    operands: [CudaView; 3],
    steps: [i64; 2],
) -> Planning {
    let [indices, x, y] = operands.map(|operand| {
        let rank = operand.axes.len();
        operand.unsqueezed([rank])
    });
    shape.push(1);
    copy_rows(planner, &shape, Columns::Kept, [indices?, x?, y?], steps)
}

fn copy_rows(
    planner: &mut Planner<'_>,
    shape: &[usize],
    columns: Columns,
    operands: [CudaView; 3],
    [x_step, y_step]: [i64; 2],
) -> Planning {
    let (space, operands) = walk(shape, columns, operands.each_ref().map(Some));
    // Vectors must stay aligned wherever an index leads.
    let [indices, x, y] = operands;
    let x = x.indexed_by(x_step);
    let y = y.indexed_by(y_step);
    planner.launch((Module::COPY, "indexed_copy"), Grid::over(space), move |at| IndexedCopyCall {
        space,
        indices: indices.at(at),
        x: x.at(at),
        y: y.at(at),
        x_step,
        y_step,
    })
}
