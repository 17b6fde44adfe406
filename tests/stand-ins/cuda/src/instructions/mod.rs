//! The instruction set. Each mnemonic has a function that takes the modifiers and operands it
//! knows from a [`Decoder`] and returns what the instruction does. Whatever it leaves is refused.

mod async_copy;
mod bits;
mod compare;
mod control;
mod convert;
mod decoder;
mod descriptor;
mod float;
mod integer;
mod lanewise;
mod load_store;
mod matrix;
mod moves;
mod rounding;
mod warp_wide;
mod warpgroup;

use decoder::Decoder;

use crate::machine::{Action, Instruction};
use crate::ptx::{Parsed, Statement, Symbols};

pub(crate) fn decode<'a>(
    statement: &Statement<'a>,
    symbols: &mut Symbols<'a>,
) -> Parsed<Instruction> {
    let Statement { line, text, .. } = *statement;
    let mut decoder = Decoder::new(statement, symbols);
    let mut instruction = || {
        let guard = decoder.guard()?;
        let action = action(&mut decoder)?;
        let usage = decoder.usage();
        decoder.finish().map(|()| Instruction { guard, action, usage, line, text: text.into() })
    };
    instruction().map_err(|why| format!("line {line}, `{text}`: {why}"))
}

fn action(op: &mut Decoder) -> Parsed<Action> {
    let float = op.has_float_type();
    match op.mnemonic {
        "abs" if float => float::abs(op),
        "add" if float => float::add(op),
        "copysign" => float::copysign(op),
        "cos" => float::approximate(op, f32::cos),
        "div" if float => float::div(op),
        "ex2" => float::approximate(op, f32::exp2),
        "fma" => float::fma(op),
        "lg2" => float::approximate(op, f32::log2),
        "max" if float => float::max(op),
        "min" if float => float::min(op),
        "mul" if float => float::mul(op),
        "neg" if float => float::neg(op),
        "rcp" => float::rcp(op),
        "rsqrt" => float::rsqrt(op),
        "sin" => float::approximate(op, f32::sin),
        "sqrt" => float::sqrt(op),
        "sub" if float => float::sub(op),
        "tanh" => float::approximate(op, f32::tanh),

        "abs" => integer::abs(op),
        "add" => integer::wrapping(op, u64::wrapping_add),
        "div" => integer::div(op),
        "mad" => integer::mad(op),
        "max" => integer::max(op),
        "min" => integer::min(op),
        "mul" => integer::mul(op),
        "neg" => integer::neg(op),
        "rem" => integer::rem(op),
        "sub" => integer::wrapping(op, u64::wrapping_sub),

        "and" => bits::logic(op, |a, b| a & b),
        "bfe" => bits::bfe(op),
        "bfi" => bits::bfi(op),
        "bfind" => bits::bfind(op),
        "brev" => bits::brev(op),
        "clz" => bits::clz(op),
        "lop3" => bits::lop3(op),
        "not" => bits::not(op),
        "or" => bits::logic(op, |a, b| a | b),
        "popc" => bits::popc(op),
        "prmt" => bits::prmt(op),
        "shf" => bits::shf(op),
        "shl" => bits::shl(op),
        "shr" => bits::shr(op),
        "xor" => bits::logic(op, |a, b| a ^ b),

        "selp" => compare::selp(op),
        "setp" => compare::setp(op),
        "testp" => compare::testp(op),

        "cvt" => convert::cvt(op),
        "cvta" => moves::cvta(op),
        "mov" => moves::mov(op),

        "cp" => async_copy::cp(op),
        "ld" => load_store::ld(op),
        "prefetch" => load_store::prefetch(op),
        "st" => load_store::st(op),

        "bar" | "barrier" => control::bar(op),
        "bra" => control::bra(op),
        "brx" => control::brx(op),
        "exit" | "ret" => Ok(Action::Exit),
        "griddepcontrol" => control::griddepcontrol(op),
        "trap" => Ok(control::abort()),

        "activemask" => warp_wide::activemask(op),
        "shfl" => warp_wide::shfl(op),
        "vote" => warp_wide::vote(op),

        "ldmatrix" => matrix::ldmatrix(op),
        "mma" => matrix::mma(op),

        "fence" => warpgroup::fence(op),
        "wgmma" => warpgroup::wgmma(op),

        other => Err(format!("unknown instruction `{other}`")),
    }
}
