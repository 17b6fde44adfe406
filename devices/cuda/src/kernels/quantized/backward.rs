//! `x · weight`, as a backward pass needs it. The sum runs across the weight's lines, so the bands
//! that are decoded are of its columns, and each gives finished columns of the result.

use tensorhal_hal::TensorDesc;

use super::{NOT_A_WEIGHT, Weight, bands, copies};
use crate::decline::Planning;
use crate::kernels::matmul::multiply;
use crate::parameters::GROUP;
use crate::sequence::Planner;

pub(super) fn plan(planner: &mut Planner<'_>, weight: Weight) -> Planning {
    let x = planner.input(0)?;
    let y = planner.output(0)?;
    let dtype = planner.desc.input(0).ok_or(NOT_A_WEIGHT)?.dtype();
    let lines = weight.lines();
    let width = weight.groups() * GROUP;
    bands(planner, width, dtype.bytes_for(lines), weight.block_elements()).try_for_each(|band| {
        planner.with_scoped_scratch(|planner| {
            let b = planner.scratch_view(&TensorDesc::contiguous(dtype, &[lines, band.len()])?)?;
            copies::decode(planner, weight.columns(&band), None, 0, &b)?;
            multiply(planner, x.clone(), b, y.columns(band.start, band.len())?)
        })
    })
}
