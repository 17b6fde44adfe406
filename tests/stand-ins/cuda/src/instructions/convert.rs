//! Conversions. Floats pass through `f64`, which holds every format exactly.

use super::Decoder;
use super::float::saturate;
use super::lanewise::{Scalar, map};
use super::rounding::{Brain, Format, Half, Rounding, flush, round_to_odd};
use crate::machine::Action;
use crate::ptx::Type::*;
use crate::ptx::{Parsed, Type};

const SOURCES: &[Type] = &[U8, U16, U32, U64, S8, S16, S32, S64, F16, Bf16, F32, F64];
const RESULTS: &[Type] =
    &[U8, U16, U32, U64, S8, S16, S32, S64, F16, Bf16, F32, F64, F16x2, Bf16x2];

/// Evaluates an expression with `$f` as the [`Format`] of a float type.
macro_rules! with_format {
    ($ty:expr, $f:ident => $body:expr) => {
        match $ty {
            F16 => with_format!(@ $f = Half, $body),
            Bf16 => with_format!(@ $f = Brain, $body),
            F32 => with_format!(@ $f = f32, $body),
            _ => with_format!(@ $f = f64, $body),
        }
    };
    (@ $f:ident = $format:ty, $body:expr) => {{
        type $f = $format;
        $body
    }};
}

pub(super) fn cvt(op: &mut Decoder) -> Parsed<Action> {
    let to = op.ty(RESULTS)?;
    let from = op.ty(SOURCES)?;
    match (to, from) {
        (F16x2, F32) => pack::<Half>(op),
        (Bf16x2, F32) => pack::<Brain>(op),
        (F16x2 | Bf16x2, _) => Err("a pair is made from `.f32` values".into()),
        _ if to.is_float() && from.is_float() => {
            with_format!(to, To => {
                with_format!(from, From => between_floats::<To, From>(op, to, from))
            })
        }
        _ if to.is_float() => with_format!(to, To => integer_to_float::<To>(op, to, from)),
        _ if from.is_float() => with_format!(from, From => float_to_integer::<From>(op, to, from)),
        _ => between_integers(op, to, from),
    }
}

/// The least and greatest values of an integer type.
fn range(ty: Type) -> (i64, u64) {
    let greatest = ty.mask() >> u32::from(ty.is_signed());
    (if ty.is_signed() { !greatest.cast_signed() } else { 0 }, greatest)
}

fn exact_value(word: u64, ty: Type) -> i128 {
    let word = ty.extender()(word);
    if ty.is_signed() { word.cast_signed().into() } else { word.into() }
}

fn between_integers(op: &mut Decoder, to: Type, from: Type) -> Parsed<Action> {
    if op.flag("sat") {
        let (least, greatest) = range(to);
        return op.unary(move |a| exact_value(a, from).clamp(least.into(), greatest.into()) as u64);
    }
    let read = from.extender();
    let write = to.extender();
    op.unary(move |a| write(read(a)))
}

fn integer_to_float<To: Format>(op: &mut Decoder, to: Type, from: Type) -> Parsed<Action> {
    let rounding = Rounding::take(op).ok_or("expected a rounding")?;
    let extend = from.extender();
    match to {
        _ if from.bits() < 64 => op.unary(move |a| To::narrow(extend(a) as i64 as f64, rounding)),
        F64 if rounding == Rounding::Nearest => op.unary(move |a| exact_value(a, from) as f64),
        F64 => Err("unknown with a directed rounding".into()),
        _ => op.unary(move |a| {
            let exact = exact_value(a, from);
            let nearest = exact as f64;
            To::narrow(round_to_odd(nearest, (exact - nearest as i128) as f64), rounding)
        }),
    }
}

#[inline(always)]
fn flush_if(ftz: bool, word: u64) -> u64 {
    if ftz { flush(f32::from_word(word)).to_word() } else { word }
}

/// Always saturates, with or without `.sat`.
fn float_to_integer<From: Format>(op: &mut Decoder, to: Type, from: Type) -> Parsed<Action> {
    let rounding = Rounding::take_integral(op).ok_or("expected an integer rounding")?;
    let ftz = from == F32 && op.flag("ftz");
    op.flag("sat");
    let (least, greatest) = range(to);
    let of_nan =
        if from == F64 || to.bits() == 64 { to.extender()(1 << (to.bits() - 1)) } else { 0 };
    Ok(map(op.destination()?, [op.source(from)?], move |[a]| {
        match rounding.to_integer(From::widen(flush_if(ftz, a))) {
            value if value.is_nan() => of_nan,
            value if value < 0.0 => (value as i64).max(least).cast_unsigned(),
            value => (value as u64).min(greatest),
        }
    }))
}

fn between_floats<To: Format, From: Format>(
    op: &mut Decoder,
    to: Type,
    from: Type,
) -> Parsed<Action> {
    let integral = if to == from { Rounding::take_integral(op) } else { None };
    let rounding = if to != from && to.bits() <= from.bits() {
        Rounding::take(op).ok_or("expected a rounding")?
    } else {
        Rounding::Nearest
    };
    let ftz = (to == F32 || from == F32) && op.flag("ftz");
    let sat = op.flag("sat");
    let result = op.destination()?;
    let sources = [op.source(from)?];
    if integral.is_none() && rounding == Rounding::Nearest && !ftz && !sat {
        return Ok(map(
            result,
            sources,
            #[inline(always)]
            |[a]| To::narrow(From::widen(a), Rounding::Nearest),
        ));
    }
    Ok(map(
        result,
        sources,
        #[inline(always)]
        move |[a]| {
            let value = From::widen(flush_if(ftz && from == F32, a));
            let value =
                if let Some(integral) = integral { integral.to_integer(value) } else { value };
            let value = if sat { saturate(value) } else { value };
            flush_if(ftz && to == F32, To::narrow(value, rounding))
        },
    ))
}

/// The first source goes to the upper half.
fn pack<To: Format>(op: &mut Decoder) -> Parsed<Action> {
    let rounding = op.one_of(&[("rn", Rounding::Nearest), ("rz", Rounding::Zero)])?;
    Ok(map(
        op.destination()?,
        [op.source(F32)?, op.source(F32)?],
        #[inline(always)]
        move |[high, low]| {
            To::narrow(f32::widen(high), rounding) << 16 | To::narrow(f32::widen(low), rounding)
        },
    ))
}
