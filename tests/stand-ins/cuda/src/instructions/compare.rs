//! Making predicates, and selecting by them.

use std::num::FpCategory;

use super::Decoder;
use super::lanewise::{Scalar, Shareable, each_lane, lanes_where, on_registers, with_integer};
use super::rounding::flush;
use crate::machine::{Action, Mask, Predicate};
use crate::ptx::{Parsed, Type};

// A comparison is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

const ORDERED: &[(&str, u8)] = &[
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
];
const UNSIGNED_ONLY: &[(&str, u8)] =
    &[("lo", LESS), ("ls", LESS | EQUAL), ("hi", GREATER), ("hs", GREATER | EQUAL)];
const FLOAT_ONLY: &[(&str, u8)] = &[
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

type Combine = fn(Mask, Mask) -> Mask;

const AND: Combine = |a, b| a & b;
const COMBINATIONS: &[(&str, Combine)] =
    &[("and", AND), ("or", |a, b| a | b), ("xor", |a, b| a ^ b)];

pub(super) fn setp(op: &mut Decoder) -> Parsed<Action> {
    let ty = op.ty(Type::VALUES)?;
    let special = match ty {
        _ if ty.is_float() => op.option(FLOAT_ONLY),
        _ if ty.is_signed() => None,
        _ => op.option(UNSIGNED_ONLY),
    };
    let outcomes = special.map_or_else(|| op.one_of(ORDERED), Ok)?;
    match ty {
        Type::F32 if op.flag("ftz") => compare(op, ty, outcomes, |a| flush(f32::from_word(a))),
        Type::F32 => compare(op, ty, outcomes, f32::from_word),
        Type::F64 => compare(op, ty, outcomes, f64::from_word),
        _ => with_integer!(ty, T => compare(op, ty, outcomes, T::from_word)),
    }
}

/// Takes `p|q, a, b, c`, in which `q` and `c` are optional. `q` gets the opposite comparison.
fn compare<T: Scalar>(
    op: &mut Decoder,
    ty: Type,
    outcomes: u8,
    value: impl Fn(u64) -> T + Shareable,
) -> Parsed<Action> {
    let (result, opposite) = op.name_and_predicate()?;
    let result = op.symbols.predicate(result)?;
    let a = op.source(ty)?;
    let b = op.source(ty)?;
    let (combine, other) = match op.option(COMBINATIONS) {
        Some(combine) => (combine, op.predicate()?),
        None => (AND, Predicate::TRUE),
    };
    let [less, equal, greater, unordered] =
        [LESS, EQUAL, GREATER, UNORDERED].map(|outcome| outcomes & outcome != 0);
    Ok(on_registers(
        #[inline(always)]
        move |warp, active| {
            let registers = &mut warp.registers;
            let a = registers.read(&a);
            let b = registers.read(&b);
            let other = registers.test(other);
            let holds = lanes_where(|lane| {
                let a = value(a[lane]);
                let b = value(b[lane]);
                let ordered = (a < b) | (a == b) | (a > b);
                less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & !ordered
            });
            registers.set(result, active, combine(holds, other));
            registers.set(opposite, active, combine(!holds, other));
        },
    ))
}

pub(super) fn testp(op: &mut Decoder) -> Parsed<Action> {
    use FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    let classes: &[FpCategory] = op.one_of(&[
        ("finite", &[Zero, Subnormal, Normal][..]),
        ("infinite", &[Infinite]),
        ("number", &[Zero, Subnormal, Normal, Infinite]),
        ("notanumber", &[Nan]),
        // PTX counts zero as normal.
        ("normal", &[Zero, Normal]),
        ("subnormal", &[Subnormal]),
    ])?;
    let ty = op.ty(&[Type::F32, Type::F64])?;
    let classify = move |word| match ty {
        Type::F32 => f32::from_word(word).classify(),
        _ => f64::from_word(word).classify(),
    };
    let result = op.predicate_destination()?;
    let a = op.source(ty)?;
    Ok(on_registers(move |warp, active| {
        let a = warp.registers.read(&a);
        let holds = lanes_where(|lane| classes.contains(&classify(a[lane])));
        warp.registers.set(result, active, holds);
    }))
}

pub(super) fn selp(op: &mut Decoder) -> Parsed<Action> {
    let ty = op.ty(Type::VALUES)?;
    let result = op.destination()?;
    let a = op.source(ty)?;
    let b = op.source(ty)?;
    let test = op.predicate()?;
    Ok(on_registers(
        #[inline(always)]
        move |warp, active| {
            let registers = &mut warp.registers;
            let a = registers.read(&a);
            let b = registers.read(&b);
            let test = registers.test(test);
            let values = each_lane(|lane| {
                let take_a = (u64::from(test) >> lane & 1).wrapping_neg();
                a[lane] & take_a | b[lane] & !take_a
            });
            registers.write(result, active, &values);
        },
    ))
}
