//! From a band's scores, and the gradient of its weights, to its weights and the gradient of its
//! scores.

use tensorhal_hal::slots::attention_gradient::{KEEP, MASK, SEED};

use super::Backward;
use crate::kernels::attention::scores::{apply_masks, cap_softly, exponentiate_all};
use crate::kernels::attention::weights::Group;
use crate::kernels::softmax::reciprocal_or_zero;
use crate::plan::Frame;
use crate::plan::scratch::carve;
use crate::simd::slices::dot;
use crate::simd::*;

impl<S: Isa> Backward<S> {
    /// Works in place on rows of `pitch`, up to the next whole vector. The weights that it leaves
    /// have been through dropout, and the gradient is by the scores before their scale.
    pub(super) fn differentiate_softmax(
        &self,
        frame: &Frame<'_>,
        band: &Group,
        [scores, gradients, extras]: [&mut [f32]; 3],
        pitch: usize,
    ) {
        let simd = self.simd;
        let &Group { head, ref queries, ref keys, key_length } = band;
        if keys.is_empty() {
            return;
        }
        let width = keys.len().next_multiple_of(S::LANES);
        let [mask_buffer, keep_buffer, capped, words] = carve(extras, [width; 4]);
        let [mask, keep] = [MASK, KEEP].map(|slot| Some(frame.optional_input(slot)?.matrix(head)));
        let rows = scores.chunks_exact_mut(pitch).zip(gradients.chunks_exact_mut(pitch));
        for (query, (scores, gradients)) in queries.clone().zip(rows) {
            let scores = &mut scores[..width];
            let gradients = &mut gradients[..width];
            let seen = self.sight.visible(query, key_length);
            let [hidden, visible] = [seen.start, seen.end].map(|key| key - keys.start);
            if let Some(cap) = self.soft_cap {
                cap_softly(simd, scores, cap);
                capped[..width].copy_from_slice(scores);
            }
            if (mask.is_some() || keep.is_some()) && !seen.is_empty() {
                let [mask, keep] = [(&mask, &mut *mask_buffer), (&keep, &mut *keep_buffer)].map(
                    |(all, buffer)| {
                        let own = all.as_ref()?.block(query..query + 1, seen.clone());
                        Some(own.flat_values(simd, buffer))
                    },
                );
                mask_row(simd, &mut scores[hidden..visible], mask, keep);
            }
            scores[..hidden].fill(f32::NEG_INFINITY);
            let share = reciprocal_or_zero(exponentiate_all(simd, scores, visible).1 as f32);

            if let Some(rule) = self.dropout {
                let row = (head * self.queries + query) as u64;
                let first = row * self.keys as u64 + keys.start as u64;
                frame.stream(SEED).fill(simd, first, &mut words[..visible]);
                rule.apply_to(simd, gradients, words);
            }
            let mean = dot(simd, scores, gradients) as f32 * share;
            self.finish_row(simd, [scores, gradients], capped, [share, mean]);
            if let Some(rule) = self.dropout {
                rule.apply_to(simd, scores, words);
            }
        }
    }

    /// `share` makes the `weights` add up to 1, and `mean` is that of the `gradients` under them.
    #[simd]
    fn finish_row(&self, simd: S, rows: [&mut [f32]; 2], capped: &[f32], factors: [f32; 2]) {
        let [weights, gradients] = rows;
        let [share, mean] = factors;
        let scale = self.scale;
        let per_cap = self.soft_cap.map(f32::recip);
        each_vector!(simd, 0..weights.len() / S::LANES * S::LANES, |span| {
            let weight = span.load(weights) * share;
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

/// The softmax of a whole row does not depend on what [`apply_masks`] takes off it.
#[simd]
fn mask_row<S: Isa>(simd: S, scores: &mut [f32], mask: Option<&[f32]>, keep: Option<&[f32]>) {
    apply_masks(simd, scores, mask, keep);
}
