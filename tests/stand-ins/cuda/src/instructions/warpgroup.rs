//! The asynchronous products of `sm_90a`, and the fences that go with them.
//!
//! Warp `w` of a warpgroup has rows `16 * w` to `16 * w + 15` of A and D. Its registers hold them
//! as for `mma`, with four accumulators for every eight columns.

use stand_in_cuda_bridge::Fault;

use super::Decoder;
use super::descriptor::{Major, SharedMatrix};
use super::lanewise::{Scalar, Shareable, each_lane, vectorized};
use super::matrix::{Tile, accumulate, all_lanes, require_whole_warp, transposed, unpack};
use super::rounding::{Brain, Half, canonical};
use crate::machine::{
    Action, CHUNK, Executed, Mask, Memory, Predicate, Register, Source, Warp, trap,
};
use crate::ptx::Type::{B64, Bf16, F16, F32};
use crate::ptx::{Operand, Parsed, Target};

/// Of all the fences, only the one between the generic and the async proxy is known.
pub(super) fn fence(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["proxy", "async"])?;
    // With no state space it covers them all.
    op.flag("shared::cta");
    if op.symbols.target.capability < 90 {
        return Err("the async proxy needs `.target sm_90` or later".into());
    }
    Ok(Action::step(|warp, memory, active| {
        memory.shared.fence_async_proxy(warp.threads(active));
        Ok(())
    }))
}

pub(super) fn wgmma(op: &mut Decoder) -> Parsed<Action> {
    if op.symbols.target != Target::SM_90A {
        return Err("`wgmma` needs `.target sm_90a`".into());
    }
    op.require(&["sync", "aligned"])?;
    op.resources().has_products = true;
    if op.flag("fence") {
        Ok(in_step(|warp, _| warp.scoreboard.fence()))
    } else if op.flag("commit_group") {
        Ok(in_step(|warp, _| warp.scoreboard.commit()))
    } else if op.flag("wait_group") {
        let spared = op.immediate()?;
        Ok(in_step(move |warp, memory| {
            let last_group = warp.scoreboard.wait(spared);
            memory.shared.await_products(warp.threads(Mask::MAX), last_group);
        }))
    } else {
        op.require(&["mma_async"])?;
        mma_async(op)
    }
}

/// An instruction without descriptors that the whole warpgroup must run.
fn in_step(effect: impl Fn(&mut Warp, &mut Memory<'_>) + Shareable) -> Action {
    Action::collective(all_lanes(), move |warp, memory, active| {
        require_whole_warp(active)?;
        memory.warpgroups.step(warp, [0; 2])?;
        effect(warp, memory);
        Ok(())
    })
}

fn mma_async(op: &mut Decoder) -> Parsed<Action> {
    let columns = (8..=256).step_by(8).find(|n| op.flag(&format!("m64n{n}k16")));
    let columns = columns.ok_or("expected `.m64nNk16`, with N a multiple of 8 up to 256")?;
    op.ty(&[F32])?;
    let factors = op.ty(&[F16, Bf16])?;
    op.ty(&[factors])?;
    let product = Product::decode(op, columns)?;
    // The scoreboard hears of a product's registers when it is issued.
    op.symbols.usage.clear();
    Ok(if factors == F16 { product.action(Half::to_f32) } else { product.action(Brain::to_f32) })
}

enum Left {
    Registers(Vec<Register>),
    Shared(Source, Major),
}

/// `D = A B + D`, where the product may be negated and the old D left out.
struct Product {
    d: Vec<Register>,
    a: Left,
    b: Source,
    b_major: Major,
    keeps_d: Predicate,
    negated: bool,
}

impl Product {
    fn decode(op: &mut Decoder, columns: usize) -> Parsed<Self> {
        let d = op.destinations(columns / 2)?;
        let mut a = match op.peek() {
            Some(Operand::Vector(_)) => Left::Registers(op.destinations(4)?),
            _ => Left::Shared(op.source(B64)?, Major::K),
        };
        let b = op.source(B64)?;
        if let Some(Operand::Integer(2..)) = op.peek() {
            return Err("the scale of D must be 0, 1 or a predicate".into());
        }
        let keeps_d = op.predicate()?;
        let negated = take_negation(op)? != take_negation(op)?;
        if let Left::Shared(_, major) = &mut a {
            *major = take_major(op)?;
        }
        Ok(Self { d, a, b, b_major: take_major(op)?, keeps_d, negated })
    }

    fn action(self, widen: impl Fn(u32) -> f32 + Shareable) -> Action {
        Action::collective(all_lanes(), move |warp, memory, active| {
            require_whole_warp(active)?;
            vectorized(
                #[inline(always)]
                || self.issue(warp, memory, &widen),
            )
        })
    }

    #[inline(always)]
    fn issue(
        &self,
        warp: &mut Warp,
        memory: &mut Memory<'_>,
        widen: &impl Fn(u32) -> f32,
    ) -> Executed {
        let (a_descriptor, a_registers) = match &self.a {
            Left::Registers(registers) => (0, &registers[..]),
            Left::Shared(descriptor, _) => (uniform(warp, descriptor)?, &[][..]),
        };
        let b_descriptor = uniform(warp, &self.b)?;
        memory.warpgroups.step(warp, [a_descriptor, b_descriptor])?;
        let group = warp.scoreboard.issue(&self.d, a_registers)?;
        let keeps_d = warp.registers.test(self.keeps_d);
        if keeps_d != 0 && keeps_d != Mask::MAX {
            let reason = format!("the scale of D is true only in lanes {keeps_d:#010x}");
            return trap(Fault::Divergence, 0, reason);
        }

        // Down and then across, as the registers have them.
        let mut a = [[0.0; 64]; 4];
        if let Left::Shared(_, major) = self.a {
            let matrix = SharedMatrix::new(a_descriptor, major, 8)?;
            for (index, tile) in a.iter_mut().enumerate() {
                let place = [2 * warp.place_in_warpgroup() + index % 2, index / 2];
                *tile = load_tile(warp, memory, group, &matrix, place, Major::K, widen)?;
            }
        }
        for (tile, &register) in a.iter_mut().zip(a_registers) {
            *tile = unpack(warp.registers.read(&Source::Register(register)), widen);
        }
        if self.negated {
            a.as_flattened_mut().iter_mut().for_each(|element| *element = -*element);
        }

        let b = SharedMatrix::new(b_descriptor, self.b_major, self.d.len() / 4)?;
        for (side, d) in self.d.chunks(4).enumerate() {
            let mut sums = [[0.0; 64]; 2];
            for depth in 0..2 {
                let b = load_tile(warp, memory, group, &b, [side, depth], Major::Mn, widen)?;
                for (half, sum) in sums.iter_mut().enumerate() {
                    accumulate(sum, &a[2 * depth + half], &b);
                }
            }
            for (index, &d) in d.iter().enumerate() {
                let old = Source::Register(d);
                let old = if keeps_d == 0 { &[0; _] } else { warp.registers.read(&old) };
                let sum = &sums[index / 2];
                let new = each_lane(|lane| {
                    canonical(sum[2 * lane + index % 2] + f32::from_word(old[lane])).to_word()
                });
                warp.registers.write(d, Mask::MAX, &new);
            }
        }
        Ok(())
    }
}

fn take_negation(op: &mut Decoder) -> Parsed<bool> {
    match op.immediate()?.cast_signed() {
        1 => Ok(false),
        -1 => Ok(true),
        _ => Err("the scale of a factor must be 1 or -1".into()),
    }
}

fn take_major(op: &mut Decoder) -> Parsed<Major> {
    match op.immediate()? {
        0 => Ok(Major::K),
        1 => Ok(Major::Mn),
        _ => Err("a transposition must be 0 or 1".into()),
    }
}

fn uniform(warp: &Warp, descriptor: &Source) -> Executed<u64> {
    let lanes = warp.registers.read(descriptor);
    match lanes.iter().position(|&it| it != lanes[0]) {
        None => Ok(lanes[0]),
        Some(lane) => trap(Fault::Divergence, lane, "its descriptor is not that of lane 0".into()),
    }
}

/// Reads a tile for a product of `group`, and turns it so that its rows run along `wanted`.
#[inline(always)]
fn load_tile(
    warp: &Warp,
    memory: &mut Memory<'_>,
    group: u64,
    matrix: &SharedMatrix,
    [side, depth]: [usize; 2],
    wanted: Major,
    widen: &impl Fn(u32) -> f32,
) -> Executed<Tile<f32>> {
    let mut rows = [[0; CHUNK]; 8];
    for (index, row) in rows.iter_mut().enumerate() {
        let address = matrix.row_address(side, depth, index);
        *row = memory.shared.read_for_product(warp.threads(Mask::MAX), group, address)?;
    }
    let mut tile = [0.0; 64];
    for (element, &bytes) in tile.iter_mut().zip(rows.as_flattened().as_chunks().0) {
        *element = widen(u16::from_le_bytes(bytes).into());
    }
    Ok(if matrix.major == wanted { tile } else { transposed(&tile) })
}
