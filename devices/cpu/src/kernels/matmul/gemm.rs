//! The loops of one thread over its tasks of a product, and over their blocks.

use std::ops::Range;

use tensorhal_hal::Activation;

use super::method::Method;
use super::{
    FEW_ROWS, GROUP_HEIGHT, Prefetcher, ProductShape, RhsBlock, TILE_HEIGHT, staging_pitch, stream,
};
use crate::launch::Frame;
use crate::launch::scratch::split_scratch;
use crate::launch::sharing::chunks;
use crate::layout::{Matrix, Rows, RowsMut, Tile, Tiling};
use crate::simd::*;
use crate::threads::Tasks;

#[derive(Clone, Copy)]
pub(super) struct Gemm<S> {
    pub(super) simd: S,
    /// The slots of `a` and `b`, which change places when the product is transposed.
    pub(super) factors: [usize; 2],
    /// Splits `y` into tasks.
    pub(super) tiling: Tiling,
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) block_depth: usize,
    pub(super) stages_a: bool,
    pub(super) method: Method,
    pub(super) activation: Activation,
}

impl<S: Isa> Gemm<S> {
    /// The scratch for the band, a block, the sums and the bias.
    pub(super) fn buffer_lengths(&self) -> [usize; 4] {
        let height = self.tiling.height();
        let width = self.tiling.width();
        let band =
            if self.stages_a { height.saturating_mul(staging_pitch::<S>(self.depth)) } else { 0 };
        let block = if self.method == Method::Blocked {
            RhsBlock::scratch_length::<S>(self.block_depth, width)
        } else {
            0
        };
        [band, block, height * self.sum_pitch(), width]
    }

    fn sum_pitch(&self) -> usize {
        match self.method {
            Method::Streaming => S::PANEL_WIDTH,
            _ => self.tiling.width().next_multiple_of(S::LANES),
        }
    }

    pub(super) fn run(&self, frame: &Frame<'_>, scratch: &mut [f32], tasks: Tasks<'_>) {
        let [band, block, sums, bias_buffer] = split_scratch(scratch, self.buffer_lengths());
        let mut staged_band = None;
        for tile in tasks.map(|task| self.tiling.tile(task)) {
            let a = frame
                .input(self.factors[0])
                .matrix(tile.matrix)
                .block(tile.rows.clone(), 0..self.depth);
            let a = match a.pitch(self.depth) {
                Some(pitch) if !self.stages_a => Rows { values: a.stored(self.depth), pitch },
                _ => {
                    let this_band = (tile.matrix, tile.rows.start);
                    let pitch = staging_pitch::<S>(self.depth);
                    if staged_band.replace(this_band) != Some(this_band) {
                        a.read(self.simd, band, pitch);
                    }
                    Rows { values: &*band, pitch }
                }
            };
            let bias = frame.optional_input(2).map(|bias| {
                bias.matrix(0).block(0..1, tile.columns.clone()).read(self.simd, bias_buffer, 0);
                &bias_buffer[..tile.columns.len()]
            });
            match self.method {
                Method::Streaming => self.stream(frame, &tile, a, bias, sums),
                _ => self.multiply(frame, &tile, a, bias, [block, sums]),
            }
        }
    }

    fn stream(
        &self,
        frame: &Frame<'_>,
        tile: &Tile,
        a: Rows<&[f32]>,
        bias: Option<&[f32]>,
        sums: &mut [f32],
    ) {
        let Self { simd, depth, .. } = *self;
        let height = tile.rows.len();
        let b =
            frame.input(self.factors[1]).matrix(tile.matrix).block(0..depth, tile.columns.clone());
        let y = tile.of(frame.output());
        for columns in chunks(b.width(), S::PANEL_WIDTH) {
            with_float!(b.dtype(), |E| {
                let panel = b.block(0..depth, columns.clone()).stored::<E>(S::PANEL_WIDTH);
                stream::multiply(simd, a, height, panel, sums)
            });
            let product = ProductShape { height, depth, width: columns.len(), accumulate: false };
            let mut rows = RowsMut::new(sums, height, S::PANEL_WIDTH);
            let bias = bias.map(|bias| &bias[columns.clone()]);
            finish_rows(simd, &mut rows, product, bias, self.activation);
            // SAFETY: Tiles are disjoint.
            unsafe { y.block(0..height, columns).write(simd, sums, S::PANEL_WIDTH) };
        }
    }

    fn multiply(
        &self,
        frame: &Frame<'_>,
        tile: &Tile,
        a: Rows<&[f32]>,
        bias: Option<&[f32]>,
        [buffer, sums]: [&mut [f32]; 2],
    ) {
        let simd = self.simd;
        let height = tile.rows.len();
        let width = tile.columns.len();
        let pitch = self.sum_pitch();
        let b = frame.input(self.factors[1]).matrix(tile.matrix);
        let y = tile.of(frame.output());
        // SAFETY: Tiles are disjoint, and the output overlaps no input.
        let mut in_place = unsafe { y.rows_mut() }.filter(|_| width.is_multiple_of(S::LANES));
        for steps in chunks(self.depth, self.block_depth) {
            let stored = b.block(steps.clone(), tile.columns.clone());
            // Spread over the last two groups, the prefetches are already far slower than memory.
            let first_prefetching_row =
                height.div_ceil(GROUP_HEIGHT).saturating_sub(2) * GROUP_HEIGHT;
            let prefetcher = if self.rows <= FEW_ROWS {
                Prefetcher::for_current_block::<S>(&stored)
            } else {
                let next = self.next_block(&b, &steps, &tile.columns);
                Prefetcher::for_next_block::<S>(
                    &next,
                    (height - first_prefetching_row).div_ceil(TILE_HEIGHT),
                    steps.len(),
                )
            };
            let mut block = match self.method {
                Method::DotProducts => RhsBlock::in_columns(stored).expect("the columns are dense"),
                _ => RhsBlock::in_panels(simd, stored, self.rows, buffer),
            };
            for rows in chunks(height, GROUP_HEIGHT) {
                let product = ProductShape {
                    height: rows.len(),
                    depth: steps.len(),
                    width,
                    accumulate: steps.start > 0,
                };
                // Sums are kept for every row only if another block will add to them.
                let sums =
                    &mut sums[if steps.len() < self.depth { rows.start * pitch } else { 0 }..];
                let mut c = match &mut in_place {
                    Some(y) => y.part(rows.clone()),
                    None => RowsMut::new(sums, rows.len(), pitch),
                };
                let a = a.at(&a.values[rows.start * a.pitch + steps.start..]);
                let prefetcher = rows
                    .start
                    .checked_sub(first_prefetching_row)
                    .map_or(Prefetcher::IDLE, |row| prefetcher.at(row / TILE_HEIGHT, 0));
                block.multiply(simd, product, a, &mut c, prefetcher);
                if steps.end == self.depth {
                    finish_rows(simd, &mut c, product, bias, self.activation);
                    if in_place.is_none() {
                        // SAFETY: Tiles are disjoint.
                        unsafe { y.block(rows, 0..width).write(simd, sums, pitch) };
                    }
                }
            }
        }
    }

    /// The block of `b` that follows: further down, or at the top of the next columns.
    fn next_block<'a>(
        &self,
        b: &Matrix<'a>,
        steps: &Range<usize>,
        columns: &Range<usize>,
    ) -> Matrix<'a> {
        let (row, column) = if steps.end < self.depth {
            (steps.end, columns.start)
        } else {
            (0, columns.end % b.width())
        };
        b.block(row..self.depth.min(row + self.block_depth), column..b.width())
    }
}

/// The epilogue: adds the bias and applies the activation.
#[simd]
pub(crate) fn finish_rows<S: Isa>(
    simd: S,
    sums: &mut RowsMut<'_>,
    product: ProductShape,
    bias: Option<&[f32]>,
    activation: Activation,
) {
    if bias.is_none() && activation == Activation::None {
        return;
    }
    for row in 0..product.height {
        let row = &mut sums.row(row)[..product.width];
        if bias.is_some() {
            each_vector!(simd, 0..row.len(), |span| {
                span.store(row, span.add(span.load(row), bias))
            });
        }
        if activation != Activation::None {
            math::activate(simd, activation, row);
        }
    }
}
