//! Moving elements: copies, fills and selects.

use tensorhal_hal::{bf16, f16};

use crate::decline::Planning;
use crate::layout::{Axis, Columns, CudaView, OperandLayout, Slot, merged, walk};
use crate::modules::Module;
use crate::parameters::{
    CopyCall, Element, FillCall, Matrices, SelectCall, Space, TRANSPOSE_TILE, TransposeCall,
};
use crate::sequence::{CHUNK_THREADS, Grid, Planner, ZeroOutput};

pub(super) fn copy(planner: &mut Planner<'_>) -> Planning {
    let output = &planner.desc.outputs()[0];
    let is_padded = output.span_bytes() > output.dtype().bytes_for(output.elements());
    if output.nz_layout().is_some() && is_padded {
        planner.push("zero", ZeroOutput(output.span_bytes()));
    }
    copy_view(planner, &planner.input(0)?, &CudaView::new(Slot::Output(0), output)?)
}

pub(super) fn copy_view(planner: &mut Planner<'_>, x: &CudaView, y: &CudaView) -> Planning {
    if transpose(planner, x, y)? {
        return Ok(());
    }
    let name = if x.element == y.element { "copy" } else { "cast" };
    let (space, [x, y]) = walk(&y.shape(), Columns::Any, [Some(x), Some(y)]);
    planner.launch((Module::COPY, name), Grid::over(space), move |at| CopyCall {
        space,
        x: x.at(at),
        y: y.at(at),
    })
}

/// Plans a tiled transpose if `x` and `y` are contiguous along different axes, and otherwise gives
/// false. A plain copy of those could not coalesce its accesses to both.
fn transpose(planner: &mut Planner<'_>, x: &CudaView, y: &CudaView) -> Planning<bool> {
    /// A shorter side would leave most of a tile empty.
    const SHORTEST_SIDE: usize = 16;
    if x.element != y.element || x.element == Element::I64 || x.has_strips() || y.has_strips() {
        return Ok(false);
    }
    let rank = y.axes.len();
    let mut axes = merged((0..rank).map(|axis| Axis {
        size: y.axes[axis].size,
        stride: [x, y].map(|view| view.stride(axis, rank)),
    }));
    let mut take_innermost_of = |operand: usize| {
        let is_innermost = |axis: &Axis<[usize; 2]>| axis.stride[operand] == 1;
        let axis = axes.remove(axes.iter().position(is_innermost)?);
        (axis.size >= SHORTEST_SIDE).then_some(axis)
    };
    let Some((down, across)) = take_innermost_of(0).zip(take_innermost_of(1)) else {
        return Ok(false);
    };
    let space = Space::new(axes.iter().map(|axis| axis.size), across.size);
    let stacks = [(x, 0), (y, 1)].map(|(view, operand)| {
        let strides: Vec<_> = axes.iter().map(|axis| axis.stride[operand]).collect();
        (OperandLayout::new(view, &strides, across.stride[operand]), down.stride[operand] as i64)
    });
    let tiles = down.size.div_ceil(TRANSPOSE_TILE) * across.size.div_ceil(TRANSPOSE_TILE);
    let grid = Grid::exact(space.rows as usize * tiles, CHUNK_THREADS)?;
    planner.launch((Module::COPY, "transpose"), grid, move |at| {
        let [x, y] =
            stacks.map(|(planned, row_stride)| Matrices { operand: planned.at(at), row_stride });
        TransposeCall { space, x, y, rows: down.size as i64 }
    })?;
    Ok(true)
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
