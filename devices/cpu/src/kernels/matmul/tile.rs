//! The microkernel of the matrix product, whose accumulators stay in registers.

use super::Prefetcher;
use super::shape::{MAX_CHAIN, TILE_HEIGHT, UNROLL};
use crate::layout::{Panels, Rows};
use crate::simd::*;

/// Tiles side by side: where the first one's operands start, and how many there are.
pub(super) struct RegisterTiles<E> {
    pub(super) a: Rows<*const f32>,
    pub(super) b: Panels<*const E>,
    pub(super) c: Rows<*mut f32>,
    /// Where tiles of the full height put the `b` that they read, in dense panels.
    pub(super) copy: Option<*mut f32>,
    pub(super) count: usize,
    pub(super) depth: usize,
    pub(super) accumulate: bool,
    pub(super) prefetcher: Prefetcher,
}

impl<E: Element> RegisterTiles<E> {
    /// # Safety
    ///
    /// As for [`multiply`](Self::multiply).
    #[inline(always)]
    pub(super) unsafe fn multiply_sized<S: Isa>(&self, simd: S, height: usize, vectors: usize) {
        macro_rules! choose {
            ($($height:literal: $($vectors:literal)+;)+) => {
                match (height, vectors) {
                    $($(($height, $vectors) if const { fits::<S>($height, $vectors) } => {
                        // SAFETY: The caller vouches for the tiles.
                        unsafe { self.multiply::<S, $height, $vectors>(simd) }
                    })+)+
                    _ => unreachable!("no tile has {height} rows of {vectors} vectors"),
                }
            };
        }
        choose! { 1: 1 2 3 4 8 16; 2: 1 2 3 4 8; 3: 1 2 3 4 8; 4: 1 2 3 4; 5: 1 2 3 4; 6: 1 2 3 4; }
    }

    /// Each size is a function of its own. Within a larger one, accumulators get spilled.
    ///
    /// # Safety
    ///
    /// `a` must hold `HEIGHT` rows of `depth`, `b` that many rows of `count · VECTORS` vectors, and
    /// `c` `HEIGHT` rows of them. Any `copy` must hold `count` panels.
    #[simd]
    unsafe fn multiply<S: Isa, const HEIGHT: usize, const VECTORS: usize>(&self, simd: S) {
        // Most of the time goes on the full tile, where even the few instructions that a variable
        // pitch and prefetching take are measurable.
        let is_full = HEIGHT == TILE_HEIGHT && VECTORS == S::TILE_VECTORS;
        let pitch = self.b.pitch;
        // With several panels at once, there are enough streams for the hardware prefetcher.
        let prefetches = VECTORS <= S::TILE_VECTORS;
        // SAFETY: The caller vouches for the tiles.
        unsafe {
            match self.copy {
                Some(copy) if HEIGHT == TILE_HEIGHT => {
                    self.multiply_each::<S, HEIGHT, VECTORS>(simd, pitch, prefetches, Some(copy))
                }
                _ if is_full && pitch == S::PANEL_WIDTH && self.prefetcher.is_idle() => {
                    self.multiply_each::<S, HEIGHT, VECTORS>(simd, S::PANEL_WIDTH, false, None)
                }
                _ if is_full && self.prefetcher.is_idle() => {
                    self.multiply_each::<S, HEIGHT, VECTORS>(simd, pitch, false, None)
                }
                _ => self.multiply_each::<S, HEIGHT, VECTORS>(simd, pitch, prefetches, None),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`multiply`](Self::multiply), and `pitch` must be `b`'s.
    #[inline(always)]
    unsafe fn multiply_each<S: Isa, const HEIGHT: usize, const VECTORS: usize>(
        &self,
        simd: S,
        pitch: usize,
        prefetches: bool,
        mut copy: Option<*mut f32>,
    ) {
        for tile in 0..self.count {
            let panel = tile * VECTORS.div_ceil(S::TILE_VECTORS);
            let mut a = self.a;
            let mut prefetcher = self.prefetcher.at(0, panel);
            let mut b = Panels {
                values: self.b.values.wrapping_add(panel * self.b.panel_pitch),
                pitch,
                ..self.b
            };
            let c = self.c.at(self.c.values.wrapping_add(tile * VECTORS * S::LANES));
            let mut remaining = self.depth;
            let mut accumulate = self.accumulate;
            while remaining > 0 {
                let steps = remaining.min(MAX_CHAIN);
                let mut sums = [[simd.splat(0.0); VECTORS]; HEIGHT];
                // SAFETY: Every offset is within the rows that the caller vouches for.
                unsafe {
                    for _ in 0..steps / UNROLL {
                        if prefetches {
                            prefetcher.issue(simd);
                        }
                        for _ in 0..UNROLL {
                            multiply_add_step(simd, &mut a, &mut b, &mut copy, &mut sums);
                        }
                    }
                    for _ in 0..steps % UNROLL {
                        multiply_add_step(simd, &mut a, &mut b, &mut copy, &mut sums);
                    }
                    store(simd, c, &sums, accumulate);
                }
                (remaining, accumulate) = (remaining - steps, true);
            }
        }
    }
}

/// # Safety
///
/// `c` must hold a tile.
#[inline(always)]
pub(super) unsafe fn store<S: Isa, const HEIGHT: usize, const VECTORS: usize>(
    simd: S,
    c: Rows<*mut f32>,
    sums: &[[S::f32s; VECTORS]; HEIGHT],
    accumulate: bool,
) {
    for (row, sums) in sums.iter().enumerate() {
        for (vector, &sum) in sums.iter().enumerate() {
            // SAFETY: The caller vouches for the tile.
            unsafe {
                let place = c.values.add(row * c.pitch + vector * S::LANES);
                let total = if accumulate { f32::load(simd, place) + sum } else { sum };
                f32::store(simd, place, total);
            }
        }
    }
}

/// Whether an instruction set uses tiles of this size.
const fn fits<S: Isa>(height: usize, vectors: usize) -> bool {
    vectors <= S::TILE_VECTORS
        || (vectors.is_multiple_of(S::TILE_VECTORS)
            && height * vectors <= TILE_HEIGHT * S::TILE_VECTORS)
}

/// Adds the product of a column of `a` and a row of `b`, and moves on to the next.
///
/// # Safety
///
/// That column and that row must be readable, and a row of any `copy` writable.
#[inline(always)]
pub(super) unsafe fn multiply_add_step<
    S: Isa,
    E: Element,
    const HEIGHT: usize,
    const VECTORS: usize,
>(
    simd: S,
    a: &mut Rows<*const f32>,
    b: &mut Panels<*const E>,
    copy: &mut Option<*mut f32>,
    sums: &mut [[S::f32s; VECTORS]; HEIGHT],
) {
    let from_b = |vector: usize| {
        b.values.wrapping_add(
            vector / S::TILE_VECTORS * b.panel_pitch + vector % S::TILE_VECTORS * S::LANES,
        )
    };
    // SAFETY: The caller vouches for the column and the row.
    unsafe {
        // Registers hold the shorter side, and the longer one passes through a single register.
        if HEIGHT < VECTORS {
            let mut a_column = [simd.splat(0.0); HEIGHT];
            for (row, factor) in a_column.iter_mut().enumerate() {
                *factor = simd.splat(a.values.add(row * a.pitch).read());
            }
            for vector in 0..VECTORS {
                let values = E::load(simd, from_b(vector));
                for (sums, factor) in sums.iter_mut().zip(&a_column) {
                    sums[vector] = simd.compiler_barrier(factor.mul_add(values, sums[vector]));
                }
            }
        } else {
            let mut b_row = [simd.splat(0.0); VECTORS];
            for (vector, values) in b_row.iter_mut().enumerate() {
                *values = E::load(simd, from_b(vector));
                if let Some(copy) = copy {
                    f32::store(simd, copy.add(vector * S::LANES), *values);
                }
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let factor = simd.splat(a.values.add(row * a.pitch).read());
                for (sum, values) in sums.iter_mut().zip(&b_row) {
                    *sum = simd.compiler_barrier(factor.mul_add(*values, *sum));
                }
            }
        }
    }
    *copy = copy.map(|copy| copy.wrapping_add(S::PANEL_WIDTH));
    (a.values, b.values) = (a.values.wrapping_add(1), b.values.wrapping_add(b.pitch));
}
