//! Convolution as the product of `[filters, depth]` weights and `[depth, positions]` patches.
//!
//! The patches never exist whole. A task gathers one block of them at a time, straight into the
//! panels that the matrix product reads.

use tensorhal_hal::slots::convolution::{BIAS, WEIGHT, X};
use tensorhal_hal::{DType, OpDesc, TensorDesc};

use super::Geometry;
use super::patches::Patches;
use crate::caches::Caches;
use crate::kernels::matmul::{
    GROUP_HEIGHT, Prefetcher, ProductShape, RhsBlock, choose_blocking, staging_pitch,
};
use crate::kernels::{BodyOrReason, required};
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::{MULTIPLY_ADDS_PER_ELEMENT, chunks, even_part_size, tasks_for};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Layout, Rows, RowsMut, Tile, Tiling};
use crate::simd::*;

#[derive(Clone, Copy)]
struct Convolution<S> {
    simd: S,
    patches: Patches,
    batch_stride: usize,
    /// Splits `y [batch · groups, filters, positions]`.
    tiling: Tiling,
    block_channels: usize,
    stages_weights: bool,
}

pub(super) fn prepare<S: Isa>(
    simd: S,
    desc: &OpDesc,
    geometry: Geometry,
    threads: usize,
) -> BodyOrReason {
    let x = required(desc, X);
    let weight = required(desc, WEIGHT);
    let y = &desc.outputs()[0];
    let strides = x.strides().filter(|_| weight.is_contiguous() && y.is_contiguous());
    let Some(&[batch_stride, channel, row, column]) = strides else {
        return Err("it takes an ND input, and a contiguous weight and output".to_owned());
    };
    let Geometry { batch, groups, group_channels, group_filters, down, across } = geometry;
    let depth = geometry.depth();
    let positions = down.positions * across.positions;
    let reshaped = |shape: &[usize]| {
        let desc = TensorDesc::contiguous(x.dtype(), shape).map_err(|error| error.to_string())?;
        Ok::<_, String>(Layout::of(&desc))
    };
    let y = reshaped(&[batch * groups, group_filters, positions])?;

    let work = (y.matrices() * positions)
        .saturating_mul(depth)
        .saturating_mul(group_filters.div_ceil(MULTIPLY_ADDS_PER_ELEMENT));
    let (tiling, block_depth) =
        choose_blocking::<S>(&y, depth, tasks_for(work, threads), Caches::of_this_processor());
    let convolution = Convolution {
        simd,
        patches: Patches { geometry, strides: [channel, row, column] },
        batch_stride,
        tiling,
        block_channels: even_part_size(group_channels, block_depth.div_ceil(geometry.taps()), 1),
        stages_weights: x.dtype() != DType::F32,
    };
    let span = reshaped(&[x.span_bytes() / x.dtype().bytes_for(1)])?;
    let inputs = [span, reshaped(&[groups, group_filters, depth])?].into_iter();
    Ok(KernelBody {
        layouts: inputs.chain(desc.input(BIAS).map(Layout::of)).chain([y]).collect(),
        tasks: tiling.count(),
        work,
        scratch: scratch_for(convolution.buffer_lengths()),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            let mut staged_band = None;
            for tile in tasks.map(|task| tiling.tile(task)) {
                let band = (tile.matrix % groups, tile.rows.start);
                let is_staged = staged_band.replace(band) == Some(band);
                convolution.run(frame, &tile, scratch, is_staged);
            }
        }),
    })
}

impl<S: Isa> Convolution<S> {
    /// The scratch for a band of weights, a block of patches, the sums and the bias.
    fn buffer_lengths(&self) -> [usize; 4] {
        let geometry = self.patches.geometry;
        let height = self.tiling.height();
        let width = self.tiling.width();
        let band = height.saturating_mul(staging_pitch::<S>(geometry.depth()));
        [
            if self.stages_weights { band } else { 0 },
            RhsBlock::scratch_length::<S>(self.block_channels * geometry.taps(), width),
            height * width.next_multiple_of(S::LANES),
            height,
        ]
    }

    /// `is_staged` says that the scratch already holds this tile's weights.
    fn run(&self, frame: &Frame<'_>, tile: &Tile, scratch: &mut [f32], is_staged: bool) {
        let [band, panels, sums, bias_buffer] = split_scratch(scratch, self.buffer_lengths());
        let Self { simd, patches: Patches { geometry, strides }, .. } = *self;
        let batch = tile.matrix / geometry.groups;
        let group = tile.matrix % geometry.groups;
        let height = tile.rows.len();
        let width = tile.columns.len();
        let depth = geometry.depth();

        let weights = frame.input(WEIGHT).matrix(group).block(tile.rows.clone(), 0..depth);
        let weights = if self.stages_weights {
            let pitch = staging_pitch::<S>(depth);
            if !is_staged {
                weights.read(simd, band, pitch);
            }
            Rows { values: &*band, pitch }
        } else {
            Rows { values: weights.stored(depth), pitch: depth }
        };

        let bias = frame.optional_input(BIAS).map(|bias| {
            let filter = group * geometry.group_filters + tile.rows.start;
            bias.matrix(0).block(0..1, filter..filter + height).read(simd, bias_buffer, 0);
            &*bias_buffer
        });

        let x = frame.input(X).matrix(0);
        let y = tile.of(frame.output());
        let first = batch * self.batch_stride + group * geometry.group_channels * strides[0];
        let pitch = width.next_multiple_of(S::LANES);
        // SAFETY: Tiles are disjoint, and the output overlaps no input.
        let in_place = unsafe { y.rows_mut() }.filter(|_| width == pitch);
        let is_in_place = in_place.is_some();
        let mut c = in_place.unwrap_or(RowsMut::new(sums, height, pitch));
        for channels in chunks(geometry.group_channels, self.block_channels) {
            let done = channels.start * geometry.taps();
            let depth = channels.len() * geometry.taps();
            with_float!(x.dtype(), |E| {
                let x = &x.stored::<E>(x.width())[first..];
                self.patches.gather(simd, x, channels, tile.columns.clone(), panels)
            });
            // The bias is added to a few rows at a time, while they are still in the L1 cache.
            for rows in chunks(height, GROUP_HEIGHT) {
                let product =
                    ProductShape { height: rows.len(), depth, width, accumulate: done > 0 };
                let a = weights.at(&weights.values[rows.start * weights.pitch + done..]);
                let mut c = c.part(rows.clone());
                RhsBlock::copied::<S>(panels, depth).multiply(
                    simd,
                    product,
                    a,
                    &mut c,
                    Prefetcher::IDLE,
                );
                if let Some(bias) = bias.filter(|_| done + depth == geometry.depth()) {
                    add_to_rows(simd, &mut c, &bias[rows]);
                }
            }
        }
        if !is_in_place {
            // SAFETY: Tiles are disjoint.
            unsafe { y.write(simd, sums, pitch) };
        }
    }
}

#[simd]
fn add_to_rows<S: Isa>(simd: S, sums: &mut RowsMut<'_>, terms: &[f32]) {
    for (row, &term) in terms.iter().enumerate() {
        let row = sums.row(row);
        each_vector!(simd, 0..row.len(), |span| span.store(row, span.load(row) + term));
    }
}
