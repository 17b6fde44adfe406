//! The softmax of a band, recomputed and differentiated. It turns scores into weights, and the
//! weights' gradient into the scores' gradient.

use tensorhal_hal::slots::attention_gradient::{KEEP, MASK, SEED};

use super::Backward;
use crate::kernels::attention::scores::{apply_masks, apply_soft_cap, exponentiate_all};
use crate::kernels::attention::weights::QueryGroup;
use crate::kernels::softmax::reciprocal_or_zero;
use crate::launch::Frame;
use crate::launch::scratch::split_scratch;
use crate::simd::slices::dot;
use crate::simd::*;

impl<S: Isa> Backward<S> {
    /// Works in place on rows of `pitch`, up to the next whole vector. The weights that it leaves
    /// have been through dropout, and the gradient is with respect to the unscaled scores.
    pub(super) fn differentiate_softmax(
        &self,
        frame: &Frame<'_>,
        band: &QueryGroup,
        [scores, gradients, extras]: [&mut [f32]; 3],
        pitch: usize,
    ) {
        let simd = self.simd;
        let &QueryGroup { head, ref queries, ref keys, key_length } = band;
        if keys.is_empty() {
            return;
        }
        let width = keys.len().next_multiple_of(S::LANES);
        let [mask_buffer, keep_buffer, capped, words] = split_scratch(extras, [width; 4]);
        let [mask, keep] = [MASK, KEEP].map(|slot| Some(frame.optional_input(slot)?.matrix(head)));
        let rows = scores.chunks_exact_mut(pitch).zip(gradients.chunks_exact_mut(pitch));
        for (query, (scores, gradients)) in queries.clone().zip(rows) {
            let scores = &mut scores[..width];
            let gradients = &mut gradients[..width];
            let seen = self.visibility.visible(query, key_length);
            let [first_visible, visible] = [seen.start, seen.end].map(|key| key - keys.start);
            if let Some(cap) = self.soft_cap {
                apply_soft_cap(simd, scores, cap);
                capped[..width].copy_from_slice(scores);
            }
            if (mask.is_some() || keep.is_some()) && !seen.is_empty() {
                let [mask, keep] = [(&mask, &mut *mask_buffer), (&keep, &mut *keep_buffer)].map(
                    |(all, buffer)| {
                        let own = all.as_ref()?.block(query..query + 1, seen.clone());
                        Some(own.flat_values(simd, buffer))
                    },
                );
                mask_row(simd, &mut scores[first_visible..visible], mask, keep);
            }
            scores[..first_visible].fill(f32::NEG_INFINITY);
            let normalizer = reciprocal_or_zero(exponentiate_all(simd, scores, visible).1 as f32);

            if let Some(rule) = self.dropout {
                let row = (head * self.queries + query) as u64;
                let first = row * self.keys as u64 + keys.start as u64;
                frame.random_stream(SEED).fill(simd, first, &mut words[..visible]);
                rule.apply_to(simd, gradients, words);
            }
            let mean = dot(simd, scores, gradients) as f32 * normalizer;
            self.finish_row(simd, [scores, gradients], capped, [normalizer, mean]);
            if let Some(rule) = self.dropout {
                rule.apply_to(simd, scores, words);
            }
        }
    }

    /// `normalizer` makes the `weights` add up to 1, and `mean` is the weighted mean of the
    /// `gradients`.
    #[simd]
    fn finish_row(&self, simd: S, rows: [&mut [f32]; 2], capped: &[f32], factors: [f32; 2]) {
        let [weights, gradients] = rows;
        let [normalizer, mean] = factors;
        let scale = self.scale;
        let per_cap = self.soft_cap.map(f32::recip);
        each_vector!(simd, 0..weights.len() / S::LANES * S::LANES, |span| {
            let weight = span.load(weights) * normalizer;
            let mut gradient = (span.load(gradients) - mean) * scale * weight;
            if let Some(per_cap) = per_cap {
                let tanh = span.load(capped) * per_cap;
                gradient *= tanh.mul_add(-tanh, 1.0);
            }
            span.store(weights, weight);
            span.store(gradients, gradient)
        });
    }
}

/// The softmax of a whole row does not depend on the constant that [`apply_masks`] subtracts.
#[simd]
fn mask_row<S: Isa>(simd: S, scores: &mut [f32], mask: Option<&[f32]>, keep: Option<&[f32]>) {
    apply_masks(simd, scores, mask, keep);
}
