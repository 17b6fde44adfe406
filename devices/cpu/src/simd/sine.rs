//! Sine and cosine. The angle is reduced in `f64`, so that results near zero keep their relative
//! accuracy at the large angles of rotary tables.

use std::f64::consts::FRAC_1_PI;

use super::*;

/// π in two parts, the first short enough that its multiples up to [`LARGEST_ANGLE`] are exact.
const PI_HIGH: f64 = 26_353_589.0 / 8_388_608.0;
const PI_LOW: f64 = 3.178_650_954_705_639e-8;
/// Larger angles need more digits of π, which the standard library has.
const LARGEST_ANGLE: f32 = 16_777_216.0;
/// Adding this rounds to a whole number, and leaves that number in the lowest bits.
const ROUNDER: f64 = (3u64 << 51) as f64;
/// The series of sin(r)/r in powers of r², highest power first. Within ±π/2 its error is under
/// 1e-9.
const TAYLOR: [f64; 7] = [
    1.0 / 6_227_020_800.0,
    -1.0 / 39_916_800.0,
    1.0 / 362_880.0,
    -1.0 / 5040.0,
    1.0 / 120.0,
    -1.0 / 6.0,
    1.0,
];

#[inline(always)]
pub(crate) fn sin<S: Isa>(simd: S, x: &[f32], y: &mut [f32]) {
    shifted_sine(simd, 0.0, f32::sin, x, y);
}

#[inline(always)]
pub(crate) fn cos<S: Isa>(simd: S, x: &[f32], y: &mut [f32]) {
    shifted_sine(simd, 0.5, f32::cos, x, y);
}

/// `sin(x + shift · π)`, which `exact` also gives.
#[simd]
fn shifted_sine<S: Isa>(simd: S, shift: f64, exact: fn(f32) -> f32, x: &[f32], y: &mut [f32]) {
    let mut has_large = false;
    for (y, &x) in y.iter_mut().zip(x) {
        has_large |= x.abs() > LARGEST_ANGLE;
        let x = f64::from(x);
        let rounded = x * FRAC_1_PI + shift + ROUNDER;
        let half_turns = rounded - ROUNDER - shift;
        let rest = x - half_turns * PI_HIGH - half_turns * PI_LOW;
        let series = TAYLOR[1..].iter().fold(TAYLOR[0], |sum, term| sum * (rest * rest) + term);
        // Each half turn changes the sign.
        *y = f64::from_bits((rest * series).to_bits() ^ (rounded.to_bits() << 63)) as f32;
    }
    if has_large {
        for (y, &x) in y.iter_mut().zip(x).filter(|(_, x)| x.abs() > LARGEST_ANGLE) {
            *y = exact(x);
        }
    }
}
