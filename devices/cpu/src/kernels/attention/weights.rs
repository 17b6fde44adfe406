//! From a group's scores to its weights.

use std::ops::Range;

use super::scores::{self, multiply_by};
use super::{Attention, GROUP_HEIGHT, KEEP, MASK, SEED};
use crate::launch::Frame;
use crate::launch::scratch::split_scratch;
use crate::layout::RowsMut;
use crate::simd::*;

/// Some of a head's queries against some of its keys.
pub(super) struct QueryGroup {
    /// Its index over the batch and the heads together.
    pub(super) head: usize,
    pub(super) queries: Range<usize>,
    pub(super) keys: Range<usize>,
    pub(super) key_length: usize,
}

/// Each query's state after the keys so far.
pub(super) struct OnlineSoftmax<'a> {
    /// Its largest score, which the other two are relative to.
    pub(super) maxima: &'a mut [f64],
    /// The sum of its weights, as a vector whose lanes are yet to be added up.
    pub(super) totals: &'a mut [f32],
    /// The sum of its weighted values.
    pub(super) accumulators: RowsMut<'a>,
}

impl<S: Isa> Attention<S> {
    /// Turns a group's scores into weights, and rescales its accumulators to match them.
    ///
    /// Each stage goes through all the rows before the next begins. A row's stages depend on each
    /// other, so this lets the processor overlap short rows.
    #[simd]
    pub(super) fn update_softmax(
        &self,
        simd: S,
        frame: &Frame<'_>,
        group: &QueryGroup,
        buffers: [&mut [f32]; 2],
        softmax: OnlineSoftmax<'_>,
    ) {
        let [scores, extras] = buffers;
        let OnlineSoftmax { maxima, totals, mut accumulators } = softmax;
        let &QueryGroup { head, ref queries, ref keys, key_length } = group;
        let [_, pitch, _] = self.pitches();
        let width = keys.len().next_multiple_of(S::LANES);
        let scores = &mut scores[..queries.len() * pitch];
        let visible = |row| {
            let Range { start, end } = self.visible(queries.start + row, key_length);
            [start, end].map(|key| key.clamp(keys.start, keys.end) - keys.start)
        };
        let [mask_buffer, keep_buffer, words] = split_scratch(extras, [scores.len(); 3]);
        let [mask, keep] = [(MASK, mask_buffer), (KEEP, keep_buffer)].map(|(slot, buffer)| {
            frame
                .optional_input(slot)
                .filter(|_| self.page_size.is_none())?
                .matrix(head)
                .block(queries.clone(), keys.clone())
                .read(simd, buffer, pitch);
            Some(&*buffer)
        });

        let mut rescales = [0.0; GROUP_HEIGHT.next_multiple_of(MAX_LANES)];
        let mut offsets = [0.0; GROUP_HEIGHT];
        for (row, scores) in scores.chunks_exact_mut(pitch).enumerate() {
            let [first_visible, visible] = visible(row);
            let mut shift = 0.0;
            if let Some(cap) = self.soft_cap {
                scores::apply_soft_cap(simd, &mut scores[first_visible..visible], cap);
            }
            if mask.is_some() || keep.is_some() {
                let [mask, keep] =
                    [mask, keep].map(|rows| Some(&rows?[row * pitch..][first_visible..visible]));
                shift = scores::apply_masks(simd, &mut scores[first_visible..visible], mask, keep)
                    .into();
            }
            scores[..first_visible].fill(f32::NEG_INFINITY);
            let local_max =
                f64::from(scores::max_of_visible(simd, &mut scores[..width], visible)) + shift;
            let max = if local_max > maxima[row] { local_max } else { maxima[row] };
            (rescales[row], offsets[row]) = ((maxima[row] - max) as f32, (max - shift) as f32);
            maxima[row] = max;
        }

        // The first block of keys has nothing earlier to rescale.
        if keys.start > 0 {
            let rescales = &mut rescales[..queries.len().next_multiple_of(S::LANES)];
            map_batches!(simd, rescales, |gaps| math::exp_nonpositive(simd, gaps));
            for (row, &rescale) in
                rescales[..queries.len()].iter().enumerate().filter(|(_, rescale)| **rescale != 1.0)
            {
                multiply_by(simd, &mut totals[row * S::LANES..][..S::LANES], rescale);
                let sums = accumulators.row(row);
                multiply_by(simd, &mut sums[..self.value_size.next_multiple_of(S::LANES)], rescale);
            }
        }

        for (row, scores) in scores.chunks_exact_mut(pitch).enumerate() {
            let total = &mut totals[row * S::LANES..][..S::LANES];
            let added = scores::exponentiate(simd, &mut scores[..width], offsets[row]);
            (S::f32s::from_slice(simd, total) + added).store_slice(total);
        }

        let Some(rule) = self.dropout else { return };
        let stream = frame.random_stream(SEED);
        for (row, weights) in scores.chunks_exact_mut(pitch).enumerate() {
            let first = (head * self.queries + queries.start + row) as u64 * self.keys as u64
                + keys.start as u64;
            let words = &mut words[..visible(row)[1]];
            stream.fill(simd, first, words);
            rule.apply_to(simd, &mut weights[..words.len()], words);
        }
    }
}
