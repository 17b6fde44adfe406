//! Convolution for groups of one filter or two, as in a depthwise layer, where gathering patches
//! would cost more than multiplying by them.
//!
//! A task makes a tile of one output channel. It stages the part of each input channel that lies
//! under the tile, padding included, and every tap is then a shifted load from that window.

use std::ops::Range;

use tensorhal_hal::OpDesc;
use tensorhal_hal::slots::convolution::{BIAS, WEIGHT, X};

use super::{Extent, Geometry};
use crate::kernels::layouts;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::MULTIPLY_ADDS_PER_ELEMENT;
use crate::launch::{Frame, KernelBody};
use crate::layout::{Matrix, Tile, Tiling};
use crate::simd::*;

const MAX_FILTERS: usize = 2;
const TILE_ELEMENTS: usize = 2048;
const MAX_TILE_WIDTH: usize = 512;
/// A larger window is mostly elements that large strides or dilations step over.
const MAX_WINDOW_ELEMENTS: usize = 64 << 10;
/// The vectors that stay in registers during the loop over the taps.
const ACCUMULATORS: usize = 8;

struct Direct {
    geometry: Geometry,
    /// Each row of the window is deinterleaved into as many phases as the horizontal stride, so
    /// that neighbouring outputs have neighbouring inputs. This is the length of a phase.
    phase_length: usize,
    sum_pitch: usize,
    /// In the window, from the input of the first tap to that of each.
    tap_offsets: Vec<usize>,
    last_tap: usize,
}

impl Extent {
    /// The span of the input that `positions` neighbouring outputs read.
    fn receptive_field(self, positions: usize) -> usize {
        (positions - 1) * self.sweep.stride + (self.taps - 1) * self.sweep.dilation + 1
    }

    /// The part of the input that `positions` read, and the padding before it.
    fn input_range(self, positions: &Range<usize>) -> (Range<usize>, usize) {
        let start = positions.start * self.sweep.stride;
        let [first, end] = [start, start + self.receptive_field(positions.len())]
            .map(|padded| padded.saturating_sub(self.sweep.padding).min(self.size));
        (first..end, self.sweep.padding.saturating_sub(start))
    }
}

/// `None` if the matrix product suits the convolution better.
pub(super) fn kernel_body<S: Isa>(
    simd: S,
    desc: &OpDesc,
    geometry: Geometry,
) -> Option<KernelBody> {
    let layouts = layouts(desc);
    let Geometry { down, across, .. } = geometry;
    let width = across.positions.min(MAX_TILE_WIDTH);
    let tiling = Tiling::new(&layouts[layouts.len() - 1], TILE_ELEMENTS / width, width);
    let sum_pitch = width.next_multiple_of(S::LANES);
    let phase_length = sum_pitch + (across.receptive_field(1) - 1) / across.sweep.stride;
    let window = down
        .receptive_field(tiling.height())
        .checked_mul(phase_length)?
        .checked_mul(across.sweep.stride)?;
    if geometry.group_filters > MAX_FILTERS || window > MAX_WINDOW_ELEMENTS {
        return None;
    }
    let tap_offset = |tap: usize| {
        let row = tap / across.taps * down.sweep.dilation;
        let shift = tap % across.taps * across.sweep.dilation;
        let stride = across.sweep.stride;
        (row * stride + shift % stride) * phase_length + shift / stride
    };
    let tap_offsets: Vec<_> = (0..geometry.taps()).map(tap_offset).collect();
    let last_tap = *tap_offsets.iter().max()?;
    let direct = Direct { geometry, phase_length, sum_pitch, tap_offsets, last_tap };
    let interleaved = if across.sweep.stride > 1 { window } else { 0 };
    let sums = (tiling.height() * sum_pitch).next_multiple_of(ACCUMULATORS * S::LANES);
    let lengths = [window, interleaved, geometry.taps(), sums];
    let work =
        tiling.elements().saturating_mul(geometry.depth().div_ceil(MULTIPLY_ADDS_PER_ELEMENT));
    let scratch = scratch_for(lengths);
    Some(KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
        direct.run(simd, frame, tile, split_scratch(scratch, lengths))
    }))
}

impl Direct {
    fn pitch(&self) -> usize {
        self.phase_length * self.geometry.across.sweep.stride
    }

    fn run<S: Isa>(&self, simd: S, frame: &Frame<'_>, tile: Tile, buffers: [&mut [f32]; 4]) {
        let [window, interleaved, taps, sums] = buffers;
        let Geometry { groups, group_channels, group_filters, across, .. } = self.geometry;
        let filter = tile.matrix % (groups * group_filters);
        let mut bias = [0.0];
        if let Some(biases) = frame.optional_input(BIAS) {
            biases.matrix(0).block(0..1, filter..filter + 1).read(simd, &mut bias, 0);
        }
        sums.fill(bias[0]);
        for channel in 0..group_channels {
            let x = frame.input(X).matrix(tile.matrix / group_filters * group_channels + channel);
            if across.sweep.stride == 1 {
                self.stage(simd, &x, &tile, window);
            } else {
                self.stage(simd, &x, &tile, interleaved);
                self.deinterleave(interleaved, window);
            }
            frame.input(WEIGHT).matrix(filter * group_channels + channel).read(
                simd,
                taps,
                across.taps,
            );
            self.accumulate(simd, window, taps, sums, tile.rows.len());
        }
        // SAFETY: Tiles are disjoint.
        unsafe { tile.of(frame.output()).write(simd, sums, self.sum_pitch) };
    }

    fn stage<S: Isa>(&self, simd: S, x: &Matrix<'_>, tile: &Tile, window: &mut [f32]) {
        let (rows, above) = self.geometry.down.input_range(&tile.rows);
        let (columns, before) = self.geometry.across.input_range(&tile.columns);
        window.fill(0.0);
        if !rows.is_empty() && !columns.is_empty() {
            x.block(rows, columns).read(
                simd,
                &mut window[above * self.pitch() + before..],
                self.pitch(),
            );
        }
    }

    fn deinterleave(&self, interleaved: &[f32], window: &mut [f32]) {
        let stride = self.geometry.across.sweep.stride;
        for (from, to) in
            interleaved.chunks_exact(self.pitch()).zip(window.chunks_exact_mut(self.pitch()))
        {
            for (phase, to) in to.chunks_exact_mut(self.phase_length).enumerate() {
                to.iter_mut()
                    .zip(from.chunks_exact(stride))
                    .for_each(|(to, from)| *to = from[phase]);
            }
        }
    }

    /// Adds to the first `rows` of `sums`, and perhaps to a few vectors after them.
    #[simd]
    fn accumulate<S: Isa>(
        &self,
        simd: S,
        window: &[f32],
        taps: &[f32],
        sums: &mut [f32],
        rows: usize,
    ) {
        let row_step = self.geometry.down.sweep.stride * self.pitch();
        let mut row = 0;
        let mut column = 0;
        let batches = (rows * self.sum_pitch).div_ceil(ACCUMULATORS * S::LANES);
        for sums in sums.chunks_exact_mut(ACCUMULATORS * S::LANES).take(batches) {
            let mut inputs = [window; ACCUMULATORS];
            let mut totals = [simd.splat(0.0); ACCUMULATORS];
            for accumulator in 0..ACCUMULATORS {
                // Equal lengths let one check of a tap's bounds serve all the accumulators.
                inputs[accumulator] =
                    &window[row.min(rows - 1) * row_step + column..][..self.last_tap + S::LANES];
                totals[accumulator] =
                    S::f32s::from_slice(simd, &sums[accumulator * S::LANES..][..S::LANES]);
                column += S::LANES;
                if column == self.sum_pitch {
                    (row, column) = (row + 1, 0);
                }
            }
            for (&weight, &offset) in taps.iter().zip(&self.tap_offsets) {
                for accumulator in 0..ACCUMULATORS {
                    let input =
                        S::f32s::from_slice(simd, &inputs[accumulator][offset..][..S::LANES]);
                    totals[accumulator] = input.mul_add(weight, totals[accumulator]);
                }
            }
            for (total, lanes) in totals.iter().zip(sums.chunks_exact_mut(S::LANES)) {
                total.store_slice(lanes);
            }
        }
    }
}
