//! Moving elements: copies, fills and choices.

use tensorhal_hal::{bf16, f16};

use crate::layout::{Columns, Slot, View, walk};
use crate::modules::Module;
use crate::parameters::{CopyCall, Element, FillCall, SelectCall};
use crate::plan::{Grid, Planner, Planning, ZeroOutput};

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
