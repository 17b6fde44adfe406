//! Element-wise functions of one tensor, computed in `f64` and rounded once, but for the
//! fit that stands for the erf form of GELU.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use std::iter::zip;

use super::argument::Output;
use super::kernel;
use crate::failure::{
    BAD_ARGUMENT, Failure, Result, TILING_FAILED, VECTOR_TIMEOUT, modelled, require,
};
use crate::task::Task;
use crate::tensor::{DType, Tensor};

pub(super) trait Function: Fn(f64) -> f64 + Send + Sync + 'static {}

impl<F: Fn(f64) -> f64 + Send + Sync + 'static> Function for F {}

fn map(input: Tensor, out: Output, function: impl Function) -> Result<Task> {
    kernel(move || out.write_reals(input.reals()?.into_iter().map(&function)))
}

fn signed(
    input: Tensor,
    out: Output,
    real: impl Function,
    integer: fn(i64) -> i64,
) -> Result<Task> {
    out.expect_like(&input)?;
    if input.dtype.is_float() {
        return map(input, out, real);
    }
    kernel(move || out.write_bits(input.integers()?.into_iter().map(|x| integer(x) as u64)))
}

pub(super) fn neg(input: Tensor, out: Output) -> Result<Task> {
    input.expect_dtype(DType::NUMBERS)?;
    signed(input, out, |x| -x, i64::wrapping_neg)
}

pub(super) fn abs(input: Tensor, out: Output) -> Result<Task> {
    signed(input, out, f64::abs, i64::wrapping_abs)
}

/// A function for which the vendor also takes `f64`, and converts other inputs.
pub(super) fn elementary(input: Tensor, out: Output, function: impl Function) -> Result<Task> {
    out.expect_dtype(DType::FLOATS_AND_F64)?;
    out.expect_dims(input.dims())?;
    input.expect_unconverted(out.dtype)?;
    map(input, out, function)
}

/// A function of `f32`, `f16` or `bf16` that converts nothing.
pub(super) fn floats_only(input: Tensor, out: Output, function: impl Function) -> Result<Task> {
    input.expect_dtype(DType::FLOATS)?;
    out.expect_like(&input)?;
    map(input, out, function)
}

pub(super) fn tanh(input: Tensor, out: Output) -> Result<Task> {
    out.expect_dtype(DType::FLOATS)?;
    elementary(input, out, f64::tanh)
}

/// The page warns of a timeout on over a million elements whose last two axes hold under 16.
pub(super) fn log(input: Tensor, out: Output) -> Result<Task> {
    input.expect_rank(1..=8)?;
    out.expect_contiguous()?;
    let innermost: usize = input.dims().iter().rev().take(2).product();
    let times_out = input.count() > 1_000_000 && innermost < 16;
    let task = elementary(input, out, f64::ln)?;
    if times_out {
        return kernel(|| Err(Failure::new(VECTOR_TIMEOUT, "too many short rows")));
    }
    Ok(task)
}

/// Sine and cosine, which are promised only up to 1e7 unless in `f64`.
pub(super) fn periodic(input: Tensor, out: Output, function: impl Function) -> Result<Task> {
    let limit = if input.dtype == DType::F64 { f64::INFINITY } else { 1e7 };
    elementary(input, out, move |x| function(x.clamp(-limit, limit)))
}

/// The erf form as CANN 8.1's kernel has it: `x / (1 + exp(p(x)))` in `f32`, for an odd polynomial
/// `p`. The absolute error is small, but below -5 the relative error grows towards 100%.
fn fitted_gelu(x: f32) -> f32 {
    /// From the 13th power down to the first.
    const COEFFICIENTS: [f64; 7] = [
        -3.512339572e-9,
        2.645266170e-7,
        -7.929488134e-6,
        1.106123840e-4,
        6.518995814e-5,
        -7.266616915e-2,
        -1.595769883,
    ];
    const LARGEST_ARGUMENT: f32 = 5.75;
    let argument = x.min(LARGEST_ARGUMENT);
    let square = argument * argument;
    let [highest, lower @ ..] = COEFFICIENTS.map(|coefficient| coefficient as f32);
    let even_part = lower.iter().fold(highest, |sum, coefficient| sum * square + coefficient);
    x / (1.0 + (even_part * argument).exp())
}

pub(super) fn gelu(input: Tensor, approximate: i64, out: Output) -> Result<Task> {
    require!(matches!(approximate, 0 | 1), BAD_ARGUMENT, "approximate is {approximate}");
    if approximate == 0 {
        return floats_only(input, out, |x| fitted_gelu(x as f32).into());
    }
    floats_only(input, out, |x| {
        let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x);
        x / (1.0 + (-2.0 * inner).exp())
    })
}

/// One of the vendor's two kernels keeps every step in the input's type.
pub(super) fn sigmoid(input: Tensor, out: Output) -> Result<Task> {
    let dtype = input.dtype;
    let step = move |value| dtype.intermediate(value);
    elementary(input, out, move |x| 1.0 / step(1.0 + step((-x).exp())))
}

pub(super) fn logical_not(input: Tensor, out: Output) -> Result<Task> {
    out.expect_dims(input.dims())?;
    modelled!(out.dtype == DType::Bool, "a logical result of type {:?}", out.dtype);
    map(input, out, |x| f64::from(x == 0.0))
}

/// The first half along the axis is the gate. The vendor's kernel computes in `f32`.
pub(super) fn swiglu(x: Tensor, axis: i64, out: Output) -> Result<Task> {
    x.expect_dtype(DType::FLOATS)?;
    let axis = x.axis(axis)?;
    let length = x.dims()[axis];
    let half = x.dims()[axis] / 2;
    require!(length.is_multiple_of(2), TILING_FAILED, "an axis of {length} has no halves");
    let gate = x.narrow(axis, 0, half);
    let up = x.narrow(axis, half, half);
    out.expect_like(&gate)?;
    out.expect_contiguous()?;
    kernel(move || {
        let pairs = zip(gate.singles()?, up.singles()?);
        out.write_reals(pairs.map(|(gate, up)| f64::from(gate / (1.0 + (-gate).exp()) * up)))
    })
}
