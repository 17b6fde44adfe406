//! Moving elements: copies, fills, choices, gathers and scatters.

use tensorhal_hal::{bf16, f16};

use crate::layout::{Axis, Columns, Slot, View, walk};
use crate::modules::{Grid, Module};
use crate::parameters::{CopyCall, Element, FillCall, IndexedCopyCall, SelectCall};
use crate::plan::{Planner, Planning, ZeroOutput};

pub(super) fn copy(planner: &mut Planner<'_>) -> Planning {
    let output = &planner.desc.outputs()[0];
    let is_padded = output.span_bytes() > output.dtype().bytes_for(output.elements());
    if output.nz_layout().is_some() && is_padded {
        planner.push("zero", ZeroOutput(output.span_bytes()));
    }
    copy_view(planner, &planner.input(0)?, &View::new(Slot::Output(0), output)?)
}

pub(super) fn copy_view(planner: &mut Planner<'_>, x: &View, y: &View) -> Planning {
    let name = if x.element == y.element { "copy" } else { "cast" };
    let (space, [x, y]) = walk(&y.shape(), Columns::Any, [Some(x), Some(y)]);
    planner.launch((Module::COPY, name), Grid::over(space), move |at| CopyCall {
        space,
        x: x.at(at),
        y: y.at(at),
    })
}

pub(super) fn fill(planner: &mut Planner<'_>, value: f64) -> Planning {
    let bits = match planner.output(0)?.element {
        Element::F32 => (value as f32).to_bits().into(),
        Element::F16 => f16::from_f32(value as f32).to_bits().into(),
        Element::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        Element::I32 | Element::I64 | Element::Bool => (value as i64).cast_unsigned(),
    };
    generate(planner, "fill", bits)
}

pub(super) fn arange(planner: &mut Planner<'_>) -> Planning {
    generate(planner, "arange", 0)
}

fn generate(planner: &mut Planner<'_>, name: &str, bits: u64) -> Planning {
    let y = planner.output(0)?;
    let (space, [y]) = walk(&y.shape(), Columns::Any, [Some(&y)]);
    planner.launch((Module::COPY, name), Grid::over(space), move |at| FillCall {
        space,
        y: y.at(at),
        bits,
    })
}

pub(super) fn select(planner: &mut Planner<'_>) -> Planning {
    let views = [planner.input(0)?, planner.input(1)?, planner.input(2)?, planner.output(0)?];
    let (space, operands) = walk(&views[3].shape(), Columns::Any, views.each_ref().map(Some));
    planner.launch((Module::COPY, "select"), Grid::over(space), move |at| {
        let [condition, if_true, if_false, y] = operands.map(|operand| operand.at(at));
        SelectCall { space, condition, if_true, if_false, y }
    })
}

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
