//! Softmax along any axis. Each line is read once and written once.

use tensorhal_hal::OpDesc;

use super::BodyOrReason;
use super::reduce::lines_along;
use crate::launch::KernelBody;
use crate::layout::Tiling;
use crate::simd::*;

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc, axis: usize) -> BodyOrReason {
    let layouts = lines_along(desc, axis);
    let tiling = Tiling::of_lines(&layouts[0]);
    let width = tiling.width();
    let work = tiling.elements().saturating_mul(2);
    let scratch = tiling.height() * width;
    Ok(KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, staged| {
        tile.of(frame.input(0)).read(simd, staged, width);
        softmax_lines(simd, &mut staged[..tile.elements()], width);
        // SAFETY: Tiles are disjoint.
        unsafe { tile.of(frame.output()).write(simd, staged, width) };
    }))
}

#[simd]
fn softmax_lines<S: Isa>(simd: S, lines: &mut [f32], width: usize) {
    for line in lines.chunks_exact_mut(width) {
        // A line of -∞ must give zeros, not ∞ - ∞. A NaN in the line propagates to the sum whatever
        // the maximum.
        let max = max_of_vectors!(simd, width, |span| span.load(line)).max(f32::MIN);
        map_batches!(simd, line, max, |x| math::exp_nonpositive(simd, lockstep!(|x| x - max)));
        let scale = reciprocal_or_zero(sum_of_vectors!(simd, width, |span| span.load(line)) as f32);
        each_vector!(simd, 0..width, |span| span.store(line, span.load(line) * scale));
    }
}

/// The factor that normalises weights. A fully masked row stays zero.
#[inline(always)]
pub(super) fn reciprocal_or_zero(sum: f32) -> f32 {
    if sum == 0.0 { 0.0 } else { 1.0 / sum }
}
