//! Operations that only move or make elements: copies, fills, gathers and scatters.

use tensorhal_hal::{DType, TensorDesc, bf16, f16, slots};

use crate::layout::{Element, Slot, Space, VulkanView};
use crate::pipelines::{Shader, shader};
use crate::sequence::{Planner, Planning, Stop};

const COPY: Shader = shader!("copy");
const FILL: Shader = shader!("fill");

pub(super) fn copy(planner: &mut Planner<'_>) -> Planning {
    let output = &planner.desc.outputs()[0];
    let x = planner.weight(slots::copy::X)?;
    let y = VulkanView::new(Slot::Output(0), output)?;
    let input = planner.desc.input(slots::copy::X);
    if output.quantization().is_some() {
        if input.and_then(TensorDesc::quantization).is_none() {
            return Err(Stop::Declined("only the CPU quantises"));
        }
        // Every block is a whole number of 16-bit words, which a copy between equal types keeps.
        let words = TensorDesc::contiguous(DType::F16, &[output.span_bytes() / 2])?.at_offset(4);
        let [x, y] = [x.slot, y.slot].map(|slot| VulkanView::new(slot, &words));
        return move_elements(planner, &x?, &y?, None);
    }
    if input.is_some_and(|x| {
        x.quantization().is_some() && x.dtype() != DType::F32 && x.dtype() != output.dtype()
    }) {
        return Err(Stop::Declined("a quantised weight is rounded to its own type first"));
    }
    let span_elements = output.span_bytes() / output.dtype().bytes_for(1);
    if output.nz_layout().is_some() && span_elements > output.elements() {
        let with_padding = TensorDesc::contiguous(output.dtype(), &[span_elements])?;
        let with_padding = VulkanView::new(y.slot, &with_padding.at_offset(output.alignment()))?;
        fill_with(planner, &with_padding, 0, 0)?;
    }
    move_elements(planner, &x, &y, None)
}

/// With `indices`, each picks a row of whichever of `x` and `y` has a row stride.
pub(super) fn move_elements(
    planner: &mut Planner<'_>,
    x: &VulkanView,
    y: &VulkanView,
    indices: Option<&VulkanView>,
) -> Planning {
    const INDICES: usize = 2;
    let shape: Vec<_> = x.shape.iter().zip(&y.shape).map(|(&a, &b)| a.max(b)).collect();
    let space =
        Space::new(&shape, &[Some(x), Some(y), indices]).merged().with_one_per_row(INDICES)?;
    planner.for_each_chunk(COPY, &[x.code(), y.code()], &space, &[])
}

pub(super) fn fill(planner: &mut Planner<'_>, value: f64) -> Planning {
    let y = planner.output(0)?;
    let bits = match y.element {
        Element::F32 => (value as f32).to_bits().into(),
        Element::F16 => f16::from_f32(value as f32).to_bits().into(),
        Element::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        Element::Bool => u64::from(value != 0.0),
        _ => value as i64 as u64,
    };
    fill_with(planner, &y, bits, 0)
}

pub(super) fn arange(planner: &mut Planner<'_>) -> Planning {
    fill_with(planner, &planner.output(0)?, 0, 1)
}

fn fill_with(planner: &mut Planner<'_>, y: &VulkanView, bits: u64, step: u32) -> Planning {
    let space = Space::new(&y.shape, &[Some(y)]).merged();
    planner.for_each_chunk(FILL, &[y.code()], &space, &[bits as u32, (bits >> 32) as u32, step])
}

pub(super) fn gather(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let x = planner.weight(slots::gather::X)?.with_rows_along(axis)?;
    let indices = planner.input(slots::gather::INDICES)?.unsqueezed(1..x.shape.len() - axis)?;
    move_elements(planner, &x, &planner.output(0)?, Some(&indices))
}

pub(super) fn gather_elements(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let x = planner.input(slots::gather_elements::X)?.with_rows_along(axis)?;
    let indices = planner.input(slots::gather_elements::INDICES)?;
    move_elements(planner, &x, &planner.output(0)?, Some(&indices))
}

pub(super) fn scatter(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let y = planner.output(0)?.with_rows_along(axis)?;
    let indices = planner.input(slots::scatter::INDICES)?.unsqueezed(1..y.shape.len() - axis)?;
    move_elements(planner, &planner.input(slots::scatter::X)?, &y, Some(&indices))
}
