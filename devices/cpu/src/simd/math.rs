//! Elementary functions and activations on vectors. All of them pass NaN through.
//!
//! Each keeps its *relative* error small, in the tails too: none forms `1 + erf` or `1 + tanh`.
//!
//! They take several vectors through each step together. One vector's steps are a long dependency
//! chain, and a processor cannot look far enough ahead to overlap the next one's: alone, each takes
//! three times as long.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use tensorhal_hal::Activation;

use super::*;

type Batch<S, const N: usize> = [<S as Simd>::f32s; N];

/// Adding this rounds to a whole number, and leaves that number plus the exponent bias in the
/// lowest bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;
/// ln 2 in two parts, the first short enough that its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

/// Coefficients start with the constant term.
#[inline(always)]
fn polynomial<S: Isa, const N: usize, const TERMS: usize>(
    simd: S,
    x: Batch<S, N>,
    coefficients: [f32; TERMS],
) -> Batch<S, N> {
    let mut sum = [simd.splat(coefficients[TERMS - 1]); N];
    for power in (0..TERMS - 1).rev() {
        sum = lockstep!(|sum, x| sum.mul_add(x, coefficients[power]));
    }
    sum
}

/// Splits `eˣ` into `fraction · 2ⁿ`, and returns the fraction and `n + ROUNDER`.
#[inline(always)]
fn split_exp<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> (Batch<S, N>, Batch<S, N>) {
    // A minimax fit within ±ln 2 / 2 that gives exactly 1 at 0. Its relative error is under 1e-7.
    const FIT: [f32; 6] =
        [1.0, 0.999_999_7, 0.499_991_45, 0.166_676_4, 0.041_898_392, 0.008_290_229];
    let rounded = lockstep!(|x| x.mul_add(LOG2_E, ROUNDER));
    let n = lockstep!(|rounded| rounded - ROUNDER);
    let rest = lockstep!(|n, x| n.mul_add(-LN_2_HIGH, x));
    let rest = lockstep!(|n, rest| n.mul_add(-LN_2_LOW, rest));
    (polynomial(simd, rest, FIT), rounded)
}

/// `2ⁿ`, from `n + ROUNDER` with `n` in `-126..=127`.
#[inline(always)]
fn power_of_two<S: Isa>(rounded: S::f32s) -> S::f32s {
    S::f32s::from_bits(rounded.to_bits() << 23)
}

/// `eˣ` for `x ≤ 0`. Results that would be subnormal, and slow to use, are zero.
#[inline(always)]
pub(crate) fn exp_nonpositive<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> Batch<S, N> {
    let (fraction, rounded) = split_exp(simd, x);
    lockstep!(|x, fraction, rounded| {
        x.simd_lt(-87.0).select(simd.splat(0.0), fraction * power_of_two::<S>(rounded))
    })
}

#[inline(always)]
pub(crate) fn exp<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> Batch<S, N> {
    let x = lockstep!(|x| {
        x.simd_lt(-105.0).select(simd.splat(-105.0), x.simd_gt(89.0).select(simd.splat(89.0), x))
    });
    let (fraction, rounded) = split_exp(simd, x);
    lockstep!(|fraction, rounded| {
        // Two factors reach the subnormals and infinity, which one exponent field cannot.
        let n = rounded - ROUNDER;
        let half = n.mul_add(0.5, ROUNDER);
        fraction * power_of_two::<S>(half) * power_of_two::<S>(n - (half - ROUNDER) + ROUNDER)
    })
}

#[inline(always)]
pub(crate) fn log<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> Batch<S, N> {
    // The series of 2·atanh(s)/s, in powers of s².
    const TAYLOR: [f32; 5] = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];
    // Splits `x` into `fraction · 2ⁿ`, with the fraction between √½ and √2.
    let mut fraction = x;
    let mut n = x;
    for at in 0..N {
        let is_subnormal = x[at].simd_lt(f32::MIN_POSITIVE);
        let bits = is_subnormal.select(x[at] * 8_388_608.0, x[at]).to_bits().cast_signed();
        let exponent = (bits - FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
        fraction[at] = (bits - (exponent << 23)).bitcast();
        n[at] = exponent.to_float();
        n[at] = is_subnormal.select(n[at] - 23.0, n[at]);
    }
    let s = lockstep!(|fraction| (fraction - 1.0) / (fraction + 1.0));
    let series = polynomial(simd, lockstep!(|s| s * s), TAYLOR);
    lockstep!(|x, n, s, series| {
        let ordinary = n.mul_add(LN_2_HIGH, n.mul_add(LN_2_LOW, s * series));
        let positive = x.simd_lt(f32::INFINITY).select(ordinary, x);
        let other = x.simd_eq(0.0).select(simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
        x.simd_gt(0.0).select(positive, other)
    })
}

/// `erfc(|x|)`
#[inline(always)]
fn erfc_of_magnitude<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> Batch<S, N> {
    // A least-squares fit of erfc(z)·exp(z²)/t in t = 1/(1 + 0.4z), at Chebyshev nodes for z in
    // 0..10.1. Its relative error is under 1e-7.
    const FIT: [f32; 9] = [
        0.225_639_13,
        0.226_355_85,
        0.202_535_82,
        0.190_765_46,
        0.086_127_51,
        0.078_477_584,
        0.092_486_046,
        -0.144_520_42,
        0.042_133_074,
    ];
    let t = lockstep!(|x| simd.splat(1.0) / x.abs().mul_add(0.4, 1.0));
    let decay = exp_nonpositive(simd, lockstep!(|x| -x * x));
    let fit = polynomial(simd, t, FIT);
    lockstep!(|fit, t, decay| fit * t * decay)
}

#[inline(always)]
pub(crate) fn erfc<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> Batch<S, N> {
    let tail = erfc_of_magnitude(simd, x);
    lockstep!(|x, tail| x.simd_lt(0.0).select(simd.splat(2.0) - tail, tail))
}

#[inline(always)]
pub(crate) fn erf<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> Batch<S, N> {
    const TAYLOR: [f32; 6] = [1.0, -1.0 / 3.0, 1.0 / 10.0, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0];
    let series = polynomial(simd, lockstep!(|x| x * x), TAYLOR);
    let tail = erfc_of_magnitude(simd, x);
    lockstep!(|x, series, tail| {
        x.abs()
            .simd_lt(0.5)
            .select(series * x * FRAC_2_SQRT_PI, (simd.splat(1.0) - tail).copysign(x))
    })
}

#[inline(always)]
pub(crate) fn tanh<S: Isa, const N: usize>(simd: S, x: Batch<S, N>) -> Batch<S, N> {
    const TAYLOR: [f32; 5] = [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0];
    let series = polynomial(simd, lockstep!(|x| x * x), TAYLOR);
    let decay = exp_nonpositive(simd, lockstep!(|x| x.abs() * -2.0));
    lockstep!(|x, series, decay| {
        let far = ((simd.splat(1.0) - decay) / (decay + 1.0)).copysign(x);
        x.abs().simd_lt(0.3).select(series * x, far)
    })
}

/// `x · sigmoid(gate)`
#[inline(always)]
fn gated<S: Isa, const N: usize>(simd: S, x: Batch<S, N>, gate: Batch<S, N>) -> Batch<S, N> {
    let decay = exp_nonpositive(simd, lockstep!(|gate| -gate.abs()));
    lockstep!(
        |x, gate, decay| x * (gate.simd_lt(0.0).select(decay, simd.splat(1.0)) / (decay + 1.0))
    )
}

/// The terms of the gate of GELU's approximation. The first is 2·√(2/π).
pub(super) const GELU_LINEAR: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
pub(super) const GELU_CUBIC: f32 = GELU_LINEAR * 0.044_715;

/// The activations that [`activate`] knows.
pub(crate) const ACTIVATIONS: [Activation; 6] = {
    use Activation::*;
    [None, Relu, Gelu, GeluTanh, Silu, Tanh]
};

#[simd]
pub(crate) fn activate<S: Isa>(simd: S, activation: Activation, values: &mut [f32]) {
    match activation {
        Activation::Relu => {
            map_batches!(simd, values, |x| lockstep!(|x| x.simd_lt(0.0).select(simd.splat(0.0), x)))
        }
        Activation::Gelu => map_batches!(simd, values, |x| {
            let twice_cdf = erfc(simd, lockstep!(|x| x * -FRAC_1_SQRT_2));
            lockstep!(|x, twice_cdf| x * 0.5 * twice_cdf)
        }),
        Activation::GeluTanh => map_batches!(simd, values, |x| {
            gated(simd, x, lockstep!(|x| (x * x).mul_add(GELU_CUBIC, GELU_LINEAR) * x))
        }),
        Activation::Silu => map_batches!(simd, values, |x| gated(simd, x, x)),
        Activation::Tanh => map_batches!(simd, values, |x| tanh(simd, x)),
        _ => {}
    }
}

/// The larger, or NaN if either is.
#[inline(always)]
pub(crate) fn maximum<V: SimdFloat<S>, S: Simd>(a: V, b: V) -> V {
    (a.simd_gt(b) | a.is_nan()).select(a, b)
}

/// The smaller, or NaN if either is.
#[inline(always)]
pub(crate) fn minimum<V: SimdFloat<S>, S: Simd>(a: V, b: V) -> V {
    (a.simd_lt(b) | a.is_nan()).select(a, b)
}
