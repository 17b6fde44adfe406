//! From a group's scores to its weights.

use std::ops::Range;

use super::scores::{self, multiply_by};
use super::{Attention, GROUP_HEIGHT, KEEP, MASK, SEED};
use crate::layout::RowsMut;
use crate::plan::Frame;
use crate::plan::scratch::carve;
use crate::simd::*;

/// Some of a head's queries against some of its keys.
pub(super) struct Group {
    /// Counting through the batch.
    pub(super) head: usize,
    pub(super) queries: Range<usize>,
    pub(super) keys: Range<usize>,
    pub(super) key_length: usize,
}

/// What each query has gathered from the keys so far.
pub(super) struct Running<'a> {
    /// Its largest score, which the other two are relative to.
    pub(super) peaks: &'a mut [f64],
    /// The sum of its weights, as a vector whose lanes are yet to be added up.
    pub(super) totals: &'a mut [f32],
    /// The sum of its weighted values.
    pub(super) mixed: RowsMut<'a>,
}

impl<S: Isa> Attention<S> {
    /// Turns a group's scores into weights, and rescales its earlier sums to match them.
    ///
    /// Each stage goes through all the rows before the next begins. A row's stages wait for each
    /// other, so this is what lets short rows overlap.
    #[simd]
    pub(super) fn weigh(
        &self,
        simd: S,
        frame: &Frame<'_>,
        group: &Group,
        buffers: [&mut [f32]; 2],
        running: Running<'_>,
    ) {
        let [scores, extras] = buffers;
        let Running { peaks, totals, mut mixed } = running;
        let &Group { head, ref queries, ref keys, key_length } = group;
        let [_, pitch, _] = self.pitches();
        let width = keys.len().next_multiple_of(S::LANES);
        let scores = &mut scores[..queries.len() * pitch];
        let visible = |row| {
            let Range { start, end } = self.visible(queries.start + row, key_length);
            [start, end].map(|key| key.clamp(keys.start, keys.end) - keys.start)
        };
        let [mask_buffer, keep_buffer, words] = carve(extras, [scores.len(); 3]);
        let [mask, keep] = [(MASK, mask_buffer), (KEEP, keep_buffer)].map(|(slot, buffer)| {
            frame
                .optional_input(slot)
                .filter(|_| self.page_size.is_none())?
                .matrix(head)
                .block(queries.clone(), keys.clone())
                .read(simd, buffer, pitch);
            Some(&*buffer)
        });

        let mut shrinks = [0.0; GROUP_HEIGHT.next_multiple_of(MAX_LANES)];
        let mut offsets = [0.0; GROUP_HEIGHT];
        for (row, scores) in scores.chunks_exact_mut(pitch).enumerate() {
            let [hidden, visible] = visible(row);
            let mut shift = 0.0;
            if let Some(cap) = self.soft_cap {
                scores::cap_softly(simd, &mut scores[hidden..visible], cap);
            }
            if mask.is_some() || keep.is_some() {
                let [mask, keep] =
                    [mask, keep].map(|rows| Some(&rows?[row * pitch..][hidden..visible]));
                shift = scores::apply_masks(simd, &mut scores[hidden..visible], mask, keep).into();
            }
            scores[..hidden].fill(f32::NEG_INFINITY);
            let own_peak =
                f64::from(scores::peak_of_visible(simd, &mut scores[..width], visible)) + shift;
            let peak = if own_peak > peaks[row] { own_peak } else { peaks[row] };
            (shrinks[row], offsets[row]) = ((peaks[row] - peak) as f32, (peak - shift) as f32);
            peaks[row] = peak;
        }

        // The first block of keys has no earlier sums.
        if keys.start > 0 {
            let shrinks = &mut shrinks[..queries.len().next_multiple_of(S::LANES)];
            map_batches!(simd, shrinks, |gaps| math::exp_nonpositive(simd, gaps));
            for (row, &shrink) in
                shrinks[..queries.len()].iter().enumerate().filter(|(_, shrink)| **shrink != 1.0)
            {
                multiply_by(simd, &mut totals[row * S::LANES..][..S::LANES], shrink);
                let sums = mixed.row(row);
                multiply_by(simd, &mut sums[..self.value_size.next_multiple_of(S::LANES)], shrink);
            }
        }

        for (row, scores) in scores.chunks_exact_mut(pitch).enumerate() {
            let total = &mut totals[row * S::LANES..][..S::LANES];
            let added = scores::exponentiate(simd, &mut scores[..width], offsets[row]);
            (S::f32s::from_slice(simd, total) + added).store_slice(total);
        }

        let Some(rule) = self.dropout else { return };
        let stream = frame.stream(SEED);
        for (row, weights) in scores.chunks_exact_mut(pitch).enumerate() {
            let first = (head * self.queries + queries.start + row) as u64 * self.keys as u64
                + keys.start as u64;
            let words = &mut words[..visible(row)[1]];
            stream.fill(simd, first, words);
            rule.apply_to(simd, &mut weights[..words.len()], words);
        }
    }
}
