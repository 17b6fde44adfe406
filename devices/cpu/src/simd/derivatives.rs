//! The derivatives of the activations. Like the activations, they keep their accuracy in the tails.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorhal_hal::Activation;

use super::math::{GELU_CUBIC, GELU_LINEAR, erfc, exp_nonpositive};
use super::*;

/// The standard normal density at 0, which is 1/√(2π).
const PEAK_DENSITY: f32 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// Replaces `values` with the derivative there of one of [`math::ACTIVATIONS`].
#[simd]
pub(crate) fn differentiate<S: Isa>(simd: S, activation: Activation, values: &mut [f32]) {
    let zero = simd.splat(0.0);
    let one = simd.splat(1.0);
    match activation {
        Activation::Relu => each_vector!(simd, 0..values.len(), |span| {
            span.store(values, span.load(values).simd_gt(0.0).select(one, zero))
        }),
        Activation::Gelu => map_batches!(simd, values, |x| {
            let twice_cdf = erfc(simd, lockstep!(|x| x * -FRAC_1_SQRT_2));
            let bell = exp_nonpositive(simd, lockstep!(|x| x * x * -0.5));
            lockstep!(|x, bell, twice_cdf| (x * PEAK_DENSITY).mul_add(bell, twice_cdf * 0.5))
        }),
        // Both are `x · sigmoid(gate)`.
        Activation::GeluTanh | Activation::Silu => {
            let is_silu = activation == Activation::Silu;
            let (linear, cubic) = if is_silu { (1.0, 0.0) } else { (GELU_LINEAR, GELU_CUBIC) };
            map_batches!(simd, values, |x| {
                let gate = lockstep!(|x| (x * cubic).mul_add(x, linear) * x);
                let decay = exp_nonpositive(simd, lockstep!(|gate| -gate.abs()));
                lockstep!(|x, gate, decay| {
                    // `x` times the gate's derivative, which overflows only where `decay` is 0 and
                    // the term is dropped.
                    let rise = (x * (3.0 * cubic)).mul_add(x, linear) * x;
                    let reciprocal = one / (decay + 1.0);
                    let bend = decay.simd_eq(0.0).select(zero, rise * decay * reciprocal);
                    (gate.simd_lt(0.0).select(decay, one) + bend) * reciprocal
                })
            })
        }
        Activation::Tanh => map_batches!(simd, values, |x| {
            let decay = exp_nonpositive(simd, lockstep!(|x| x.abs() * -2.0));
            lockstep!(|decay| decay * 4.0 / ((decay + 1.0) * (decay + 1.0)))
        }),
        _ => values.fill(1.0),
    }
}
