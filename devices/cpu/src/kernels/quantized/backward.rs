//! `dy · W` for a quantised weight `[N, K]`, whose blocks lie across the depth rather than along
//! it.
//!
//! At full precision, blocks are decoded and transposed for the product of floats. Under reduced
//! precision they are transposed as bytes, a cache's worth at a time. A dot product of bytes needs
//! one scale along its depth, so the weight is [requantised](super::requantize) or its scales are
//! [folded](super::fold) into `dy`.

use std::ops::Range;

use tensorhal_hal::{OpDesc, Precision};

use super::byte_method::ByteMethod;
use super::fold::Folding;
use super::requantize::Requantizing;
use super::schemes::GROUP;
use super::squares::{Squares, row_alignment};
use super::{Weight, floats, required};
use crate::kernels::matmul::backward::{self, BLOCK_WIDTH, Transposable};
use crate::kernels::matmul::{RhsBlock, StagingCost, cheapest_tiling, with_batch_as_rows};
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::{chunks, even_part_size, product_work, threads_for};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Layout, Matrix, Operand, Tile, Tiling};
use crate::simd::Isa;

/// The `f32`s of a transposed block that stay in the L2 cache while every row passes over.
const BLOCK_FLOATS: usize = 90 << 10;
const STAGING_COST: StagingCost = StagingCost { of_b_in_rows: 16, of_a_in_columns: 48 };

pub(super) fn kernel_body<S: Isa>(simd: S, desc: &OpDesc, threads: usize) -> KernelBody {
    let weight = Weight::of(required(desc, 1));
    let layouts = with_batch_as_rows(desc);
    if desc.precision() != Precision::Reduced || !simd.has_byte_dots() {
        return backward::kernel_body(simd, weight, layouts, threads);
    }
    if const { S::HAS_NARROW_DOTS }
        && let Some(folding) = Folding::new(simd, weight.scheme)
    {
        return ByteBackward::kernel_body(simd, folding, weight, layouts, threads);
    }
    ByteBackward::kernel_body(
        simd,
        Requantizing { simd, scheme: weight.scheme },
        weight,
        layouts,
        threads,
    )
}

impl<S: Isa> Transposable<S> for Weight {
    fn scratch_length(&self) -> usize {
        scratch_for([Weight::scratch_length::<S>(*self), BLOCK_WIDTH * S::PANEL_WIDTH])
    }

    fn transpose<'a>(
        &self,
        simd: S,
        weight: Operand<'_>,
        [rows, columns]: [Range<usize>; 2],
        buffer: &'a mut [f32],
        scratch: &mut [f32],
    ) -> RhsBlock<'a> {
        let [packed, decoded] = split_scratch(
            scratch,
            [Weight::scratch_length::<S>(*self), BLOCK_WIDTH * S::PANEL_WIDTH],
        );
        // The last panel's rows of zeros are copied too.
        let depth = rows.len().next_multiple_of(S::PANEL_WIDTH);
        for top in (0..depth).step_by(S::PANEL_WIDTH) {
            let index = (rows.start + top) / S::PANEL_WIDTH;
            let panel = self.part_of_panel::<S>(weight, index, &columns, packed);
            for own in chunks(columns.len(), S::PANEL_WIDTH.max(GROUP)) {
                let steps = columns.start + own.start..columns.start + own.end;
                floats::decode(simd, self.scheme, panel, 0..S::TILE_VECTORS, steps, decoded);
                let transposed = &mut buffer[own.start * depth + top * S::PANEL_WIDTH..];
                floats::transpose(simd, &decoded[..own.len() * S::PANEL_WIDTH], transposed, depth);
            }
        }
        RhsBlock::copied::<S>(buffer, depth)
    }
}

/// Sums carry over from one block to the next, so their order does not depend on the blocks' size.
struct ByteBackward<S, M> {
    simd: S,
    method: M,
    weight: Weight,
    /// Splits `dx` into tasks.
    tiling: Tiling,
    block_depth: usize,
}

impl<S: Isa, M: ByteMethod> ByteBackward<S, M> {
    fn kernel_body(
        simd: S,
        method: M,
        weight: Weight,
        layouts: Vec<Layout>,
        threads: usize,
    ) -> KernelBody {
        let dx = &layouts[2];
        let unit = row_alignment::<S>();
        let work = product_work(dx, weight.rows);
        let tiling =
            cheapest_tiling(dx, [S::BYTE_ROWS, unit], STAGING_COST, threads_for(work, threads));
        let groups = BLOCK_FLOATS / (tiling.width().div_ceil(M::WIDTH) * M::WEIGHT_FLOATS);
        let block_depth =
            even_part_size(weight.rows, (groups * GROUP).min(M::MAX_BLOCK_DEPTH), unit);
        let kernel = Self { simd, method, weight, tiling, block_depth };
        let scratch = scratch_for(kernel.buffer_lengths());
        KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
            kernel.multiply(frame, &tile, scratch)
        })
    }

    /// The scratch for a block, the panels that it is made from, a staged band, a row of that, and
    /// the sums.
    fn buffer_lengths(&self) -> [usize; 5] {
        let height = self.tiling.height();
        let width = self.tiling.width();
        let panels = width.div_ceil(M::WIDTH);
        let groups = self.block_depth / GROUP;
        [
            panels * groups * M::WEIGHT_FLOATS,
            self.weight.scratch_length::<S>().saturating_mul(row_alignment::<S>() / S::PANEL_WIDTH),
            height.min(M::MAX_BAND_HEIGHT) * groups * M::DY_FLOATS,
            self.block_depth,
            panels * height * M::SUMS_FLOATS,
        ]
    }

    fn multiply(&self, frame: &Frame<'_>, tile: &Tile, scratch: &mut [f32]) {
        let method = &self.method;
        let weight = self.weight;
        let [block, packed, band, row_buffer, all_sums] =
            split_scratch(scratch, self.buffer_lengths());
        let height = tile.rows.len();
        let width = tile.columns.len();
        let dy = frame.input(0).matrix(tile.matrix).block(tile.rows.clone(), 0..weight.rows);
        let dx = tile.of(frame.output());
        let band_height = even_part_size(height, M::MAX_BAND_HEIGHT, S::BYTE_ROWS);
        for steps in chunks(weight.rows, self.block_depth) {
            let panel_floats = steps.len().div_ceil(GROUP) * M::WEIGHT_FLOATS;
            let block = &mut block[..width.div_ceil(M::WIDTH) * panel_floats];
            // Extra columns are never used, but stale subnormals in their scales would be slow.
            block[width / M::WIDTH * panel_floats..].fill(0.0);
            let place = [steps.clone(), tile.columns.clone()];
            Squares::visit::<S>(weight, frame.input(1), place, packed, |squares| {
                method.transpose(squares, block)
            });
            let mut sums_left = &mut *all_sums;
            for rows in chunks(height, band_height) {
                let band = self.stage(&dy.block(rows.clone(), steps.clone()), band, row_buffer);
                for (columns, panel) in chunks(width, M::WIDTH).zip(block.chunks(panel_floats)) {
                    let sums = sums_left.split_off_mut(..rows.len() * M::SUMS_FLOATS);
                    let sums = sums.expect("each band has sums for each panel");
                    if steps.start == 0 {
                        sums.fill(0.0);
                    }
                    method.add_rows(band, rows.len(), panel, sums);
                    if steps.end == weight.rows {
                        method.finish(sums);
                        let dx = dx.block(rows.clone(), columns);
                        // SAFETY: Tiles are disjoint.
                        unsafe { dx.write(self.simd, sums, M::SUMS_FLOATS) };
                    }
                }
            }
        }
    }

    /// Zeros fill the last group of each row.
    fn stage<'a>(&self, dy: &Matrix<'_>, band: &'a mut [f32], row_buffer: &mut [f32]) -> &'a [f32] {
        let height = dy.height();
        let depth = dy.width().next_multiple_of(GROUP);
        let band = &mut band[..height * depth / GROUP * M::DY_FLOATS];
        row_buffer[dy.width()..depth].fill(0.0);
        for index in 0..height {
            let row = dy.row(index);
            let values = if row.is_flat_f32() && depth == dy.width() {
                row.stored(depth)
            } else {
                row.read(self.simd, row_buffer, 0);
                &row_buffer[..depth]
            };
            self.method.stage(values, &mut band[index * M::DY_FLOATS..], height);
        }
        band
    }
}
