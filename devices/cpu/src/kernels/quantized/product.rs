//! The product of floats by a quantised weight.
//!
//! A task multiplies a band of rows by some of the weight's panels. Under reduced precision the
//! band is rounded to bytes and multiplied as integers. Otherwise each panel is decoded, a block
//! that fits the cache at a time, for the tiles of the product of floats.

use tensorhal_hal::{Activation, DType, OpDesc, Precision};

use super::activations::{ROUNDED_GROUP_FLOATS, RoundedGroup, round_row};
use super::floats::{CHAINS, CHUNK};
use super::schemes::{GROUP, with_scheme};
use super::{Weight, byte_product, floats, required};
use crate::kernels::matmul::{
    Prefetcher, ProductShape, RhsBlock, TILE_HEIGHT, finish_rows, staging_pitch, with_batch_as_rows,
};
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::{chunks, even_part_size, product_work, tasks_for};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Matrix, Panels, Rows, RowsMut, Tiling};
use crate::simd::Isa;
use crate::threads::Tasks;

/// The sums of a band and a panel take at most this, so that they stay in the L1 cache.
const SUMS_BYTES: usize = 16 << 10;
/// Enough rows to pay for decoding a panel.
const MAX_FLOAT_BAND_HEIGHT: usize = 264;

pub(super) const fn max_byte_band_height<S: Isa>() -> usize {
    SUMS_BYTES / size_of::<f32>() / S::PANEL_WIDTH
}

pub(super) fn kernel_body<S: Isa>(
    simd: S,
    desc: &OpDesc,
    activation: Activation,
    threads: usize,
) -> KernelBody {
    let weight = Weight::of(required(desc, 1));
    let layouts = with_batch_as_rows(desc);
    let y = &layouts[layouts.len() - 1];

    let quantizes_input = desc.precision() == Precision::Reduced && simd.has_byte_dots();
    let max_height = match quantizes_input {
        true => max_byte_band_height::<S>(),
        false => MAX_FLOAT_BAND_HEIGHT,
    };
    let rows = y.rows().size;
    let height =
        even_part_size(rows, max_height, if quantizes_input { S::BYTE_ROWS } else { TILE_HEIGHT });
    let work = product_work(y, weight.depth);
    let across = tasks_for(work, threads).div_ceil(y.matrices() * rows.div_ceil(height));
    let tiling =
        Tiling::new(y, height, even_part_size(weight.rows, weight.rows / across, S::PANEL_WIDTH));
    let kernel = QuantizedProduct { simd, weight, tiling, quantizes_input, activation };
    KernelBody {
        tasks: tiling.count(),
        work,
        scratch: scratch_for(kernel.buffer_lengths()),
        layouts,
        run_tasks: Box::new(move |frame, scratch, tasks| kernel.run(frame, scratch, tasks)),
    }
}

struct QuantizedProduct<S> {
    simd: S,
    weight: Weight,
    /// Splits `y` into tasks.
    tiling: Tiling,
    /// Whether `x` is rounded to bytes.
    quantizes_input: bool,
    activation: Activation,
}

impl<S: Isa> QuantizedProduct<S> {
    /// The scratch for the band, for one row of it or a decoded block, for a panel, for the sums
    /// and for the bias.
    fn buffer_lengths(&self) -> [usize; 5] {
        let height = self.tiling.height();
        let depth = self.weight.depth;
        let (pitch, floats) = match self.quantizes_input {
            true => (depth / GROUP * ROUNDED_GROUP_FLOATS, depth),
            false => (staging_pitch::<S>(depth), CHUNK * S::PANEL_WIDTH),
        };
        let panel = self.weight.scratch_length::<S>();
        [height.saturating_mul(pitch), floats, panel, height * S::PANEL_WIDTH, S::PANEL_WIDTH]
    }

    fn run(&self, frame: &Frame<'_>, scratch: &mut [f32], tasks: Tasks<'_>) {
        let Self { simd, weight, .. } = *self;
        let [band, staged, panel, sums, bias_buffer] =
            split_scratch(scratch, self.buffer_lengths());
        let mut staged_band = None;
        for tile in tasks.map(|task| self.tiling.tile(task)) {
            let height = tile.rows.len();
            let this_band = (tile.matrix, tile.rows.start);
            if staged_band.replace(this_band) != Some(this_band) {
                let x =
                    frame.input(0).matrix(tile.matrix).block(tile.rows.clone(), 0..weight.depth);
                self.stage(&x, band, staged);
            }
            let y = tile.of(frame.output());
            for columns in chunks(tile.columns.len(), S::PANEL_WIDTH) {
                let first = tile.columns.start + columns.start;
                let width = columns.len();
                let panel = weight.panel::<S>(frame.input(1), first / S::PANEL_WIDTH, panel);
                let product =
                    ProductShape { height, depth: weight.depth, width, accumulate: false };
                if self.quantizes_input {
                    let rows = self.rounded(band, height);
                    with_scheme!(weight.scheme, |Q| {
                        byte_product::multiply::<S, Q>(simd, rows, height, panel, sums)
                    });
                } else {
                    self.multiply_floats(product, band, panel, staged, sums);
                }
                let bias = frame.optional_input(2).map(|bias| {
                    bias.matrix(0).block(0..1, first..first + width).read(simd, bias_buffer, 0);
                    &bias_buffer[..width]
                });
                let mut rows = RowsMut::new(sums, height, S::PANEL_WIDTH);
                finish_rows(simd, &mut rows, product, bias, self.activation);
                // SAFETY: Tiles are disjoint.
                unsafe { y.block(0..height, columns).write(simd, sums, S::PANEL_WIDTH) };
            }
        }
    }

    /// For as many rows as [`floats::multiply_rows`] takes in two passes, decoding in registers is
    /// quicker than storing the floats.
    fn decodes_in_registers(&self) -> bool {
        self.tiling.height() <= 2 * S::TILE_VECTORS
    }

    fn rounded<'a>(&self, band: &'a mut [f32], height: usize) -> &'a mut [RoundedGroup] {
        bytemuck::cast_slice_mut(
            &mut band[..height * self.weight.depth / GROUP * ROUNDED_GROUP_FLOATS],
        )
    }

    fn stage(&self, x: &Matrix<'_>, band: &mut [f32], row_buffer: &mut [f32]) {
        let simd = self.simd;
        let height = x.height();
        let depth = x.width();
        if !self.quantizes_input {
            let pitch = staging_pitch::<S>(depth);
            x.read(simd, band, pitch);
            if !self.decodes_in_registers() {
                for row in band.chunks_mut(pitch).take(height) {
                    floats::sort_into_chains(simd, &mut row[..depth]);
                }
            }
            return;
        }
        let groups = self.rounded(band, height);
        for index in 0..height {
            let row = x.row(index);
            let values = if row.is_flat_f32() {
                row.stored(depth)
            } else {
                row.read(simd, row_buffer, 0);
                &row_buffer[..depth]
            };
            with_scheme!(self.weight.scheme, |Q| {
                round_row::<S, Q>(simd, values, &mut groups[index..], height)
            });
        }
    }

    fn multiply_floats(
        &self,
        product: ProductShape,
        band: &[f32],
        panel: &[u8],
        block: &mut [f32],
        sums: &mut [f32],
    ) {
        let simd = self.simd;
        let pitch = staging_pitch::<S>(product.depth);
        let scheme = self.weight.scheme;
        if self.decodes_in_registers() {
            let rows = Rows { values: band, pitch };
            return with_scheme!(scheme, |Q| {
                floats::multiply_rows::<S, Q>(simd, product, rows, panel, sums)
            });
        }
        sums[..product.height * S::PANEL_WIDTH].fill(0.0);
        let mut sums = RowsMut::new(sums, product.height, S::PANEL_WIDTH);
        for steps in chunks(product.depth, CHUNK) {
            floats::decode(simd, scheme, panel, 0..S::TILE_VECTORS, steps.clone(), block);
            let depth = steps.len() / CHAINS;
            for chain in 0..CHAINS {
                let start = steps.start + chain * depth;
                let values = bytemuck::cast_slice(&block[chain * S::PANEL_WIDTH..]);
                let weights = Panels { values, pitch: CHAINS * S::PANEL_WIDTH, panel_pitch: 0 };
                RhsBlock::Panels(DType::F32, weights).multiply(
                    simd,
                    ProductShape { depth, accumulate: true, ..product },
                    Rows { values: &band[start..], pitch },
                    &mut sums,
                    Prefetcher::IDLE,
                );
            }
        }
    }
}
