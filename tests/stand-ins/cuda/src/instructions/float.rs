//! Arithmetic on `f32`, and on `f64` with rounding to nearest. Pairs of 16-bit floats have only `fma`.
//!
//! An `.approx` or `.full` form gives the host's result, which is within the documented error.

use super::Decoder;
use super::lanewise::{Scalar, Shareable, map};
use super::rounding::{Brain, Format, Half, Rounding, canonical, flush};
use crate::machine::Action;
use crate::ptx::Parsed;
use crate::ptx::Type::{B32, Bf16x2, F16x2, F32, F64};

/// Takes the type, and says whether it is `f64`.
fn is_double(op: &mut Decoder) -> Parsed<bool> {
    Ok(op.ty(&[F32, F64])? == F64)
}

/// Takes `.ftz` and the operands of an `f32` instruction.
fn single<const N: usize>(
    op: &mut Decoder,
    function: impl Fn([f32; N]) -> f32 + Shareable,
) -> Parsed<Action> {
    let ftz = op.flag("ftz");
    let result = op.destination()?;
    let sources: Vec<_> = (0..N).map(|_| op.source(F32)).collect::<Parsed<_>>()?;
    let sources = sources.try_into().map_err(|_| "too few operands")?;
    let tidy = move |value| if ftz { flush(value) } else { value };
    Ok(map(
        result,
        sources,
        #[inline(always)]
        move |words: [u64; N]| {
            let operands = std::array::from_fn(|index| tidy(f32::from_word(words[index])));
            canonical(tidy(function(operands))).to_word()
        },
    ))
}

/// Takes `.sat` too. `exact` serves the directed roundings, and `nearest` the common case.
fn rounded<const N: usize>(
    op: &mut Decoder,
    rounding: Rounding,
    nearest: impl Fn([f32; N]) -> f32 + Shareable,
    exact: fn(Rounding, [f64; N]) -> f64,
) -> Parsed<Action> {
    let sat = op.flag("sat");
    if rounding == Rounding::Nearest && !sat {
        return single(op, nearest);
    }
    single(op, move |operands: [f32; N]| {
        let value = exact(rounding, operands.map(f64::from));
        f32::from_word(f32::narrow(if sat { saturate(value) } else { value }, rounding))
    })
}

/// Clamps to `[0, 1]`, and makes zero of a NaN.
#[inline(always)]
pub(super) fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// Takes the type and rounding of `add`, `sub` or `mul`. There is none to return for an `f64`.
fn single_rounding(op: &mut Decoder) -> Parsed<Option<Rounding>> {
    if is_double(op)? {
        op.flag("rn");
        return Ok(None);
    }
    Ok(Some(Rounding::take(op).unwrap_or(Rounding::Nearest)))
}

pub(super) fn add(op: &mut Decoder) -> Parsed<Action> {
    match single_rounding(op)? {
        Some(rounding) => rounded(op, rounding, |[a, b]| a + b, |to, [a, b]| to.sum(a, b)),
        None => op.binary(|a: f64, b: f64| a + b),
    }
}

pub(super) fn sub(op: &mut Decoder) -> Parsed<Action> {
    match single_rounding(op)? {
        Some(rounding) => rounded(op, rounding, |[a, b]| a - b, |to, [a, b]| to.sum(a, -b)),
        None => op.binary(|a: f64, b: f64| a - b),
    }
}

pub(super) fn mul(op: &mut Decoder) -> Parsed<Action> {
    match single_rounding(op)? {
        Some(rounding) => rounded(op, rounding, |[a, b]| a * b, |_, [a, b]| a * b),
        None => op.binary(|a: f64, b: f64| a * b),
    }
}

pub(super) fn fma(op: &mut Decoder) -> Parsed<Action> {
    let ty = op.ty(&[F16x2, Bf16x2, F32, F64])?;
    if ty == F32 {
        let rounding = Rounding::take(op).ok_or("expected a rounding")?;
        return rounded(
            op,
            rounding,
            |[a, b, c]| a.mul_add(b, c),
            |to, [a, b, c]| to.sum(a * b, c),
        );
    }
    op.require(&["rn"])?;
    match ty {
        F16x2 => paired_fma::<Half>(op),
        Bf16x2 => paired_fma::<Brain>(op),
        _ => op.ternary(f64::mul_add),
    }
}

/// Each half of a word is worked out alone and rounded once. Subnormals are kept.
fn paired_fma<F: Format>(op: &mut Decoder) -> Parsed<Action> {
    let result = op.destination()?;
    let sources = [op.source(B32)?, op.source(B32)?, op.source(B32)?];
    Ok(map(result, sources, |words: [u64; 3]| {
        let [low, high] = [0, 16].map(|shift| {
            let [a, b, c] = words.map(|word| F::widen(word >> shift & 0xffff));
            F::narrow(Rounding::Nearest.sum(a * b, c), Rounding::Nearest)
        });
        high << 16 | low
    }))
}

pub(super) fn div(op: &mut Decoder) -> Parsed<Action> {
    if is_double(op)? {
        op.require(&["rn"])?;
        return op.binary(|a: f64, b: f64| a / b);
    }
    if op.one_of(&[("approx", true), ("full", false), ("rn", false)])? {
        // This form multiplies by a reciprocal, and loses one that is subnormal.
        return single(
            op,
            |[a, b]| if flush(b.recip()) == 0.0 { a * flush(b.recip()) } else { a / b },
        );
    }
    single(op, |[a, b]| a / b)
}

pub(super) fn rcp(op: &mut Decoder) -> Parsed<Action> {
    let approximate = op.one_of(&[("rn", false), ("approx", true)])?;
    if !is_double(op)? {
        return single(op, |[a]| a.recip());
    }
    if !approximate {
        return op.unary(f64::recip);
    }
    // A first guess for the maths library, which has only the upper 32 bits and no subnormals.
    op.require(&["ftz"])?;
    let coarse = |value: f64| match f64::from_bits(value.to_bits() >> 32 << 32) {
        upper if upper.is_subnormal() => 0f64.copysign(value),
        upper => upper,
    };
    op.unary(move |a: f64| coarse(coarse(a).recip()))
}

pub(super) fn rsqrt(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["approx"])?;
    let exact = |a: f64| a.sqrt().recip();
    if is_double(op)? { op.unary(exact) } else { single(op, move |[a]| exact(a.into()) as f32) }
}

pub(super) fn sqrt(op: &mut Decoder) -> Parsed<Action> {
    op.one_of(&[("rn", ()), ("approx", ())])?;
    if is_double(op)? { op.unary(f64::sqrt) } else { single(op, |[a]| a.sqrt()) }
}

pub(super) fn approximate(op: &mut Decoder, function: fn(f32) -> f32) -> Parsed<Action> {
    op.require(&["approx", "f32"])?;
    single(op, move |[a]| function(a))
}

pub(super) fn abs(op: &mut Decoder) -> Parsed<Action> {
    if is_double(op)? { op.unary(f64::abs) } else { single(op, |[a]| a.abs()) }
}

pub(super) fn neg(op: &mut Decoder) -> Parsed<Action> {
    if is_double(op)? { op.unary(|a: f64| -a) } else { single(op, |[a]| -a) }
}

/// The sign comes first, unlike in C.
pub(super) fn copysign(op: &mut Decoder) -> Parsed<Action> {
    if is_double(op)? {
        op.binary(|sign: f64, magnitude: f64| magnitude.copysign(sign))
    } else {
        op.binary(|sign: f32, magnitude: f32| magnitude.copysign(sign))
    }
}

pub(super) fn min(op: &mut Decoder) -> Parsed<Action> {
    extremum(op, |a, b| a < b || a == b && a.is_sign_negative())
}

pub(super) fn max(op: &mut Decoder) -> Parsed<Action> {
    extremum(op, |a, b| a > b || a == b && a.is_sign_positive())
}

/// A NaN loses to a number, unless the instruction says `.NaN`.
fn extremum(op: &mut Decoder, beats: impl Fn(f64, f64) -> bool + Shareable) -> Parsed<Action> {
    if is_double(op)? {
        return op.binary(move |a: f64, b: f64| if beats(a, b) || b.is_nan() { a } else { b });
    }
    let nan_wins = op.flag("NaN");
    single(op, move |[a, b]| {
        let by_default = if nan_wins { a.is_nan() } else { b.is_nan() };
        if beats(a.into(), b.into()) || by_default { a } else { b }
    })
}
