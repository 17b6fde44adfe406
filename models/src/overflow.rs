//! Casts that would turn a finite weight into infinity. They are found from the values that go in,
//! because some devices saturate instead.

use tensorhal::{Context, DType, Tensor};

use crate::Result;
use crate::error::require;

/// The least magnitude that rounds to infinity: half a step beyond the largest number.
pub(crate) fn limit(dtype: DType) -> f64 {
    let beyond = |exponent, bits: i32| 2f64.powi(exponent) * (1.0 - 2f64.powi(-bits - 1));
    match dtype {
        DType::F16 => beyond(16, 11),
        DType::BF16 => beyond(128, 8),
        DType::F32 => beyond(128, 24),
        _ => f64::INFINITY,
    }
}

/// Fails if `magnitude`, the largest finite one in the tensor called `name`, is too large for `dtype`.
pub(crate) fn check_magnitude(name: &str, magnitude: f64, dtype: DType) -> Result<()> {
    require!(
        magnitude < limit(dtype),
        "{name} holds a value of magnitude {magnitude:.3e}, which overflows {dtype}"
    );
    Ok(())
}

/// As [`check_magnitude`], for a tensor on `context`'s device.
pub(crate) fn check_tensor(
    context: &Context,
    name: &str,
    tensor: &Tensor,
    dtype: DType,
) -> Result<()> {
    if !tensor.dtype().is_float() || tensor.is_empty() || limit(tensor.dtype()) <= limit(dtype) {
        return Ok(());
    }
    let magnitudes = context.abs(&context.contiguous(tensor)?)?.reshape(&[tensor.elements()])?;
    let [zero, infinity] =
        [0.0, f64::INFINITY].map(|value| context.full(&[], tensor.dtype(), value));
    let finite = context.select(&context.less(&magnitudes, &infinity?)?, &magnitudes, &zero?)?;
    check_magnitude(name, context.max(&finite, 0)?.to_f32_vec()?[0].into(), dtype)
}
