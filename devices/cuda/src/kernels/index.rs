//! Gather and scatter, which copy slices chosen by index. The runtime has checked the indices.

use crate::layout::{Axis, Columns, View, walk};
use crate::modules::Module;
use crate::parameters::IndexedCopyCall;
use crate::plan::{Grid, Planner, Planning};

pub(super) fn gather(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let (mut x, y) = (planner.input(0)?, planner.output(0)?);
    let step = take_axis(&mut x, axis);
    indexed_copy(planner, axis, y.shape(), [x, y], [step, 0])
}

pub(super) fn scatter(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let (x, mut y) = (planner.input(0)?, planner.output(0)?);
    let step = take_axis(&mut y, axis);
    indexed_copy(planner, axis, x.shape(), [x, y], [0, step])
}

/// Leaves moving along `axis` to the indices, and returns its stride.
fn take_axis(view: &mut View, axis: usize) -> i64 {
    std::mem::replace(&mut view.axes[axis], Axis { size: 1, stride: 0 }).stride as i64
}

fn indexed_copy(
    planner: &mut Planner<'_>,
    axis: usize,
    mut shape: Vec<usize>,
    [mut x, mut y]: [View; 2],
    [x_step, y_step]: [i64; 2],
) -> Planning {
    // A row has one index, so if nothing comes after the axis, each element is a row.
    let is_by_element = shape[axis + 1..].iter().all(|&size| size == 1);
    if is_by_element {
        (x, y) = (x.unsqueezed([shape.len()])?, y.unsqueezed([shape.len()])?);
        shape.push(1);
    }
    let indices = planner.input(1)?.unsqueezed(1..shape.len() - axis)?;
    let columns = if is_by_element { Columns::Kept } else { Columns::Any };
    let (space, operands) = walk(&shape, columns, [&indices, &x, &y].map(Some));
    // Vectors must stay aligned wherever an index leads.
    let [indices, x, y] = operands;
    let (x, y) = (x.moving_by(x_step), y.moving_by(y_step));
    planner.launch((Module::COPY, "indexed_copy"), Grid::over(space), move |at| IndexedCopyCall {
        space,
        indices: indices.at(at),
        x: x.at(at),
        y: y.at(at),
        x_step,
        y_step,
    })
}
