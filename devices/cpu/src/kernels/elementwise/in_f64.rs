//! Powers and remainders, whose intermediate values need more bits than an `f32` has.
//!
//! Each is a plain loop without branches, which the compiler vectorises. It leaves NaN where an
//! operand is unusual, and the standard library then does those elements.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use crate::simd::*;

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// 1.5 · 2⁵². A sum with it is rounded to a whole number, which then lies in its low bits.
const ROUNDER: f64 = 6_755_399_441_055_744.0;

#[simd]
pub(super) fn pow<S: Isa>(simd: S, [a, b]: [&[f32]; 2], y: &mut [f32]) {
    for (y, (&a, &b)) in y.iter_mut().zip(a.iter().zip(b)) {
        let magnitude = exp2(f64::from(b) * log2(a.abs().into())) as f32;
        let is_integer = b.floor() == b;
        let is_even = (b * 0.5).floor() * 2.0 == b;
        let is_finite = (a.abs() < f32::INFINITY) & (b.abs() < f32::INFINITY);
        let is_usual = is_finite & ((a > 0.0) | ((a < 0.0) & is_integer));
        let signed = if is_even { magnitude } else { magnitude.copysign(a) };
        *y = if is_usual { signed } else { f32::NAN };
    }
    redo_nans(simd, [a, b], y, f32::powf);
}

#[simd]
pub(super) fn remainder<S: Isa>(simd: S, [a, b]: [&[f32]; 2], y: &mut [f32]) {
    /// Up to 2²⁴, a quotient is floored correctly and its product with the divisor is exact.
    const LARGEST_QUOTIENT: f64 = 16_777_216.0;
    for (y, (&a, &b)) in y.iter_mut().zip(a.iter().zip(b)) {
        let a = f64::from(a);
        let b = f64::from(b);
        let quotient = (a / b).floor();
        *y = if quotient.abs() <= LARGEST_QUOTIENT { (a - quotient * b) as f32 } else { f32::NAN };
    }
    redo_nans(simd, [a, b], y, |a, b| match a % b {
        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    });
}

#[inline(always)]
fn redo_nans<S: Isa>(_: S, [a, b]: [&[f32]; 2], y: &mut [f32], exact: impl Fn(f32, f32) -> f32) {
    if y.iter().fold(false, |found, y| found | y.is_nan()) {
        for (y, (&a, &b)) in y.iter_mut().zip(a.iter().zip(b)).filter(|(y, _)| y.is_nan()) {
            *y = exact(a, b);
        }
    }
}

/// The base-2 logarithm of a positive, normal `x`. The error is within 10⁻¹² of the logarithm of
/// its fraction.
#[inline(always)]
fn log2(x: f64) -> f64 {
    // x = fraction · 2^exponent, with the fraction from √½ to √2.
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let exponent =
        f64::from_bits(ROUNDER.to_bits() + (shifted >> FRACTION_BITS)) - (ROUNDER + 1023.0);
    let fraction = f64::from_bits((shifted & ((1 << FRACTION_BITS) - 1)) + FRAC_1_SQRT_2.to_bits());
    // ln(fraction) = 2 · atanh(s) = 2 · (s + s³/3 + s⁵/5 + …)
    let s = (fraction - 1.0) / (fraction + 1.0);
    let mut series = 0.0;
    for odd in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (s * s) + 1.0 / odd;
    }
    exponent + series * s * (2.0 * LOG2_E)
}

/// Within 10⁻⁹ wherever an `f32` holds the result.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    let x = x.clamp(-300.0, 300.0);
    let rounded = x + (ROUNDER + 1023.0);
    let rest = (x - (rounded - (ROUNDER + 1023.0))) * LN_2;
    let mut series = 0.0;
    for factorial in [40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * rest + 1.0 / factorial;
    }
    series * f64::from_bits(rounded.to_bits() << FRACTION_BITS)
}
