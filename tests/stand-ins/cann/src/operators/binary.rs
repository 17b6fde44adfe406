//! Element-wise functions of several tensors, which broadcast.

use std::iter::zip;

use super::argument::Output;
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Result, modelled, require};
use crate::task::Task;
use crate::tensor::{DType, Scalar, Tensor, common_shape};

/// Broadcasts two inputs of one type. The output must have their common shape, and no larger.
pub(super) fn align(left: &Tensor, right: &Tensor, out: &Tensor) -> Result<(Tensor, Tensor)> {
    let dims = common_shape(&[left.dims(), right.dims()]);
    let aligned = (left.broadcast(&dims)?, right.broadcast(&dims)?);
    out.expect_dims(&dims)?;
    right.expect_unconverted(left.dtype)?;
    Ok(aligned)
}

/// Rounding an `f64` sum, product or quotient of narrower floats gives the IEEE result.
pub(super) fn arithmetic(
    left: Tensor,
    right: Tensor,
    out: Output,
    real: impl Fn(f64, f64) -> f64 + Send + Sync + 'static,
    integer: impl Fn(i64, i64) -> i64 + Send + Sync + 'static,
) -> Result<Task> {
    let (left, right) = align(&left, &right, &out)?;
    out.expect_unconverted(left.dtype)?;
    if out.dtype.is_float() {
        return on_reals(left, right, out, real);
    }
    kernel(move || {
        let results = zip(left.integers()?, right.integers()?).map(|(a, b)| integer(a, b));
        let is_bool = out.dtype == DType::Bool;
        out.write_bits(results.map(|x| if is_bool { u64::from(x != 0) } else { x as u64 }))
    })
}

fn on_reals(
    left: Tensor,
    right: Tensor,
    out: Output,
    function: impl Fn(f64, f64) -> f64 + Send + Sync + 'static,
) -> Result<Task> {
    kernel(move || out.write_reals(zip(left.reals()?, right.reals()?).map(|(a, b)| function(a, b))))
}

/// `left + sign * alpha * right`, with the product rounded on its own.
fn add_scaled(left: Tensor, right: Tensor, alpha: Scalar, sign: i8, out: Output) -> Result<Task> {
    let dtype = left.dtype;
    let castable = dtype.is_float() || !alpha.dtype.is_float();
    require!(castable, BAD_ARGUMENT, "alpha is {:?}, which {dtype:?} cannot hold", alpha.dtype);
    let real = dtype.round(alpha.real()) * f64::from(sign);
    let integer = alpha.integer().wrapping_mul(sign.into());
    let is_exact = real.abs() == 1.0;
    arithmetic(
        left,
        right,
        out,
        move |a, b| a + if is_exact { real * b } else { dtype.round(real * b) },
        move |a, b| a.wrapping_add(integer.wrapping_mul(b)),
    )
}

pub(super) fn add(left: Tensor, right: Tensor, alpha: Scalar, out: Output) -> Result<Task> {
    add_scaled(left, right, alpha, 1, out)
}

pub(super) fn sub(left: Tensor, right: Tensor, alpha: Scalar, out: Output) -> Result<Task> {
    modelled!(left.dtype != DType::Bool, "the difference of booleans");
    add_scaled(left, right, alpha, -1, out)
}

pub(super) fn mul(left: Tensor, right: Tensor, out: Output) -> Result<Task> {
    arithmetic(left, right, out, |a, b| a * b, i64::wrapping_mul)
}

pub(super) fn div(left: Tensor, right: Tensor, out: Output) -> Result<Task> {
    let (left, right) = align(&left, &right, &out)?;
    modelled!(left.dtype.is_float(), "the quotient of {:?} values", left.dtype);
    out.expect_unconverted(left.dtype)?;
    on_reals(left, right, out, |a, b| a / b)
}

/// The kernel has C's special cases, but takes any other power as `exp(b · ln |a|)` in `f32`.
pub(super) fn pow(left: Tensor, right: Tensor, out: Output) -> Result<Task> {
    let (left, right) = align(&left, &right, &out)?;
    modelled!(DType::FLOATS.contains(&left.dtype), "a power of {:?} values", left.dtype);
    out.expect_unconverted(left.dtype)?;
    on_reals(left, right, out, |a, b| {
        let exact = a.powf(b);
        let size = (b as f32 * (a as f32).abs().ln()).exp();
        if exact.is_nan() || size.is_nan() { exact } else { f64::from(size).copysign(exact) }
    })
}

#[derive(Clone, Copy)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

impl Comparison {
    fn apply<T: PartialOrd>(self, left: Vec<T>, right: Vec<T>) -> impl Iterator<Item = u64> {
        zip(left, right).map(move |(a, b)| match self {
            Self::Equal => u64::from(a == b),
            Self::NotEqual => u64::from(a != b),
            Self::Less => u64::from(a < b),
            Self::LessOrEqual => u64::from(a <= b),
        })
    }
}

pub(super) fn compare(left: Tensor, right: Tensor, out: Output, how: Comparison) -> Result<Task> {
    let (left, right) = align(&left, &right, &out)?;
    out.expect_unconverted(DType::Bool)?;
    if left.dtype.is_float() {
        return kernel(move || out.write_bits(how.apply(left.reals()?, right.reals()?)));
    }
    kernel(move || out.write_bits(how.apply(left.integers()?, right.integers()?)))
}

pub(super) fn logical_or(left: Tensor, right: Tensor, out: Output) -> Result<Task> {
    let (left, right) = align(&left, &right, &out)?;
    out.expect_unconverted(DType::Bool)?;
    on_reals(left, right, out, |a, b| f64::from(a != 0.0 || b != 0.0))
}

pub(super) fn select(
    condition: Tensor,
    chosen: Tensor,
    other: Tensor,
    out: Output,
) -> Result<Task> {
    condition.expect_dtype(&[DType::Bool])?;
    out.expect_dims(&common_shape(&[condition.dims(), chosen.dims(), other.dims()]))?;
    chosen.expect_unconverted(out.dtype)?;
    other.expect_unconverted(out.dtype)?;
    let condition = condition.broadcast(out.dims())?;
    let chosen = chosen.broadcast(out.dims())?;
    let other = other.broadcast(out.dims())?;
    kernel(move || {
        let choices = zip(condition.bits()?, zip(chosen.bits()?, other.bits()?));
        out.write_bits(choices.map(|(holds, (a, b))| if holds != 0 { a } else { b }))
    })
}
