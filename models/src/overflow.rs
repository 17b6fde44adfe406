//! Detects casts that would turn a finite weight into infinity. The checks look at the input
//! values, because some devices saturate instead of producing infinity.

use tensorhal::{Context, DType, Quantization, Tensor, f16};

use crate::Result;
use crate::error::require;

/// The smallest magnitude that rounds to infinity: half an ULP beyond the largest finite value.
pub(crate) fn limit(dtype: DType) -> f64 {
    let beyond = |exponent, bits: i32| 2f64.powi(exponent) * (1.0 - 2f64.powi(-bits - 1));
    match dtype {
        DType::F16 => beyond(16, 11),
        DType::BF16 => beyond(128, 8),
        DType::F32 => beyond(128, 24),
        _ => f64::INFINITY,
    }
}

/// Fails if `magnitude`, the largest finite one in the tensor called `name`, is too large for
/// `dtype`.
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

/// As [`check_magnitude`], for what `blocks` decode to. Only their scales are read, unless one is
/// far larger than a trained model has.
pub(crate) fn check_blocks(
    name: &str,
    scheme: Quantization,
    blocks: &[u8],
    dtype: DType,
) -> Result<()> {
    /// A bound on the ratio of a decoded value to its block's larger scale.
    const MAX_VALUE_PER_SCALE: f64 = 4096.0;
    let safe_scale = limit(dtype) / MAX_VALUE_PER_SCALE;
    if safe_scale > f16::MAX.to_f64() {
        return Ok(());
    }
    let scales = match scheme {
        Quantization::Q8_0 | Quantization::Q4_0 | Quantization::Q5_0 => 0..2,
        Quantization::Q6K => scheme.block_bytes() - 2..scheme.block_bytes(),
        _ => 0..4,
    };
    // Without the sign bit, floats sort in the same order as their bit patterns.
    let safe_bits = f16::from_f64(safe_scale / 2.0).to_bits();
    let is_safe = |scale: &[u8; 2]| u16::from_le_bytes(*scale) & !(1 << 15) <= safe_bits;
    let mut each = blocks.chunks_exact(scheme.block_bytes());
    if each.all(|block| block[scales.clone()].as_chunks().0.iter().all(is_safe)) {
        return Ok(());
    }
    let cpu = tensorhal::open("cpu")?;
    let shape = [blocks.len() / scheme.block_bytes(), scheme.block_elements()];
    check_tensor(&cpu, name, &cpu.quantized_from_bytes(&shape, DType::F32, scheme, blocks)?, dtype)
}
