//! Moves between registers, and between kinds of address.

use super::Decoder;
use super::lanewise::{each_lane, map, on_registers};
use super::load_store::take_space;
use crate::machine::{Action, Space};
use crate::ptx::{Operand, Parsed, Type};

pub(super) fn mov(op: &mut Decoder) -> Parsed<Action> {
    if op.flag("pred") {
        let result = op.predicate_destination()?;
        let a = op.predicate()?;
        return Ok(on_registers(move |warp, active| {
            warp.registers.set(result, active, warp.registers.test(a));
        }));
    }
    let ty = op.ty(Type::VALUES)?;
    if let Some(Operand::Vector(parts)) = op.peek() {
        return unpack(op, ty, parts.len());
    }
    let result = op.destination()?;
    let Some(Operand::Vector(parts)) = op.peek() else {
        let source = op.source(ty)?;
        op.symbols.usage.copied = Some(source.clone());
        return Ok(map(result, [source], |[a]| a));
    };
    let part = part_type(ty, parts.len())?;
    let parts = op.sources(part, parts.len())?;
    let mask = part.mask();
    let bits = part.bits();
    Ok(on_registers(
        #[inline(always)]
        move |warp, active| {
            let mut whole = [0; _];
            for part in parts.iter().rev() {
                let part = warp.registers.read(part);
                whole = each_lane(|lane| whole[lane] << bits | part[lane] & mask);
            }
            warp.registers.write(result, active, &whole);
        },
    ))
}

fn unpack(op: &mut Decoder, ty: Type, count: usize) -> Parsed<Action> {
    let bits = part_type(ty, count)?.bits();
    let parts = op.destinations(count)?;
    let whole = op.source(ty)?;
    Ok(on_registers(
        #[inline(always)]
        move |warp, active| {
            let mut rest = *warp.registers.read(&whole);
            for &part in &parts {
                warp.registers.write(part, active, &rest);
                rest = each_lane(|lane| rest[lane] >> bits);
            }
        },
    ))
}

fn part_type(whole: Type, count: usize) -> Parsed<Type> {
    match (whole, count) {
        (Type::B16, 2) | (Type::B32, 4) => Ok(Type::B8),
        (Type::B32, 2) | (Type::B64, 4) => Ok(Type::B16),
        (Type::B64, 2) => Ok(Type::B32),
        _ => Err(format!("{whole:?} cannot have {count} parts")),
    }
}

pub(super) fn cvta(op: &mut Decoder) -> Parsed<Action> {
    let from_generic = op.flag("to");
    let space = take_space(op);
    op.ty(&[Type::U64])?;
    if space == Space::Generic {
        return Err("expected a state space".into());
    }
    let shift = if from_generic { space.window().wrapping_neg() } else { space.window() };
    op.unary(move |address: u64| address.wrapping_add(shift))
}
