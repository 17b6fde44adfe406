//! Logic, shifts and bit fields.

use super::Decoder;
use super::lanewise::{Shareable, map, on_registers};
use crate::machine::{Action, Mask};
use crate::ptx::Type::{B16, B32, B64, Pred, S16, S32, S64, U16, U32, U64};
use crate::ptx::{Parsed, Type};

const LOGICAL: &[Type] = &[Pred, B16, B32, B64];

pub(super) fn logic(
    op: &mut Decoder,
    function: impl Fn(u64, u64) -> u64 + Shareable,
) -> Parsed<Action> {
    if op.ty(LOGICAL)? != Pred {
        return op.binary(function);
    }
    let result = op.predicate_destination()?;
    let a = op.predicate()?;
    let b = op.predicate()?;
    Ok(on_registers(move |warp, active| {
        let values = function(warp.registers.test(a).into(), warp.registers.test(b).into());
        warp.registers.set(result, active, values as Mask);
    }))
}

pub(super) fn not(op: &mut Decoder) -> Parsed<Action> {
    if op.ty(LOGICAL)? != Pred {
        return op.unary(|a: u64| !a);
    }
    let result = op.predicate_destination()?;
    let a = op.predicate()?;
    Ok(on_registers(move |warp, active| {
        warp.registers.set(result, active, warp.registers.test(!a))
    }))
}

pub(super) fn lop3(op: &mut Decoder) -> Parsed<Action> {
    op.ty(&[B32])?;
    let result = op.destination()?;
    let sources = [op.source(B32)?, op.source(B32)?, op.source(B32)?];
    let table = op.immediate()?;
    Ok(map(result, sources, move |[a, b, c]| {
        let agrees = |word: u64, bit: u64| if bit == 0 { !word } else { word };
        let true_rows = (0..8).filter(|row| table >> row & 1 == 1);
        true_rows.fold(0, |d, row| d | agrees(a, row & 4) & agrees(b, row & 2) & agrees(c, row & 1))
    }))
}

/// Amounts beyond the width shift everything out, where a CPU would wrap them.
pub(super) fn shl(op: &mut Decoder) -> Parsed<Action> {
    op.ty(Type::BITS)?;
    op.binary(u64::unbounded_shl)
}

pub(super) fn shr(op: &mut Decoder) -> Parsed<Action> {
    let ty = op.ty(&[B16, B32, B64, U16, U32, U64, S16, S32, S64])?;
    let extend = ty.extender();
    if ty.is_signed() {
        op.binary(move |a: u64, amount: u32| extend(a).cast_signed().unbounded_shr(amount))
    } else {
        op.binary(move |a: u64, amount: u32| extend(a).unbounded_shr(amount))
    }
}

pub(super) fn shf(op: &mut Decoder) -> Parsed<Action> {
    let left = op.one_of(&[("l", true), ("r", false)])?;
    let clamp = op.one_of(&[("clamp", true), ("wrap", false)])?;
    op.ty(&[B32])?;
    op.ternary(move |low: u32, high: u32, amount: u32| {
        let amount = if clamp { amount.min(32) } else { amount % 32 };
        let both = u64::from(high) << 32 | u64::from(low);
        if left { both << amount >> 32 } else { both >> amount }
    })
}

fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

pub(super) fn bfe(op: &mut Decoder) -> Parsed<Action> {
    let ty = op.ty(&[U32, U64, S32, S64])?;
    let extend = ty.extender();
    let signed = ty.is_signed();
    op.ternary(move |a: u64, start: u32, length: u32| {
        let start = start & 0xff;
        let field = ones(length & 0xff);
        if !signed {
            return extend(a).unbounded_shr(start) & field;
        }
        let value = extend(a).cast_signed().unbounded_shr(start).cast_unsigned() & field;
        let sign = field ^ field >> 1;
        (value ^ sign).wrapping_sub(sign)
    })
}

pub(super) fn bfi(op: &mut Decoder) -> Parsed<Action> {
    let ty = op.ty(&[B32, B64])?;
    let result = op.destination()?;
    let sources = [op.source(ty)?, op.source(ty)?, op.source(U32)?, op.source(U32)?];
    Ok(map(result, sources, |[value, base, start, length]| {
        let start = start as u32 & 0xff;
        let field = ones(length as u32 & 0xff).unbounded_shl(start);
        base & !field | value.unbounded_shl(start) & field
    }))
}

pub(super) fn prmt(op: &mut Decoder) -> Parsed<Action> {
    op.ty(&[B32])?;
    op.ternary(|low: u32, high: u32, selectors: u32| {
        let both = u64::from(high) << 32 | u64::from(low);
        u32::from_le_bytes(std::array::from_fn(|position| {
            let selector = selectors >> (4 * position);
            let byte = (both >> (8 * (selector & 7))) as u8;
            // The selector's top bit asks for the byte's sign instead.
            if selector & 8 == 0 { byte } else { (byte.cast_signed() >> 7).cast_unsigned() }
        }))
    })
}

pub(super) fn popc(op: &mut Decoder) -> Parsed<Action> {
    let mask = op.ty(&[B32, B64])?.mask();
    op.unary(move |a: u64| (a & mask).count_ones())
}

pub(super) fn clz(op: &mut Decoder) -> Parsed<Action> {
    let ty = op.ty(&[B32, B64])?;
    op.unary(move |a: u64| (a & ty.mask()).leading_zeros() - (64 - ty.bits()))
}

pub(super) fn brev(op: &mut Decoder) -> Parsed<Action> {
    let unused = 64 - op.ty(&[B32, B64])?.bits();
    op.unary(move |a: u64| a.reverse_bits() >> unused)
}

pub(super) fn bfind(op: &mut Decoder) -> Parsed<Action> {
    let from_top = op.flag("shiftamt");
    let ty = op.ty(&[U32, U64])?;
    op.unary(move |a: u64| match (a & ty.mask()).checked_ilog2() {
        Some(position) if from_top => ty.bits() - 1 - position,
        position => position.unwrap_or(u32::MAX),
    })
}
