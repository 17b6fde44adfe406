//! Exchanges among the lanes of a warp.

use stand_in_cuda_bridge::Fault;

use super::Decoder;
use super::lanewise::{Shareable, each_lane, lanes_where, on_registers};
use crate::machine::{Action, Mask, WARP, lanes_of, trap};
use crate::ptx::Parsed;
use crate::ptx::Type::{B32, Pred};

pub(super) fn activemask(op: &mut Decoder) -> Parsed<Action> {
    op.ty(&[B32])?;
    let result = op.destination()?;
    Ok(on_registers(move |warp, active| {
        warp.registers.write(result, active, &[active.into(); WARP])
    }))
}

/// What a lane's operands `b` and `c` say.
struct Route {
    lane: i32,
    /// A distance, lane number or pattern.
    selector: i32,
    /// The bits of a lane number that name its segment.
    segment: i32,
    /// The furthest lane that may be read.
    bound: i32,
}

impl Route {
    fn at_most_bound(&self, source: i32) -> Option<i32> {
        (source <= self.bound).then_some(source)
    }
}

pub(super) fn shfl(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["sync", "b32"])?;
    if op.flag("up") {
        shuffle(op, |it| Some(it.lane - it.selector).filter(|&source| source >= it.bound))
    } else if op.flag("down") {
        shuffle(op, |it| it.at_most_bound(it.lane + it.selector))
    } else if op.flag("bfly") {
        shuffle(op, |it| it.at_most_bound(it.lane ^ it.selector))
    } else {
        op.require(&["idx"])?;
        shuffle(op, |it| it.at_most_bound(it.lane & it.segment | it.selector & !it.segment))
    }
}

/// A lane whose source is out of range keeps its own value.
fn shuffle(
    op: &mut Decoder,
    source_of: impl Fn(Route) -> Option<i32> + Shareable,
) -> Parsed<Action> {
    let (result, in_range) = op.name_and_predicate()?;
    let result = op.symbols.register(result)?;
    let operands = [op.source(B32)?, op.source(B32)?, op.source(B32)?, op.source(B32)?];
    Ok(Action::collective(operands[3].clone(), move |warp, _, active| {
        let [value, b, c, members] = operands.each_ref().map(|it| warp.registers.read(it));
        let mut values = [0; WARP];
        let mut found = 0;
        for lane in lanes_of(active) {
            let [selector, clamp, segment] =
                [b[lane], c[lane], c[lane] >> 8].map(|it| it as i32 & 31);
            let bound = lane as i32 & segment | clamp & !segment;
            let source = source_of(Route { lane: lane as i32, selector, segment, bound });
            found |= Mask::from(source.is_some()) << lane;
            let source = source.map_or(lane, |source| source as usize);
            if (active & members[lane] as Mask) >> source & 1 == 0 {
                let reason = format!("lane {source}, which it reads, takes no part");
                return trap(Fault::Divergence, lane, reason);
            }
            values[lane] = value[source];
        }
        warp.registers.write(result, active, &values);
        warp.registers.set(in_range, active, found);
        Ok(())
    }))
}

pub(super) fn vote(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["sync"])?;
    if op.flag("ballot") {
        return ballot(op);
    }
    let carried = op.one_of::<fn(Mask, Mask) -> bool>(&[
        ("all", |ayes, voters| ayes == voters),
        ("any", |ayes, _| ayes != 0),
        ("uni", |ayes, voters| ayes == 0 || ayes == voters),
    ])?;
    op.ty(&[Pred])?;
    let result = op.predicate_destination()?;
    let vote = op.predicate()?;
    let members = op.source(B32)?;
    Ok(Action::collective(members.clone(), move |warp, _, active| {
        let votes = warp.registers.test(vote);
        let members = warp.registers.read(&members);
        let results = lanes_where(|lane| {
            let voters = members[lane] as Mask & active;
            carried(votes & voters, voters)
        });
        warp.registers.set(result, active, results);
        Ok(())
    }))
}

fn ballot(op: &mut Decoder) -> Parsed<Action> {
    op.ty(&[B32])?;
    let result = op.destination()?;
    let vote = op.predicate()?;
    let members = op.source(B32)?;
    Ok(Action::collective(members.clone(), move |warp, _, active| {
        let ayes = warp.registers.test(vote) & active;
        let members = warp.registers.read(&members);
        let ballots = each_lane(|lane| members[lane] & u64::from(ayes));
        warp.registers.write(result, active, &ballots);
        Ok(())
    }))
}
