//! Copies, casts, fills and ranges.

use std::iter::repeat_n;

use super::argument::Output;
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Result, modelled, require};
use crate::task::Task;
use crate::tensor::{DType, Scalar, Tensor};

pub(super) fn copy(target: Output, source: Tensor) -> Result<Task> {
    let source = source.broadcast(target.dims())?;
    kernel(move || {
        let from = source.dtype;
        let to = target.dtype;
        target.write_bits(source.bits()?.into_iter().map(|bits| from.convert(bits, to)))
    })
}

pub(super) fn cast(input: Tensor, dtype: DType, out: Output) -> Result<Task> {
    out.expect_dims(input.dims())?;
    out.expect_unconverted(dtype)?;
    if input.dtype == DType::Bool {
        input.expect_contiguous()?;
    }
    copy(out, input)
}

pub(super) fn fill(target: Output, value: Scalar) -> Result<Task> {
    let bits = value.dtype.convert(value.bits, target.dtype);
    kernel(move || target.write_bits(repeat_n(bits, target.count())))
}

pub(super) fn arange(start: Scalar, end: Scalar, step: Scalar, out: Output) -> Result<Task> {
    out.expect_dtype(DType::NUMBERS)?;
    out.expect_contiguous()?;
    let bounds = [start, end, step];
    if out.dtype.is_float() { real_range(bounds, out) } else { integer_range(bounds, out) }
}

fn real_range(bounds: [Scalar; 3], out: Output) -> Result<Task> {
    let precision = if out.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let round = move |value| precision.round(value);
    let [start, end, step] = bounds.map(|bound| round(bound.real()));
    require!((end - start) * step > 0.0, BAD_ARGUMENT, "{step} does not lead {start} to {end}");
    let count = round(round(end - start) / step).ceil() as usize;
    out.expect_dims(&[count])?;
    kernel(move || out.write_reals((0..count).map(|index| start + round(index as f64 * step))))
}

fn integer_range(bounds: [Scalar; 3], out: Output) -> Result<Task> {
    modelled!(bounds.iter().all(|bound| !bound.dtype.is_float()), "float bounds for integers");
    let [start, end, step] = bounds.map(|bound| i128::from(bound.integer()));
    require!((end - start) * step > 0, BAD_ARGUMENT, "{step} does not lead {start} to {end}");
    let count = end.abs_diff(start).div_ceil(step.unsigned_abs()) as usize;
    out.expect_dims(&[count])?;
    kernel(move || out.write_bits((0..count).map(|index| (start + index as i128 * step) as u64)))
}
