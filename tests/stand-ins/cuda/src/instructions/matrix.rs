//! Tensor-core instructions.
//!
//! Both deal in 8 x 8 tiles, of which lane `l` holds two neighbours: row `l / 4`, columns
//! `2 * (l % 4)` and the next. For 16-bit elements the two share a register, the first one low.

use stand_in_cuda_bridge::Fault;

use super::Decoder;
use super::lanewise::{Scalar, Shareable, each_lane, vectorized};
use super::rounding::{Brain, Half, canonical};
use crate::machine::{Action, Executed, Lanes, Mask, Memory, Source, Space, WARP, trap};
use crate::ptx::Parsed;
use crate::ptx::Type::{B32, Bf16, F16, F32};

/// Row after row, so that lane `l` holds elements `2 * l` and `2 * l + 1`.
pub(super) type Tile<T> = [T; 64];

pub(super) fn all_lanes() -> Source {
    Source::constant(Mask::MAX.into())
}

pub(super) fn require_whole_warp(active: Mask) -> Executed {
    if active == Mask::MAX {
        return Ok(());
    }
    let reason = format!("all 32 lanes must take part, and only {active:#010x} do");
    trap(Fault::Divergence, active.trailing_zeros() as usize, reason)
}

/// Lanes `8 * t` to `8 * t + 7` give the addresses of the rows of tile `t`.
pub(super) fn ldmatrix(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["sync", "aligned", "m8n8", "b16"])?;
    let tiles = op.one_of(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
    let transpose = op.flag("trans");
    let window = op.option(&[("shared", 0), ("shared::cta", 0)]).unwrap_or(Space::Shared.window());
    let results = op.destinations(tiles)?;
    let address = op.address()?;

    Ok(Action::collective(all_lanes(), move |warp, memory, active| {
        require_whole_warp(active)?;
        let addresses = address.of(warp);
        memory.count_request(Space::Shared, Mask::MAX >> (WARP - 8 * tiles), &addresses, 16);
        for (index, &result) in results.iter().enumerate() {
            let mut tile: Tile<[u8; 2]> = [[0; 2]; 64];
            for (lane, row) in (8 * index..).zip(tile.as_chunks_mut::<8>().0) {
                let address = addresses[lane].wrapping_sub(window);
                Memory::check_alignment(lane, address, 16)?;
                memory.shared.read(warp.threads(active), address, row.as_flattened_mut())?;
            }
            let pair = |first: usize, second: usize| {
                let [low, high] = [tile[first], tile[second]].map(u16::from_le_bytes);
                u64::from(high) << 16 | u64::from(low)
            };
            let values = if transpose {
                each_lane(|lane| pair(lane % 4 * 16 + lane / 4, lane % 4 * 16 + lane / 4 + 8))
            } else {
                each_lane(|lane| pair(2 * lane, 2 * lane + 1))
            };
            warp.registers.write(result, active, &values);
        }
        Ok(())
    }))
}

pub(super) fn mma(op: &mut Decoder) -> Parsed<Action> {
    if !op.has_in_order("row", "col") {
        return Err("expected `.row.col`".into());
    }
    op.require(&["sync", "aligned", "m16n8k16", "row", "col"])?;
    op.ty(&[F32])?;
    let factors = op.ty(&[F16, Bf16])?;
    op.ty(&[factors])?;
    op.ty(&[F32])?;
    if factors == F16 { multiply(op, Half::to_f32) } else { multiply(op, Brain::to_f32) }
}

/// `D = A B + C`. The tiles of A go down and then across, those of B are transposed and go along
/// k, and each tile of C and D takes two registers.
fn multiply(op: &mut Decoder, widen: impl Fn(u32) -> f32 + Shareable) -> Parsed<Action> {
    let d = op.destinations(4)?;
    let a = op.sources(B32, 4)?;
    let b = op.sources(B32, 2)?;
    let c = op.sources(F32, 4)?;
    Ok(Action::collective(all_lanes(), move |warp, _, active| {
        require_whole_warp(active)?;
        let registers = &mut warp.registers;
        vectorized(
            #[inline(always)]
            || {
                let mut sums = [[0.0; 64]; 2];
                for (depth, b) in b.iter().enumerate() {
                    let b = transposed(&unpack(registers.read(b), &widen));
                    for (half, sum) in sums.iter_mut().enumerate() {
                        accumulate(sum, &unpack(registers.read(&a[2 * depth + half]), &widen), &b);
                    }
                }
                // A result may go to a register that a later part of C still has to come from.
                let mut results = [[0; WARP]; 4];
                for (index, result) in results.iter_mut().enumerate() {
                    let sum = &sums[index / 2];
                    let c = registers.read(&c[index]);
                    *result = each_lane(|lane| {
                        canonical(sum[2 * lane + index % 2] + f32::from_word(c[lane])).to_word()
                    });
                }
                for (&d, result) in d.iter().zip(&results) {
                    registers.write(d, Mask::MAX, result);
                }
            },
        );
        Ok(())
    }))
}

#[inline(always)]
pub(super) fn unpack(pairs: &Lanes, widen: impl Fn(u32) -> f32) -> Tile<f32> {
    let mut tile = [0.0; 64];
    for (elements, &pair) in tile.as_chunks_mut().0.iter_mut().zip(pairs) {
        *elements = [widen(pair as u32), widen(pair as u32 >> 16)];
    }
    tile
}

#[inline(always)]
pub(super) fn transposed(tile: &Tile<f32>) -> Tile<f32> {
    let mut result = [0.0; 64];
    for (index, element) in result.iter_mut().enumerate() {
        *element = tile[index % 8 * 8 + index / 8];
    }
    result
}

/// Products of 16-bit floats are exact in `f32`, so fusing the addition would change nothing.
#[inline(always)]
pub(super) fn accumulate(sum: &mut Tile<f32>, a: &Tile<f32>, b: &Tile<f32>) {
    for (sum, a) in sum.as_chunks_mut::<8>().0.iter_mut().zip(a.as_chunks::<8>().0) {
        for (a, b) in a.iter().zip(b.as_chunks::<8>().0) {
            for (sum, b) in sum.iter_mut().zip(b) {
                *sum += a * b;
            }
        }
    }
}
