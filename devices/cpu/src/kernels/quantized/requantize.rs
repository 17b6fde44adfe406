//! `dy · W` with the weight turned into panels of its transpose, in eight bits, for the dot
//! products that a forward product takes.
//!
//! Each square of 32 rows by 32 columns gets one scale, from the largest value that its rows' own
//! scales allow. Elements are rescaled in fixed point, two to a lane, and transposed as bytes, so
//! none becomes a float. Requantising changes an element by at most 0.75 of the new scale, or 1/169
//! of that largest value.

use tensorhal_hal::Quantization;

use super::activations::{MIN_RANGE, ROUNDED_GROUP_FLOATS, round_row};
use super::byte_method::ByteMethod;
use super::byte_product;
use super::product::max_byte_band_height;
use super::schemes::*;
use super::squares::Squares;
use crate::simd::*;

/// The bits after the point in a rescaled element.
const FRACTION: u32 = 8;
/// The first and third byte of a lane.
const EVEN_BYTES: u32 = 0x00ff_00ff;
/// The vectors of a group in a strip: its scales, and its quads.
const VECTORS: usize = 1 + QUADS;

pub(super) struct Requantizing<S> {
    pub(super) simd: S,
    pub(super) scheme: Quantization,
}

impl<S: Isa> ByteMethod for Requantizing<S> {
    const WIDTH: usize = S::PANEL_WIDTH;
    const MAX_BAND_HEIGHT: usize = max_byte_band_height::<S>();
    const MAX_BLOCK_DEPTH: usize = 1024;
    const WEIGHT_FLOATS: usize = VECTORS * S::PANEL_WIDTH;
    const DY_FLOATS: usize = ROUNDED_GROUP_FLOATS;
    const SUMS_FLOATS: usize = S::PANEL_WIDTH;

    fn transpose(&self, squares: &Squares<'_>, block: &mut [f32]) {
        let block = bytemuck::cast_slice_mut(block);
        with_scheme!(self.scheme, |Q| requantize::<S, Q>(self.simd, squares, block));
    }

    fn stage(&self, row: &[f32], band: &mut [f32], height: usize) {
        // A requantised weight has the same zero point.
        round_row::<S, Q8_0>(self.simd, row, bytemuck::cast_slice_mut(band), height);
    }

    fn add_rows(&self, band: &[f32], height: usize, panel: &[f32], sums: &mut [f32]) {
        let rows = bytemuck::cast_slice(band);
        let panel = bytemuck::cast_slice(panel);
        byte_product::add_rows::<S, Requantized>(self.simd, rows, height, panel, sums);
    }
}

#[simd]
fn requantize<S: Isa, Q: Scheme>(simd: S, squares: &Squares<'_>, block: &mut [u32]) {
    // The strips along each side of a square, and the quads that a strip's rows make.
    let strips = GROUP / S::LANES;
    let quads = S::LANES / 4;
    let to_quads = S::u8s::from_fn(simd, |byte| (byte % 4 * S::LANES + byte / 4) as u8);
    // Given the constant, the compiler replaces one permutation by a dozen.
    let to_quads = std::hint::black_box(to_quads);
    for (column, across) in squares.across.clone().enumerate() {
        for down in squares.down.clone() {
            let start_of = |strip: usize| {
                let strip = column * strips + strip;
                let panel = strip / S::TILE_VECTORS;
                let strip = strip % S::TILE_VECTORS;
                ((panel * squares.all_down + down) * S::TILE_VECTORS + strip) * VECTORS * S::LANES
            };

            let mut largest = S::u32s::splat(simd, MIN_RANGE.to_bits());
            for strip in 0..squares.strips::<S>(down) {
                let group = squares.group::<S, Q>(simd, [down, across], strip);
                largest = largest.max(ranges::<S, Q>(&group));
            }
            let scale = f32::from_bits(largest.reduce_max()) * (1.0 / 127.0);
            for start in (0..strips).map(start_of) {
                S::u32s::splat(simd, scale.to_bits()).store_slice(&mut block[start..][..S::LANES]);
            }

            let inverse = (1 << FRACTION) as f32 / scale;
            for from in 0..squares.strips::<S>(down) {
                squares.prefetch_group::<S, Q>(simd, [down, across], from);
                let group = squares.group::<S, Q>(simd, [down, across], from);
                let mut bytes = rescaled::<S, Q>(&group, inverse);
                interleave_quads::<S>(&mut bytes);
                unroll_8!(|QUAD| {
                    let vector = 1 + from * quads + QUAD % quads;
                    let place = &mut block[start_of(QUAD / quads) + vector * S::LANES..];
                    bytes[QUAD].swizzle_dyn(to_quads).store_slice(&mut place[..S::LANES]);
                });
            }
        }
    }
}

/// The largest magnitude that each row's group can hold. Compared as bits, NaN is the largest, and
/// so propagates to the scale and the product.
#[inline(always)]
fn ranges<S: Isa, Q: Scheme>(group: &Group<S>) -> S::u32s {
    let [first, second] = group.scales;
    let [one, other] = match Q::HAS_OFFSET {
        true => [group.offset, first.mul_add(((1 << Q::BITS) - 1) as f32, group.offset)],
        false => [first * Q::ZERO as f32, second * Q::ZERO as f32],
    };
    one.abs().to_bits().max(other.abs().to_bits())
}

/// The group's quads, each element times `inverse` in fixed point, rounded, and with 128 for zero.
#[inline(always)]
fn rescaled<S: Isa, Q: Scheme>(group: &Group<S>, inverse: f32) -> [S::u32s; QUADS] {
    let offset: S::i32s = (group.offset * inverse).round_ties_even().to_int();
    let start = offset + ((128 << FRACTION) + (1 << (FRACTION - 1)));
    let mut quads = group.quads;
    for (quads, &scale) in quads.chunks_exact_mut(QUADS / 2).zip(&group.scales) {
        let factor: S::i32s = (scale * inverse).round_ties_even().to_int();
        let term = start - factor * Q::ZERO;
        // Either may be negative, but both halves of a lane end within their 16 bits.
        let factor = factor.bitcast::<S::u32s>();
        let terms = (term + (term << 16)).bitcast::<S::u32s>();
        for quad in quads {
            let even = (*quad & EVEN_BYTES) * factor + terms;
            let odd = ((*quad >> 8) & EVEN_BYTES) * factor + terms;
            *quad = ((even >> FRACTION) & EVEN_BYTES) | (odd & !EVEN_BYTES);
        }
    }
    quads
}

/// Interleaves each run of vectors that spans `LANES` columns, so that each vector holds four whole
/// rows, one after another.
#[inline(always)]
fn interleave_quads<S: Isa>(vectors: &mut [S::u32s; QUADS]) {
    let count = S::LANES / 4;
    for _ in 0..count.ilog2() {
        let before = *vectors;
        for pair in 0..QUADS / 2 {
            let first = pair / (count / 2) * count + pair % (count / 2);
            (vectors[2 * pair], vectors[2 * pair + 1]) =
                before[first].interleave(before[first + count / 2]);
        }
    }
}
