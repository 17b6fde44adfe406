//! The steps of the online softmax, each on one query's scores for one block of keys.

use tensorhal_hal::MAX_MASK_SHIFT;

use crate::simd::*;

/// The running maximum starts finite, so that a fully masked block never leads to ∞ - ∞.
pub(super) const INITIAL_MAX: f64 = f32::MIN as f64;

/// The most scores that are added up in `f32`, so that the error does not grow with their number.
pub(crate) const CHUNK: usize = 2048;

/// Makes each score `cap · tanh(score / cap)`.
#[simd]
pub(super) fn apply_soft_cap<S: Isa>(simd: S, scores: &mut [f32], cap: f32) {
    map_batches!(simd, scores, |x| {
        let squashed = math::tanh(simd, lockstep!(|x| x * cap.recip()));
        lockstep!(|squashed| squashed * cap)
    });
}

/// Adds `mask` minus its maximum to `scores`, and sets to -∞ those that `keep` does not keep. It
/// returns that maximum, which is carried separately because adding a mask near 65504 would round
/// scores to 1/256.
#[inline(always)]
pub(super) fn apply_masks<S: Isa>(
    simd: S,
    scores: &mut [f32],
    mask: Option<&[f32]>,
    keep: Option<&[f32]>,
) -> f32 {
    let max = match mask {
        Some(mask) => {
            max_of_vectors!(simd, mask.len(), |span| hide(simd, span, span.load(mask), keep))
        }
        None => 0.0,
    };
    let shift = max.clamp(-MAX_MASK_SHIFT as f32, MAX_MASK_SHIFT as f32);
    each_vector!(simd, 0..scores.len(), |span| {
        let masked = match mask {
            Some(mask) => span.load(scores) + (span.load(mask) - shift),
            None => span.load(scores),
        };
        span.store(scores, hide(simd, span, masked, keep))
    });
    shift
}

#[inline(always)]
fn hide<S: Isa>(simd: S, span: Span<S>, values: S::f32s, keep: Option<&[f32]>) -> S::f32s {
    match keep {
        Some(keep) => span.load(keep).simd_eq(0.0).select(simd.splat(f32::NEG_INFINITY), values),
        None => values,
    }
}

/// Masks out the scores after the `visible` ones, and returns the largest of the rest. `scores` is
/// whole vectors.
#[inline(always)]
pub(super) fn max_of_visible<S: Isa>(simd: S, scores: &mut [f32], visible: usize) -> f32 {
    let first = visible / S::LANES * S::LANES;
    for (lanes, start) in
        scores[first..].chunks_exact_mut(S::LANES).zip((first..).step_by(S::LANES))
    {
        let span = Span::new(simd, 0, visible.saturating_sub(start));
        span.padded(S::f32s::from_slice(simd, lanes), f32::NEG_INFINITY).store_slice(lanes);
    }
    let whole = &scores[..scores.len() / S::LANES * S::LANES];
    max_of_vectors!(simd, whole.len(), |span| span.load(whole))
}

/// Replaces `scores`, which are whole vectors, with `exp(score - max)`, and returns their sums by
/// lane.
#[inline(always)]
pub(super) fn exponentiate<S: Isa>(simd: S, scores: &mut [f32], max: f32) -> S::f32s {
    let whole = scores.len() / S::LANES * S::LANES;
    let mut sums = simd.splat(0.0);
    let scores = &mut scores[..whole];
    map_batches!(simd, scores, |x| {
        let weights = math::exp_nonpositive(simd, lockstep!(|x| x - max));
        for weight in weights {
            sums += weight;
        }
        weights
    });
    sums
}

/// Replaces the `visible` scores with `exp(score - max)` and the rest with 0, and returns the
/// maximum and their sum. `scores` is whole vectors. A NaN propagates to the sum.
#[simd]
pub(crate) fn exponentiate_all<S: Isa>(simd: S, scores: &mut [f32], visible: usize) -> (f32, f64) {
    let max = max_of_visible(simd, scores, visible).max(INITIAL_MAX as f32);
    let mut sum = 0.0;
    for chunk in scores.chunks_mut(CHUNK) {
        sum += f64::from(exponentiate(simd, chunk, max).reduce_sum());
    }
    (max, sum)
}

/// `values` is whole vectors.
#[inline(always)]
pub(crate) fn multiply_by<S: Isa>(simd: S, values: &mut [f32], factor: f32) {
    for lanes in values.chunks_exact_mut(S::LANES) {
        (S::f32s::from_slice(simd, lanes) * factor).store_slice(lanes);
    }
}
