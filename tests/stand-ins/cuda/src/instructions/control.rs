//! Branches and barriers.

use stand_in_cuda_bridge::Fault;

use super::Decoder;
use crate::machine::{Action, Mask, Reduction, Tally, lanes_of, trap};
use crate::ptx::{Parsed, Type};

pub(super) fn bra(op: &mut Decoder) -> Parsed<Action> {
    op.hint(&["uni"]);
    let label = op.name()?;
    op.symbols.label(label).map(Action::Branch)
}

pub(super) fn brx(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["idx"])?;
    op.hint(&["uni"]);
    let index = op.source(Type::U32)?;
    let list = op.name()?;
    Ok(Action::Switch(index, op.symbols.labels(list)?))
}

pub(super) fn abort() -> Action {
    Action::step(|_, _, active| {
        trap(Fault::Trap, active.trailing_zeros() as usize, "the kernel gave up".into())
    })
}

pub(super) fn griddepcontrol(op: &mut Decoder) -> Parsed<Action> {
    if op.symbols.target.capability < 90 {
        return Err("`griddepcontrol` needs `.target sm_90` or later".into());
    }
    let waits = op.one_of(&[("wait", true), ("launch_dependents", false)])?;
    Ok(Action::step(move |warp, memory, active| {
        if waits {
            memory.overlap.wait(warp, active);
        } else {
            memory.overlap.launch_dependents(warp, active);
        }
        Ok(())
    }))
}

/// A barrier over part of a block, which has a thread count, is refused.
pub(super) fn bar(op: &mut Decoder) -> Parsed<Action> {
    if op.flag("warp") {
        return warp_barrier(op);
    }
    op.hint(&["cta"]);
    op.hint(&["aligned"]);
    let tally = if op.one_of(&[("sync", false), ("red", true)])? { Some(tally(op)?) } else { None };
    // The barrier's number does not matter, as all threads must be at the same instruction.
    op.immediate()?;
    let reduction = tally.map(|tally| op.predicate().map(|vote| Reduction { vote, tally }));
    reduction.transpose().map(Action::Barrier)
}

fn tally(op: &mut Decoder) -> Parsed<Tally> {
    if op.flag("popc") {
        op.ty(&[Type::U32])?;
        return op.destination().map(Tally::Count);
    }
    let all = op.one_of(&[("and", true), ("or", false)])?;
    op.ty(&[Type::Pred])?;
    op.predicate_destination().map(if all { Tally::All } else { Tally::Any })
}

fn warp_barrier(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["sync"])?;
    let members = op.source(Type::B32)?;
    Ok(Action::collective(members.clone(), move |warp, memory, active| {
        // Several groups of lanes may pass together, each under a mask of its own.
        let mut passed = 0;
        for lane in lanes_of(active) {
            if passed >> lane & 1 == 0 {
                let group = warp.registers.read(&members)[lane] as Mask;
                memory.shared.order.pass_warp_barrier(warp.threads(group));
                passed |= group;
            }
        }
        Ok(())
    }))
}
