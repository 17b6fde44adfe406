//! Gathers the inputs under each position of the weight into panels, ready to be multiplied
//! (im2col).

use std::ops::Range;

use bytemuck::Pod;

use super::Geometry;
use crate::simd::*;

/// The widest panel of any instruction set.
const MAX_PANEL: usize = 4 * MAX_LANES;
const PREFETCH_PANELS: usize = 2;
/// Stands for the offset of an element of the padding. No slice is this long.
const PADDING: usize = usize::MAX;

/// How to find the elements of an ND input.
#[derive(Clone, Copy)]
pub(super) struct Patches {
    pub(super) geometry: Geometry,
    /// The strides of channels, rows and columns.
    pub(super) strides: [usize; 3],
}

impl Patches {
    /// Fills `panels` with a row for each tap of each of `channels`, and a column for each of
    /// `positions`. `x` starts at the first channel of a group.
    #[simd]
    pub(super) fn gather<S: Isa, E: Element + Pod>(
        &self,
        simd: S,
        x: &[E],
        channels: Range<usize>,
        positions: Range<usize>,
        panels: &mut [f32],
    ) {
        let geometry @ Geometry { down, across, .. } = self.geometry;
        let width = S::PANEL_WIDTH;
        let [channel_stride, row_stride, column_stride] = self.strides;
        let panels = panels.chunks_exact_mut(channels.len() * geometry.taps() * width);
        for (panel, first) in panels.zip(positions.clone().step_by(width)) {
            // Coordinates in the padding wrap round, and so are beyond the input like those after
            // it. Columns that lie beyond the last position repeat it.
            let mut tops = [0; MAX_PANEL];
            let mut lefts = [0; MAX_PANEL];
            let mut corners = [0; MAX_PANEL];
            for lane in 0..width {
                let position = (first + lane).min(positions.end - 1);
                let row = position / across.positions;
                let column = position % across.positions;
                tops[lane] = (row * down.sweep.stride).wrapping_sub(down.sweep.padding);
                lefts[lane] = (column * across.sweep.stride).wrapping_sub(across.sweep.padding);
                corners[lane] = offset([tops[lane], lefts[lane]], [row_stride, column_stride]);
            }
            let is_inside = |lane: usize, [below, right]: [usize; 2]| {
                (tops[lane].wrapping_add(below) < down.size)
                    & (lefts[lane].wrapping_add(right) < across.size)
            };
            let reach = [down, across].map(|axis| (axis.taps - 1) * axis.sweep.dilation);
            let avoids_padding =
                (0..width).all(|lane| is_inside(lane, [0, 0]) && is_inside(lane, reach));
            let is_spaced_by = |step: usize| {
                avoids_padding
                    && (0..width).all(|lane| corners[lane] == corners[0].wrapping_add(lane * step))
            };
            let step = [1, 2].into_iter().find(|&step| is_spaced_by(step));

            let taps =
                (0..down.taps).flat_map(|row| (0..across.taps).map(move |column| (row, column)));
            for (tap, (row, column)) in taps.enumerate() {
                let shift = [row * down.sweep.dilation, column * across.sweep.dilation];
                let tap_offset = offset(shift, [row_stride, column_stride]);
                let mut offsets = [PADDING; MAX_PANEL];
                for lane in 0..width {
                    if avoids_padding || is_inside(lane, shift) {
                        offsets[lane] = corners[lane].wrapping_add(tap_offset);
                    }
                }
                for (number, channel) in channels.clone().enumerate() {
                    let plane = &x[channel * channel_stride..];
                    let staged = &mut panel[(number * geometry.taps() + tap) * width..][..width];
                    // Each channel is a stream of its own, and there are too many for the hardware
                    // prefetcher.
                    if column == 0 {
                        let prefetch_offset =
                            offsets[width - 1].wrapping_add(PREFETCH_PANELS * width);
                        simd.prefetch(plane.as_ptr().wrapping_add(prefetch_offset).cast());
                    }
                    stage_row(simd, plane, &offsets[..width], step, staged);
                }
            }
        }
    }
}

/// Sets `staged`, which is whole vectors, to the elements of `plane` at `offsets`. Those are `step`
/// apart, if there is one.
#[inline(always)]
fn stage_row<S: Isa, E: Element + Pod>(
    simd: S,
    plane: &[E],
    offsets: &[usize],
    step: Option<usize>,
    staged: &mut [f32],
) {
    let width = staged.len();
    match step.and_then(|step| plane[offsets[0]..].get(..step * width)) {
        Some(dense) if dense.len() == width => {
            each_vector!(simd, 0..width, |span| span.store(staged, span.load(dense)))
        }
        Some(pairs) => {
            for (lanes, pairs) in
                staged.chunks_exact_mut(S::LANES).zip(pairs.chunks_exact(2 * S::LANES))
            {
                let low = Span::new(simd, 0, S::LANES);
                let high = Span::new(simd, S::LANES, S::LANES);
                low.load(pairs).deinterleave(high.load(pairs)).0.store_slice(lanes);
            }
        }
        // Loading a vector that was just stored in pieces stalls store forwarding, so `f32`s are
        // stored directly.
        None if size_of::<E>() == size_of::<f32>() => {
            pick(plane, offsets, bytemuck::cast_slice_mut(staged))
        }
        None => {
            let mut picked = [E::zeroed(); MAX_PANEL];
            pick(plane, offsets, &mut picked);
            each_vector!(simd, 0..width, |span| span.store(staged, span.load(&picked)));
        }
    }
}

#[inline(always)]
fn pick<E: Pod>(plane: &[E], offsets: &[usize], picked: &mut [E]) {
    for (value, &offset) in picked.iter_mut().zip(offsets) {
        *value = plane.get(offset).copied().unwrap_or(E::zeroed());
    }
}

#[inline(always)]
fn offset([row, column]: [usize; 2], [row_stride, column_stride]: [usize; 2]) -> usize {
    row.wrapping_mul(row_stride).wrapping_add(column.wrapping_mul(column_stride))
}
