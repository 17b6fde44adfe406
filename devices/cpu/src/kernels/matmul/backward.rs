//! `dy · W`, for a weight `[N, K]` that is laid out for the forward product `x · Wᵀ`.
//!
//! Its vectors run along `N`, which is now the depth, so each block is transposed into the cache
//! and then goes through the same tiles as any other. The depth is the outer loop: it can be a whole
//! vocabulary, and this way a band of `dy` is read from memory once.

use std::ops::Range;

use super::ahead::Runs;
use super::blocking::{Staging, few_tiles};
use super::tile::CHAIN;
use super::{Ahead, Block, Product, TILE_HEIGHT, has_plain_rows, staging_pitch};
use crate::layout::{Layout, Operand, Rows, RowsMut, Tile, Tiling};
use crate::plan::scratch::{carve, room_for};
use crate::plan::sharing::{chunks, even_part, product_work, threads_for};
use crate::plan::{Frame, Plan};
use crate::simd::Isa;

pub(crate) const BLOCK_WIDTH: usize = 128;
/// A block starts at a multiple of this many columns, as a quantised weight's groups do.
const COLUMNS_TOGETHER: usize = 32;
const STAGING: Staging = Staging { of_b_in_rows: 12, of_a_in_columns: 8 };
/// The last so many rows ask for the next block. Fewer would have to wait for their requests.
const ROWS_THAT_ASK: usize = 16 * TILE_HEIGHT;

/// A weight whose blocks can be had as floats.
pub(crate) trait Transposable<S>: Send + Sync + 'static {
    /// The `f32`s of scratch that [`transpose`](Self::transpose) needs.
    fn room(&self) -> usize {
        0
    }

    /// A copy in `buffer` of some `rows`, from the first of a panel, and some `columns`.
    fn transpose<'a>(
        &self,
        simd: S,
        weight: Operand<'_>,
        block: [Range<usize>; 2],
        buffer: &'a mut [f32],
        scratch: &mut [f32],
    ) -> Block<'a>;

    /// Where such a block lies, if it is to be prefetched.
    fn runs(&self, _weight: Operand<'_>, _block: [Range<usize>; 2]) -> Option<Runs> {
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
    ) -> Block<'a> {
        let size = [rows.len(), columns.len()];
        Block::joined(simd, size, [([0, 0], weight.matrix(0).block(rows, columns))], buffer)
    }

    fn runs(&self, weight: Operand<'_>, [rows, columns]: [Range<usize>; 2]) -> Option<Runs> {
        Runs::of::<S>(&weight.matrix(0).block(rows, columns).transposed())
    }
}

/// `layouts` are those of `dy`, the weight and `dx`.
pub(crate) fn plan<S: Isa>(
    simd: S,
    weight: impl Transposable<S>,
    layouts: Vec<Layout>,
    threads: usize,
) -> Plan {
    let dy = &layouts[0];
    let dx = &layouts[2];
    let depth = dy.columns().size;
    let work = product_work(dx, depth);
    let units = [TILE_HEIGHT, COLUMNS_TOGETHER];
    let kernel = Backward {
        simd,
        weight,
        tiling: few_tiles(dx, units, STAGING, threads_for(work, threads)),
        depth,
        // No more of the weight's panels than the tiles can ask ahead for.
        block_depth: even_part(depth, CHAIN.min(16 * S::PANEL_WIDTH), S::PANEL_WIDTH),
        stages_dy: !has_plain_rows(dy),
    };
    let scratch = room_for(kernel.buffer_lengths());
    Plan::of_tiles(kernel.tiling, work, scratch, layouts, move |frame, tile, scratch| {
        kernel.multiply(frame, tile, scratch)
    })
}

struct Backward<S, W> {
    simd: S,
    weight: W,
    /// Of `dx`, into tasks.
    tiling: Tiling,
    depth: usize,
    block_depth: usize,
    stages_dy: bool,
}

impl<S: Isa, W: Transposable<S>> Backward<S, W> {
    /// For the band, a block, the weight's own use and the sums.
    fn buffer_lengths(&self) -> [usize; 4] {
        let height = self.tiling.height();
        let width = self.tiling.width();
        [
            if self.stages_dy { height * staging_pitch::<S>(self.block_depth) } else { 0 },
            Block::room::<S>(self.block_depth, width.min(BLOCK_WIDTH)),
            self.weight.room(),
            height * width.next_multiple_of(BLOCK_WIDTH),
        ]
    }

    fn multiply(&self, frame: &Frame<'_>, tile: &Tile, scratch: &mut [f32]) {
        let [band, buffer, spare, sums] = carve(scratch, self.buffer_lengths());
        let simd = self.simd;
        let weight = frame.input(1);
        let height = tile.rows.len();
        let first_to_ask = height.saturating_sub(ROWS_THAT_ASK).next_multiple_of(TILE_HEIGHT);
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
                let mut block = self.weight.transpose(simd, weight, place, buffer, spare);

                let sums = &mut sums[own.start * height..];
                let mut c = RowsMut::new(sums, height, BLOCK_WIDTH);
                let depth = steps.len();
                let width = own.len();
                let accumulate = steps.start > 0;
                let last = Product { height: height - first_to_ask, depth, width, accumulate };
                if first_to_ask > 0 {
                    let first = Product { height: first_to_ask, ..last };
                    block.multiply(simd, first, a, &mut c, Ahead::NOTHING);
                }
                let ahead = runs.map_or(Ahead::NOTHING, |runs| Ahead::across::<S>(runs, last));
                let a = a.at(&a.values[first_to_ask * a.pitch..]);
                block.multiply(simd, last, a, &mut c.part(first_to_ask..height), ahead);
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
