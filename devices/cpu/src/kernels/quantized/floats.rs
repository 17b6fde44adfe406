//! A panel's elements as the floats that they stand for: stored, or multiplied by a few rows at
//! once.

use std::array::from_fn;
use std::ops::Range;

use tensorhal_hal::Quantization;

use super::schemes::*;
use crate::kernels::matmul::ProductShape;
use crate::launch::sharing::chunks;
use crate::layout::Rows;
use crate::simd::*;

/// A sum is taken a chunk of this many terms at a time, whatever the number of rows.
pub(super) const CHUNK: usize = 16 * GROUP;
/// A chunk has an independent chain of additions for each byte of a quad. With one row, that is
/// what hides FMA latency.
pub(super) const CHAINS: usize = 4;

/// Decodes the elements `steps`, which are whole groups, of some of a panel's `strips` into
/// `floats [steps, PANEL_WIDTH]`.
#[inline]
pub(super) fn decode<S: Isa>(
    simd: S,
    scheme: Quantization,
    panel: &[u8],
    strips: Range<usize>,
    steps: Range<usize>,
    floats: &mut [f32],
) {
    with_scheme!(scheme, |Q| decode_as::<S, Q>(simd, panel, strips, steps, floats))
}

#[simd]
fn decode_as<S: Isa, Q: Scheme>(
    simd: S,
    panel: &[u8],
    strips: Range<usize>,
    steps: Range<usize>,
    floats: &mut [f32],
) {
    let floats = floats[..steps.len() * S::PANEL_WIDTH].chunks_exact_mut(GROUP * S::PANEL_WIDTH);
    for (index, floats) in (steps.start / GROUP..).zip(floats) {
        for strip in strips.start..strips.end.min(S::TILE_VECTORS) {
            prefetch_group::<S, Q>(simd, panel, strip, index);
            let group = load_group::<S, Q>(simd, panel, strip, index);
            let floats = &mut floats[strip * S::LANES..][..(GROUP - 1) * S::PANEL_WIDTH + S::LANES];
            unroll_8!(|QUAD| {
                for (byte, value) in values::<S, Q>(&group, QUAD).into_iter().enumerate() {
                    value
                        .store_slice(&mut floats[(4 * QUAD + byte) * S::PANEL_WIDTH..][..S::LANES]);
                }
            });
        }
    }
}

/// Transposes what [`decode`] gives, whose steps become the columns of `panels` of `depth` rows.
#[simd]
pub(super) fn transpose<S: Isa>(simd: S, floats: &[f32], panels: &mut [f32], depth: usize) {
    for (index, steps) in floats.chunks_exact(S::LANES * S::PANEL_WIDTH).enumerate() {
        let start =
            index / S::TILE_VECTORS * depth * S::PANEL_WIDTH + index % S::TILE_VECTORS * S::LANES;
        for first in (0..S::PANEL_WIDTH).step_by(S::LANES) {
            let mut square = [simd.splat(0.0); MAX_LANES];
            for (step, vector) in square[..S::LANES].iter_mut().enumerate() {
                let values = &steps[step * S::PANEL_WIDTH + first..][..S::LANES];
                *vector = S::f32s::from_slice(simd, values);
            }
            simd.transpose(&mut square);
            let rows = &mut panels[start + first * S::PANEL_WIDTH..];
            let rows = &mut rows[..(S::LANES - 1) * S::PANEL_WIDTH + S::LANES];
            for (row, vector) in square[..S::LANES].iter().enumerate() {
                vector.store_slice(&mut rows[row * S::PANEL_WIDTH..][..S::LANES]);
            }
        }
    }
}

/// Rearranges each chunk of `row` so that the terms of a chain are neighbours.
#[simd]
pub(super) fn sort_into_chains<S: Isa>(_: S, row: &mut [f32]) {
    let mut copy = [[0.0; CHAINS]; CHUNK / CHAINS];
    for chunk in row.chunks_mut(CHUNK) {
        let quads = &mut copy[..chunk.len() / CHAINS];
        quads.as_flattened_mut().copy_from_slice(chunk);
        for (byte, chain) in chunk.chunks_exact_mut(quads.len()).enumerate() {
            chain.iter_mut().zip(&*quads).for_each(|(term, quad)| *term = quad[byte]);
        }
    }
}

/// Multiplies a few `rows` by a `panel`, into `sums [rows, PANEL_WIDTH]`, decoding in registers.
pub(super) fn multiply_rows<S: Isa, Q: Scheme>(
    simd: S,
    ProductShape { height, depth, .. }: ProductShape,
    rows: Rows<&[f32]>,
    panel: &[u8],
    sums: &mut [f32],
) {
    for own in chunks(height, S::TILE_VECTORS) {
        // At the edge the last row repeats, and the repeats are dropped.
        let row = |at| &rows.values[(own.end - 1).min(own.start + at) * rows.pitch..][..depth];
        let sums = &mut sums[own.start * S::PANEL_WIDTH..own.end * S::PANEL_WIDTH];
        if own.len() == 1 {
            multiply::<S, Q, 1>(simd, from_fn(row), panel, sums);
        } else if const { S::TILE_VECTORS == 4 } {
            multiply::<S, Q, 4>(simd, from_fn(row), panel, sums);
        } else {
            multiply::<S, Q, 2>(simd, from_fn(row), panel, sums);
        }
    }
}

#[simd]
fn multiply<S: Isa, Q: Scheme, const HEIGHT: usize>(
    simd: S,
    rows: [&[f32]; HEIGHT],
    panel: &[u8],
    sums: &mut [f32],
) {
    sums.fill(0.0);
    for steps in chunks(rows[0].len(), CHUNK) {
        let mut totals = [[[simd.splat(0.0); CHAINS]; HEIGHT]; MAX_PANEL_STRIPS];
        for index in steps.start / GROUP..steps.end / GROUP {
            let rows: [&[f32; GROUP]; HEIGHT] = from_fn(|row| &rows[row].as_chunks().0[index]);
            for (strip, kept) in totals[..S::TILE_VECTORS].iter_mut().enumerate() {
                prefetch_group::<S, Q>(simd, panel, strip, index);
                let (group, mut totals) = (load_group::<S, Q>(simd, panel, strip, index), *kept);
                unroll_8!(|QUAD| {
                    for (byte, value) in values::<S, Q>(&group, QUAD).into_iter().enumerate() {
                        for (totals, x) in totals.iter_mut().zip(&rows) {
                            // Otherwise the compiler finishes one chain before it starts the next.
                            totals[byte] = simd
                                .compiler_barrier(value.mul_add(x[4 * QUAD + byte], totals[byte]));
                        }
                    }
                });
                *kept = totals;
            }
        }
        for (row, sums) in sums.chunks_exact_mut(S::PANEL_WIDTH).enumerate() {
            for (totals, sums) in totals.iter().zip(sums.chunks_exact_mut(S::LANES)) {
                let [a, b, c, d] = totals[row];
                (S::f32s::from_slice(simd, sums) + a + b + c + d).store_slice(sums);
            }
        }
    }
}

#[inline(always)]
fn values<S: Isa, Q: Scheme>(group: &Group<S>, quad: usize) -> [S::f32s; 4] {
    let bytes = group.quads[quad];
    let scale = group.scales[2 * quad / QUADS];
    let centred = (bytes.bitcast::<S::i8s>() - Q::ZERO as i8).bitcast::<S::i32s>();
    let mut values = [scale; 4];
    for (byte, value) in values.iter_mut().enumerate() {
        let integer = match Q::HAS_OFFSET {
            true => ((bytes >> (8 * byte as u32)) & 0xff).bitcast::<S::i32s>(),
            false => centred << (24 - 8 * byte as u32) >> 24,
        };
        let integer = integer.to_float::<S::f32s>();
        *value = if Q::HAS_OFFSET { integer.mul_add(scale, group.offset) } else { integer * scale };
    }
    values
}
