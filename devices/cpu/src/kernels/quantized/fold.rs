//! `dy · W` with the scales of the weight's blocks folded into `dy`, for weights of up to five
//! bits.
//!
//! With 16-bit accumulators, dot products of so few bits take half the time of those of eight,
//! which requantising would give up. So here the weight's integers are transposed as they are, and
//! `dy` is multiplied by the scales and rounded to bytes afresh for each square.
//!
//! A square has four strips, so a quad is the same lane of each: rows `i`, `i + 8`, `i + 16` and
//! `i + 24`. So `dy` needs no shuffle.

use bytemuck::{Pod, Zeroable};
use tensorhal_hal::Quantization;

use super::activations::{MIN_RANGE, max_magnitude};
use super::byte_method::ByteMethod;
use super::schemes::{GROUP, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, QUADS, Scheme, unroll_8};
use super::squares::Squares;
use crate::simd::*;

const LANES: usize = 8;
const STRIPS: usize = GROUP / LANES;
const MAX_BAND_HEIGHT: usize = 64;
/// Adding this leaves a value rounded in the lowest byte of the float, with 128 for zero.
const ROUNDER: f32 = ((1 << 23) + 128) as f32;

/// A transposed square. An element is `scale · ratio · byte + midpoint`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Square {
    /// For each strip of columns, quads of signed bytes.
    quads: [[[i32; LANES]; QUADS]; STRIPS],
    /// The initial values of their dot products' accumulators, which cancel the zero point of `dy`.
    starts: [[i32; LANES]; STRIPS],
    ratios: [f32; GROUP],
    midpoints: [f32; GROUP],
    scale: [f32; LANES],
}

/// A group of one row of `dy`. An element is `scale · value`, and no value is beyond ±127.
#[derive(Clone, Copy)]
#[repr(C)]
struct ScaledGroup {
    values: [f32; GROUP],
    scale: [f32; LANES],
}

// SAFETY: It has only numbers, all of four bytes.
unsafe impl Zeroable for Square {}
// SAFETY: Likewise.
unsafe impl Pod for Square {}
// SAFETY: Likewise.
unsafe impl Zeroable for ScaledGroup {}
// SAFETY: Likewise.
unsafe impl Pod for ScaledGroup {}

/// A row's sums for each column, and then a vector whose total belongs to all of them.
type Sums = [f32; GROUP + LANES];

pub(super) struct Folding<S> {
    simd: S,
    transpose: fn(S, &Squares<'_>, &mut [Square]),
    has_midpoints: bool,
}

impl<S: Isa> Folding<S> {
    /// `None` if the scheme has too many bits.
    pub(super) fn new(simd: S, scheme: Quantization) -> Option<Self> {
        assert_eq!(S::LANES, LANES, "a square's strips are the bytes of a lane");
        Some(match scheme {
            Quantization::Q4_0 => Self::of::<Q4_0>(simd),
            Quantization::Q4_1 => Self::of::<Q4_1>(simd),
            Quantization::Q5_0 => Self::of::<Q5_0>(simd),
            Quantization::Q5_1 => Self::of::<Q5_1>(simd),
            Quantization::Q4K => Self::of::<Q4K>(simd),
            Quantization::Q5K => Self::of::<Q5K>(simd),
            _ => return None,
        })
    }

    fn of<Q: Scheme>(simd: S) -> Self {
        Self { simd, transpose: transpose::<S, Q>, has_midpoints: Q::HAS_OFFSET }
    }
}

impl<S: Isa> ByteMethod for Folding<S> {
    const WIDTH: usize = GROUP;
    const MAX_BAND_HEIGHT: usize = MAX_BAND_HEIGHT;
    const MAX_BLOCK_DEPTH: usize = 256;
    const WEIGHT_FLOATS: usize = size_of::<Square>() / size_of::<f32>();
    const DY_FLOATS: usize = size_of::<ScaledGroup>() / size_of::<f32>();
    const SUMS_FLOATS: usize = size_of::<Sums>() / size_of::<f32>();

    fn transpose(&self, squares: &Squares<'_>, block: &mut [f32]) {
        (self.transpose)(self.simd, squares, bytemuck::cast_slice_mut(block));
    }

    fn stage(&self, row: &[f32], band: &mut [f32], height: usize) {
        scale_row(self.simd, row, bytemuck::cast_slice_mut(band), height);
    }

    fn add_rows(&self, band: &[f32], height: usize, panel: &[f32], sums: &mut [f32]) {
        let groups = bytemuck::cast_slice(band);
        let squares = bytemuck::cast_slice(panel);
        let sums = &mut sums.as_chunks_mut().0[..height];
        add_rows(self.simd, groups, squares, self.has_midpoints, sums);
    }

    fn finish(&self, sums: &mut [f32]) {
        if self.has_midpoints {
            broadcast_midpoints(self.simd, sums.as_chunks_mut().0);
        }
    }
}

#[simd]
fn transpose<S: Isa, Q: Scheme>(simd: S, squares: &Squares<'_>, block: &mut [Square]) {
    let zero = S::u32s::splat(simd, 0);
    let centre = 1u8 << (Q::BITS - 1);
    let zero_of_dy = S::u32s::splat(simd, SIGN_OF_EACH_BYTE);
    let down = squares.down.start;
    for (column, across) in squares.across.clone().enumerate() {
        let square = &mut block[column * squares.all_down + down];
        let mut bytes = [[zero; QUADS]; STRIPS];
        let mut scales = [simd.splat(0.0); STRIPS];
        let mut largest = S::u32s::splat(simd, MIN_RANGE.to_bits());
        square.midpoints = [0.0; GROUP];
        for strip in 0..squares.strips::<S>(down) {
            squares.prefetch_group::<S, Q>(simd, [down, across], strip);
            let group = squares.group::<S, Q>(simd, [down, across], strip);
            (bytes[strip], scales[strip]) = (group.quads, group.scales[0]);
            // Compared as bits, NaN is the largest, and so propagates to the scale and the product.
            largest = largest.max(scales[strip].abs().to_bits());
            if Q::HAS_OFFSET {
                let midpoints = scales[strip].mul_add(f32::from(centre), group.offset);
                midpoints.store_slice(&mut square.midpoints[strip * LANES..][..LANES]);
            }
        }
        let scale = f32::from_bits(largest.reduce_max());
        square.scale = [scale; LANES];
        for (ratios, &scales) in square.ratios.chunks_exact_mut(LANES).zip(&scales) {
            (scales * (1.0 / scale)).store_slice(ratios);
        }

        for strip in 0..STRIPS {
            let mut columns = [simd.splat(0.0); MAX_LANES];
            for half in 0..2 {
                let quad = 2 * strip + half;
                let rows = [bytes[0][quad], bytes[1][quad], bytes[2][quad], bytes[3][quad]];
                for (byte, column) in transpose_bytes::<S>(rows).into_iter().enumerate() {
                    columns[4 * half + byte] = (column.bitcast::<S::u8s>() - centre).bitcast();
                }
            }
            simd.transpose(&mut columns);
            let mut excess = S::i32s::splat(simd, 0);
            for (quad, column) in square.quads[strip].iter_mut().zip(columns) {
                column.bitcast::<S::i32s>().store_slice(quad);
                excess = simd.add_byte_products(excess, zero_of_dy, column.bitcast(), Q::BITS);
            }
            let start = S::i16s::splat(simd, 0) - excess.bitcast::<S::i16s>();
            start.bitcast::<S::i32s>().store_slice(&mut square.starts[strip]);
        }
    }
}

/// Takes each lane of four vectors as a square of bytes.
#[inline(always)]
fn transpose_bytes<S: Isa>([a, b, c, d]: [S::u32s; 4]) -> [S::u32s; 4] {
    let (a, c) = swap_bits::<S>(a, c, 16, 0xffff);
    let (b, d) = swap_bits::<S>(b, d, 16, 0xffff);
    let (a, b) = swap_bits::<S>(a, b, 8, 0x00ff_00ff);
    let (c, d) = swap_bits::<S>(c, d, 8, 0x00ff_00ff);
    [a, b, c, d]
}

/// Swaps the bits of `second` in `mask` with those of `first` that are `distance` higher.
#[inline(always)]
fn swap_bits<S: Isa>(
    first: S::u32s,
    second: S::u32s,
    distance: u32,
    mask: u32,
) -> (S::u32s, S::u32s) {
    let differing = ((first >> distance) ^ second) & mask;
    (first ^ (differing << distance), second ^ differing)
}

/// The groups of `row` go to every `pitch`th of `groups`.
#[simd]
fn scale_row<S: Isa>(simd: S, row: &[f32], groups: &mut [ScaledGroup], pitch: usize) {
    for (values, group) in row.as_chunks().0.iter().zip(groups.iter_mut().step_by(pitch)) {
        let scale = max_magnitude(simd, values) / 127.0;
        group.scale = [scale; LANES];
        for (from, to) in values.chunks_exact(LANES).zip(group.values.chunks_exact_mut(LANES)) {
            (S::f32s::from_slice(simd, from) * (1.0 / scale)).store_slice(to);
        }
    }
}

/// A group of `dy` times a square's ratios. An element is about `scale · (byte - 128)`.
#[derive(Clone, Copy)]
struct Folded {
    quads: [u32; QUADS],
    scale: f32,
}

#[simd]
fn add_rows<S: Isa>(
    simd: S,
    groups: &[ScaledGroup],
    squares: &[Square],
    has_midpoints: bool,
    sums: &mut [Sums],
) {
    let mut folded = [Folded { quads: [0; QUADS], scale: 0.0 }; MAX_BAND_HEIGHT];
    let folded = &mut folded[..sums.len()];
    for (groups, square) in groups.chunks_exact(sums.len()).zip(squares) {
        for ((folded, group), sums) in folded.iter_mut().zip(groups).zip(&mut *sums) {
            fold(simd, group, square, folded);
            if has_midpoints {
                add_midpoints(simd, group, square, &mut sums[GROUP..]);
            }
        }
        let (pairs, odd) = folded.as_chunks();
        let (pairs_sums, odd_sums) = sums.as_chunks_mut();
        for (pair, sums) in pairs.iter().zip(pairs_sums) {
            add_products::<S, 2>(simd, pair, square, sums);
        }
        if let (Some(row), Some(sums)) = (odd.first_chunk(), odd_sums.first_chunk_mut()) {
            add_products::<S, 1>(simd, row, square, sums);
        }
    }
}

#[inline(always)]
fn vector<S: Isa>(simd: S, values: &[f32], strip: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[strip * LANES..][..LANES])
}

#[inline(always)]
fn fold<S: Isa>(simd: S, group: &ScaledGroup, square: &Square, folded: &mut Folded) {
    // The float's exponent is shifted out of all bytes but the first.
    let mut quads = S::u32s::splat(simd, (ROUNDER.to_bits() & !0xff).wrapping_neg());
    for strip in 0..STRIPS {
        let ratios = vector(simd, &square.ratios, strip);
        let rounded = vector(simd, &group.values, strip).mul_add(ratios, ROUNDER);
        quads += rounded.to_bits() << (8 * strip as u32);
    }
    quads.store_slice(&mut folded.quads);
    folded.scale = group.scale[0] * square.scale[0];
}

#[inline(always)]
fn add_midpoints<S: Isa>(simd: S, group: &ScaledGroup, square: &Square, sums: &mut [f32]) {
    let mut products = vector(simd, &group.values, 0) * vector(simd, &square.midpoints, 0);
    for strip in 1..STRIPS {
        let midpoints = vector(simd, &square.midpoints, strip);
        products = vector(simd, &group.values, strip).mul_add(midpoints, products);
    }
    products.mul_add(vector(simd, &group.scale, 0), vector(simd, sums, 0)).store_slice(sums);
}

#[inline(always)]
fn add_products<S: Isa, const ROWS: usize>(
    simd: S,
    rows: &[Folded; ROWS],
    square: &Square,
    sums: &mut [Sums; ROWS],
) {
    // A 16-bit sum may wrap on the way. It ends as 16 products of at most 127 by 16, which fit.
    const MAX_BITS: u32 = 5;
    let mut dots = [[S::i32s::splat(simd, 0); ROWS]; STRIPS];
    for (dots, start) in dots.iter_mut().zip(&square.starts) {
        *dots = [S::i32s::from_slice(simd, start); ROWS];
    }
    unroll_8!(|QUAD| {
        for (dots, quads) in dots.iter_mut().zip(&square.quads) {
            let weights = S::i32s::from_slice(simd, &quads[QUAD]);
            for (dot, row) in dots.iter_mut().zip(rows) {
                let dy = S::u32s::splat(simd, row.quads[QUAD]);
                let sum = simd.add_byte_products(*dot, dy, weights, MAX_BITS);
                *dot = simd.compiler_barrier(sum.bitcast()).bitcast();
            }
        }
    });
    for (index, (row, sums)) in rows.iter().zip(sums).enumerate() {
        for (dots, sums) in dots.iter().zip(sums.chunks_exact_mut(LANES)) {
            let product: S::f32s = simd.finish_byte_dot(dots[index]).to_float();
            product.mul_add(row.scale, vector(simd, sums, 0)).store_slice(sums);
        }
    }
}

#[simd]
fn broadcast_midpoints<S: Isa>(simd: S, all_sums: &mut [Sums]) {
    for sums in all_sums {
        let shared = vector(simd, sums, STRIPS).reduce_sum();
        for sums in sums[..GROUP].chunks_exact_mut(LANES) {
            (vector(simd, sums, 0) + shared).store_slice(sums);
        }
    }
}
