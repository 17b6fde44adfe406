//! A batch of rows by one panel of a packed weight, which is read once and in order.
//!
//! All the rows are multiplied by a short chunk of the panel while it is in the L1 cache, and
//! together they prefetch the next chunk. So memory and arithmetic are both kept busy.

use super::shape::{MAX_CHAIN, TILE_HEIGHT};
use super::tile::{multiply_add_step, store};
use crate::launch::sharing::chunks;
use crate::layout::{Panels, Rows};
use crate::simd::*;

const CHUNK_ELEMENTS: usize = 8 << 10;

/// The depth of a chunk. Its terms are summed into one accumulator.
pub(super) fn chunk_depth<S: Isa>() -> usize {
    (CHUNK_ELEMENTS / S::PANEL_WIDTH).min(MAX_CHAIN)
}

/// Multiplies `height` rows by `panel [depth, PANEL_WIDTH]`, into `sums [height, PANEL_WIDTH]`.
pub(super) fn multiply<S: Isa, E: Element>(
    simd: S,
    a: Rows<&[f32]>,
    height: usize,
    panel: &[E],
    sums: &mut [f32],
) {
    let depth = panel.len() / S::PANEL_WIDTH;
    let passes = height.div_ceil(TILE_HEIGHT);
    assert!(a.holds(height, depth) && sums.len() >= height * S::PANEL_WIDTH);
    let prefetch_distance = chunk_depth::<S>() * S::PANEL_WIDTH;
    let shortest = height / passes;
    let taller = height % passes;
    let prefetch_stride =
        (S::PANEL_WIDTH * size_of::<E>() / prefetches_per_step::<S, E>()).div_ceil(passes);
    for steps in chunks(depth, chunk_depth::<S>()) {
        let b = panel[steps.start * S::PANEL_WIDTH..].as_ptr();
        let mut row = 0;
        // Panels are contiguous, so after the last chunk this prefetches the next panel.
        let mut prefetch_address = b.wrapping_add(prefetch_distance).cast();
        for pass in 0..passes {
            let tile = PanelTile {
                a: a.at(a.values[row * a.pitch + steps.start..].as_ptr()),
                b,
                c: sums[row * S::PANEL_WIDTH..].as_mut_ptr(),
                depth: steps.len(),
                accumulate: steps.start > 0,
                prefetch_address,
                prefetch_stride,
            };
            let height = shortest + usize::from(pass < taller);
            // SAFETY: The tile lies within the matrices, whose sizes were checked.
            unsafe { tile.multiply_sized(simd, height) };
            row += height;
            prefetch_address = prefetch_address
                .wrapping_add(steps.len() * prefetches_per_step::<S, E>() * prefetch_stride);
        }
    }
}

/// The prefetches for each row of a panel: one for every cache line, which a single pass needs.
const fn prefetches_per_step<S: Isa, E>() -> usize {
    (S::PANEL_WIDTH * size_of::<E>()).div_ceil(CACHE_LINE)
}

struct PanelTile<E> {
    a: Rows<*const f32>,
    b: *const E,
    c: *mut f32,
    depth: usize,
    accumulate: bool,
    /// The first address to prefetch, and the bytes from each to the next.
    prefetch_address: *const u8,
    prefetch_stride: usize,
}

impl<E: Element> PanelTile<E> {
    /// # Safety
    ///
    /// As for [`multiply`](Self::multiply).
    #[inline(always)]
    unsafe fn multiply_sized<S: Isa>(&self, simd: S, height: usize) {
        macro_rules! choose {
            ($($height:literal)+) => {
                match height {
                    // SAFETY: The caller vouches for the tile.
                    $($height if const { S::TILE_VECTORS == 2 } => unsafe {
                        self.multiply::<S, $height, 2>(simd)
                    },
                    // SAFETY: Likewise.
                    $height if const { S::TILE_VECTORS == 4 } => unsafe {
                        self.multiply::<S, $height, 4>(simd)
                    },)+
                    _ => unreachable!("no tile has {height} rows"),
                }
            };
        }
        choose!(1 2 3 4 5 6)
    }

    /// # Safety
    ///
    /// `VECTORS` must span a panel. `a` must hold `HEIGHT` rows of `depth`, `b` that many rows of a
    /// panel, and `c` `HEIGHT` rows of one.
    #[simd]
    unsafe fn multiply<S: Isa, const HEIGHT: usize, const VECTORS: usize>(&self, simd: S) {
        let Self { mut a, mut prefetch_address, prefetch_stride, .. } = *self;
        let mut b = Panels { values: self.b, pitch: S::PANEL_WIDTH, panel_pitch: 0 };
        let mut sums = [[simd.splat(0.0); VECTORS]; HEIGHT];
        // SAFETY: Every offset is within the rows that the caller vouches for.
        unsafe {
            for _ in 0..self.depth {
                for index in 0..prefetches_per_step::<S, E>() {
                    simd.prefetch(prefetch_address.wrapping_add(index * prefetch_stride));
                }
                prefetch_address =
                    prefetch_address.wrapping_add(prefetches_per_step::<S, E>() * prefetch_stride);
                multiply_add_step(simd, &mut a, &mut b, &mut None, &mut sums);
            }
            store(simd, Rows { values: self.c, pitch: S::PANEL_WIDTH }, &sums, self.accumulate);
        }
    }
}
