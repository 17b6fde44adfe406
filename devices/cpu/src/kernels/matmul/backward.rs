//! `dy · W`, for a weight `[N, K]` that is laid out for the forward product `x · Wᵀ`.
//!
//! Its vectors run along `N`, which is now the depth, so each block is transposed into the cache
//! and then goes through the same tiles as any other. The depth is the outer loop: it can be a
//! whole vocabulary, and this way a band of `dy` is read from memory once.

use std::ops::Range;

use super::blocking::{StagingCost, cheapest_tiling};
use super::prefetch::PanelRuns;
use super::shape::MAX_CHAIN;
use super::{Prefetcher, ProductShape, RhsBlock, TILE_HEIGHT, has_plain_rows, staging_pitch};
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::{chunks, even_part_size, product_work, threads_for};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Layout, Operand, Rows, RowsMut, Tile, Tiling};
use crate::simd::Isa;

pub(crate) const BLOCK_WIDTH: usize = 128;
/// A block starts at a multiple of this many columns, as a quantised weight's groups do.
const COLUMN_ALIGNMENT: usize = 32;
const STAGING_COST: StagingCost = StagingCost { of_b_in_rows: 12, of_a_in_columns: 8 };
/// The next block is prefetched during this many rows at the end of a band. Over fewer, the
/// prefetches would stall the arithmetic.
const PREFETCHING_ROWS: usize = 16 * TILE_HEIGHT;

/// A weight whose blocks can be transposed into floats.
pub(crate) trait Transposable<S>: Send + Sync + 'static {
    /// The `f32`s of scratch that [`transpose`](Self::transpose) needs.
    fn scratch_length(&self) -> usize {
        0
    }

    /// Copies a block of the weight, given as `[rows, columns]`, into `buffer`. The rows start a
    /// panel.
    fn transpose<'a>(
        &self,
        simd: S,
        weight: Operand<'_>,
        block: [Range<usize>; 2],
        buffer: &'a mut [f32],
        scratch: &mut [f32],
    ) -> RhsBlock<'a>;

    /// Where such a block lies, if it is to be prefetched.
    fn runs(&self, _weight: Operand<'_>, _block: [Range<usize>; 2]) -> Option<PanelRuns> {
        None
    }
}

pub(super) struct PackedFloats;

impl<S: Isa> Transposable<S> for PackedFloats {
    fn transpose<'a>(
        &self,
        simd: S,
        weight: Operand<'_>,
        [rows, columns]: [Range<usize>; 2],
        buffer: &'a mut [f32],
        _: &mut [f32],
    ) -> RhsBlock<'a> {
        let size = [rows.len(), columns.len()];
        RhsBlock::joined(simd, size, [([0, 0], weight.matrix(0).block(rows, columns))], buffer)
    }

    fn runs(&self, weight: Operand<'_>, [rows, columns]: [Range<usize>; 2]) -> Option<PanelRuns> {
        PanelRuns::of::<S>(&weight.matrix(0).block(rows, columns).transposed())
    }
}

/// `layouts` are those of `dy`, the weight and `dx`.
pub(crate) fn kernel_body<S: Isa>(
    simd: S,
    weight: impl Transposable<S>,
    layouts: Vec<Layout>,
    threads: usize,
) -> KernelBody {
    let dy = &layouts[0];
    let dx = &layouts[2];
    let depth = dy.columns().size;
    let work = product_work(dx, depth);
    let units = [TILE_HEIGHT, COLUMN_ALIGNMENT];
    let kernel = Backward {
        simd,
        weight,
        tiling: cheapest_tiling(dx, units, STAGING_COST, threads_for(work, threads)),
        depth,
        // No more of the weight's panels than the tiles can prefetch.
        block_depth: even_part_size(depth, MAX_CHAIN.min(16 * S::PANEL_WIDTH), S::PANEL_WIDTH),
        stages_dy: !has_plain_rows(dy),
    };
    let scratch = scratch_for(kernel.buffer_lengths());
    KernelBody::of_tiles(kernel.tiling, work, scratch, layouts, move |frame, tile, scratch| {
        kernel.multiply(frame, &tile, scratch)
    })
}

struct Backward<S, W> {
    simd: S,
    weight: W,
    /// Splits `dx` into tasks.
    tiling: Tiling,
    depth: usize,
    block_depth: usize,
    stages_dy: bool,
}

impl<S: Isa, W: Transposable<S>> Backward<S, W> {
    /// The scratch for the band, a block, the weight's transposition and the sums.
    fn buffer_lengths(&self) -> [usize; 4] {
        let height = self.tiling.height();
        let width = self.tiling.width();
        [
            if self.stages_dy { height * staging_pitch::<S>(self.block_depth) } else { 0 },
            RhsBlock::scratch_length::<S>(self.block_depth, width.min(BLOCK_WIDTH)),
            self.weight.scratch_length(),
            height * width.next_multiple_of(BLOCK_WIDTH),
        ]
    }

    fn multiply(&self, frame: &Frame<'_>, tile: &Tile, scratch: &mut [f32]) {
        let [band, buffer, weight_scratch, sums] = split_scratch(scratch, self.buffer_lengths());
        let simd = self.simd;
        let weight = frame.input(1);
        let height = tile.rows.len();
        let first_prefetching_row =
            height.saturating_sub(PREFETCHING_ROWS).next_multiple_of(TILE_HEIGHT);
        for steps in chunks(self.depth, self.block_depth) {
            let dy = frame.input(0).matrix(tile.matrix).block(tile.rows.clone(), steps.clone());
            let a = match dy.pitch(steps.len()) {
                Some(pitch) if !self.stages_dy => Rows { values: dy.stored(steps.len()), pitch },
                _ => {
                    let pitch = staging_pitch::<S>(self.block_depth);
                    dy.read(simd, band, pitch);
                    Rows { values: &*band, pitch }
                }
            };
            for own in chunks(tile.columns.len(), BLOCK_WIDTH) {
                let columns = tile.columns.start + own.start..tile.columns.start + own.end;
                let next = self.next_block(tile, &steps, &columns);
                let runs = next.and_then(|next| self.weight.runs(weight, next));
                let place = [steps.clone(), columns];
                let mut block = self.weight.transpose(simd, weight, place, buffer, weight_scratch);

                let sums = &mut sums[own.start * height..];
                let mut c = RowsMut::new(sums, height, BLOCK_WIDTH);
                let depth = steps.len();
                let width = own.len();
                let accumulate = steps.start > 0;
                let last = ProductShape {
                    height: height - first_prefetching_row,
                    depth,
                    width,
                    accumulate,
                };
                if first_prefetching_row > 0 {
                    let first = ProductShape { height: first_prefetching_row, ..last };
                    block.multiply(simd, first, a, &mut c, Prefetcher::IDLE);
                }
                let prefetcher =
                    runs.map_or(Prefetcher::IDLE, |runs| Prefetcher::for_runs::<S>(runs, last));
                let a = a.at(&a.values[first_prefetching_row * a.pitch..]);
                block.multiply(
                    simd,
                    last,
                    a,
                    &mut c.part(first_prefetching_row..height),
                    prefetcher,
                );
                if steps.end == self.depth {
                    let dx = tile.of(frame.output()).block(0..height, own);
                    // SAFETY: Tiles are disjoint.
                    unsafe { dx.write(simd, sums, BLOCK_WIDTH) };
                }
            }
        }
    }

    /// The rows and columns of the block that follows: further across, or at the start of the next
    /// rows.
    fn next_block(
        &self,
        tile: &Tile,
        steps: &Range<usize>,
        columns: &Range<usize>,
    ) -> Option<[Range<usize>; 2]> {
        let (top, left) = match columns.end < tile.columns.end {
            true => (steps.start, columns.end),
            false => (steps.end, tile.columns.start),
        };
        let rows = top..self.depth.min(top + self.block_depth);
        (!rows.is_empty()).then(|| [rows, left..tile.columns.end.min(left + BLOCK_WIDTH)])
    }
}
