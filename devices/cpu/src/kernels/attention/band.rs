//! One task: a band of one head's queries, taken through the keys a block at a time.
//!
//! In a page, the heads of a key lie side by side, and reading one head alone gets a third of the
//! memory bandwidth. So in decoding, the bands of a few neighbouring heads take each block in turn.

use std::ops::Range;

use tensorhal_hal::DType;

use super::scores::{INITIAL_MAX, multiply_by};
use super::weights::{OnlineSoftmax, QueryGroup};
use super::{Attention, GROUP_HEIGHT};
use crate::kernels::matmul::{Prefetcher, ProductShape, RhsBlock, staging_pitch};
use crate::kernels::softmax::reciprocal_or_zero;
use crate::launch::Frame;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::chunks;
use crate::layout::{Matrix, Rows, RowsMut, Tile};
use crate::simd::*;

impl<S: Isa> Attention<S> {
    /// The pitches of the staged queries, the scores and the accumulators.
    pub(super) fn pitches(&self) -> [usize; 3] {
        [self.head_size, self.block_keys, self.value_size].map(staging_pitch::<S>)
    }

    /// The scratch for a block's keys, values, scores and masks, and for all the bands.
    pub(super) fn buffer_lengths(&self) -> [usize; 5] {
        let scores = self.tiling.height().min(GROUP_HEIGHT) * self.pitches()[1];
        [
            RhsBlock::scratch_length::<S>(self.head_size, self.block_keys),
            RhsBlock::scratch_length::<S>(self.block_keys, self.value_size),
            scores,
            scratch_for([scores; 3]),
            scratch_for(self.band_lengths()).saturating_mul(self.heads_per_task),
        ]
    }

    /// The scratch for one band: its queries, and the fields of [`OnlineSoftmax`].
    fn band_lengths(&self) -> [usize; 4] {
        let height = self.tiling.height();
        let [query_pitch, _, value_pitch] = self.pitches();
        [
            height.saturating_mul(query_pitch),
            height * size_of::<f64>() / size_of::<f32>(),
            height * S::LANES,
            height.saturating_mul(value_pitch),
        ]
    }

    /// Computes the band `first`, and the same band of the task's other heads.
    pub(super) fn attend(&self, frame: &Frame<'_>, first: Tile, scratch: &mut [f32]) {
        let [key_buffer, value_buffer, scores, extras, state] =
            split_scratch(scratch, self.buffer_lengths());
        let heads = first.matrix..first.matrix + self.heads_per_task;
        let scratch_length = scratch_for(self.band_lengths());
        let band =
            |matrix| Tile { matrix, rows: first.rows.clone(), columns: first.columns.clone() };
        let key_length = self.key_length(frame, first.matrix);
        let [earliest, top, bottom] =
            [0, first.rows.start, first.rows.end - 1].map(|query| self.visible(query, key_length));
        // The first block overwrites the accumulators of every query that sees the first key.
        let clears_accumulators = top.end == 0 || bottom.start > 0;
        for (head, state) in heads.clone().zip(state.chunks_mut(scratch_length)) {
            self.start(frame, &band(head), state, clears_accumulators);
        }

        // Blocks start at the same keys for every band, so that results do not depend on the bands.
        for number in top.start / self.block_keys..bottom.end.div_ceil(self.block_keys) {
            let start = number * self.block_keys;
            let block = start.max(earliest.start)..bottom.end.min(start + self.block_keys);
            if block.is_empty() {
                continue;
            }
            if self.is_stacked && self.page_size.is_some() {
                self.preload(frame, heads.clone(), block.clone());
            }
            for (head, state) in heads.clone().zip(state.chunks_mut(scratch_length)) {
                let all = QueryGroup {
                    head,
                    queries: first.rows.clone(),
                    keys: block.clone(),
                    key_length,
                };
                let blocks = self.blocks(frame, head, block.clone(), [key_buffer, value_buffer]);
                self.add_block(frame, &all, blocks, [scores, extras, state]);
            }
        }
        for (head, state) in heads.zip(state.chunks_mut(scratch_length)) {
            self.finish(frame, &band(head), state);
        }
    }

    /// The output's own rows, to accumulate in. With several blocks of keys it is `None`, as dense
    /// scratch then uses the cache better.
    ///
    /// # Safety
    ///
    /// While they live, nothing else may touch those rows.
    unsafe fn direct_sums<'a>(&self, y: &Matrix<'a>) -> Option<RowsMut<'a>> {
        let is_direct = self.keys == self.block_keys && self.value_size.is_multiple_of(S::LANES);
        // SAFETY: The caller promises exclusive use.
        is_direct.then(|| unsafe { y.rows_mut() }).flatten()
    }

    /// The staged queries and the softmax state of these `rows` of a `head`.
    #[inline]
    fn band_state<'a>(
        &self,
        frame: &Frame<'a>,
        head: usize,
        rows: Range<usize>,
        state: &'a mut [f32],
    ) -> (&'a mut [f32], OnlineSoftmax<'a>) {
        let height = rows.len();
        let [queries, maxima, totals, accumulators] = split_scratch(state, self.band_lengths());
        let y = frame.output().matrix(head).block(rows, 0..self.value_size);
        // SAFETY: Bands are disjoint, the output overlaps no input, and the rows live no longer
        // than the borrow of their band's scratch.
        let direct = unsafe { self.direct_sums(&y) };
        let softmax = OnlineSoftmax {
            maxima: &mut bytemuck::cast_slice_mut(maxima)[..height],
            totals: &mut totals[..height * S::LANES],
            accumulators: direct.unwrap_or(RowsMut::new(accumulators, height, self.pitches()[2])),
        };
        (queries, softmax)
    }

    fn start(&self, frame: &Frame<'_>, band: &Tile, state: &mut [f32], clears_accumulators: bool) {
        let (queries, mut softmax) = self.band_state(frame, band.matrix, band.rows.clone(), state);
        stage_queries(self.simd, &band.of(frame.input(0)), self.scale, queries, self.pitches()[0]);
        softmax.maxima.fill(INITIAL_MAX);
        softmax.totals.fill(0.0);
        if clears_accumulators {
            (0..band.rows.len()).for_each(|row| softmax.accumulators.row(row).fill(0.0));
        }
    }

    /// `all` is a whole band against a whole block.
    fn add_block(
        &self,
        frame: &Frame<'_>,
        all: &QueryGroup,
        [mut keys, mut values]: [RhsBlock<'_>; 2],
        [scores, extras, state]: [&mut [f32]; 3],
    ) {
        let Self { simd, head_size, value_size, .. } = *self;
        let [query_pitch, score_pitch, _] = self.pitches();
        let QueryGroup { head, queries: ref rows, keys: ref block, key_length } = *all;
        let (queries, OnlineSoftmax { maxima, totals, mut accumulators }) =
            self.band_state(frame, head, rows.clone(), state);
        for Range { start: row, end } in chunks(rows.len(), GROUP_HEIGHT) {
            let own = rows.start + row..rows.start + end;
            let seen = block.start..self.visible(own.end - 1, key_length).end.min(block.end);
            if seen.is_empty() || seen.end <= self.visible(own.start, key_length).start {
                continue;
            }
            let height = own.len();
            let width = seen.len();
            keys.multiply(
                simd,
                ProductShape { height, depth: head_size, width, accumulate: false },
                Rows { values: &queries[row * query_pitch..], pitch: query_pitch },
                &mut RowsMut::new(scores, height, score_pitch),
                Prefetcher::IDLE,
            );
            let softmax = OnlineSoftmax {
                maxima: &mut maxima[row..],
                totals: &mut totals[row * S::LANES..],
                accumulators: accumulators.part(row..end),
            };
            let group = QueryGroup { head, queries: own, keys: seen, key_length };
            self.update_softmax(simd, frame, &group, [scores, extras], softmax);
            let accumulate = block.start > 0;
            values.multiply(
                simd,
                ProductShape { height, depth: width, width: value_size, accumulate },
                Rows { values: scores, pitch: score_pitch },
                &mut accumulators.part(row..end),
                Prefetcher::IDLE,
            );
        }
    }

    fn finish(&self, frame: &Frame<'_>, band: &Tile, state: &mut [f32]) {
        let (_, softmax) = self.band_state(frame, band.matrix, band.rows.clone(), state);
        divide_by_totals(self.simd, softmax, self.value_size);
        let y = frame.output().matrix(band.matrix).block(band.rows.clone(), 0..self.value_size);
        let [.., accumulators] = split_scratch(state, self.band_lengths());
        // SAFETY: Bands are disjoint.
        unsafe {
            if self.direct_sums(&y).is_none() {
                y.write(self.simd, accumulators, self.pitches()[2]);
            }
        }
    }
}

/// Scaling the queries is cheaper than scaling their scores.
#[simd]
pub(super) fn stage_queries<S: Isa>(
    simd: S,
    q: &Matrix<'_>,
    scale: f32,
    staged: &mut [f32],
    pitch: usize,
) {
    let size = q.width();
    if let Some(own_pitch) = q.pitch(size).filter(|_| q.dtype() == DType::F32) {
        let stored: &[f32] = q.stored(size);
        for row in 0..q.height() {
            let from = &stored[row * own_pitch..][..size];
            let to = &mut staged[row * pitch..][..size];
            each_vector!(simd, 0..size, |span| span.store(to, span.load(from) * scale));
        }
        return;
    }
    q.read(simd, staged, pitch);
    for query in staged.chunks_exact_mut(pitch).take(q.height()) {
        multiply_by(simd, &mut query[..size.next_multiple_of(S::LANES)], scale);
    }
}

#[simd]
fn divide_by_totals<S: Isa>(simd: S, mut softmax: OnlineSoftmax<'_>, value_size: usize) {
    for (row, total) in softmax.totals.chunks_exact(S::LANES).take(softmax.maxima.len()).enumerate()
    {
        let normalizer = reciprocal_or_zero(S::f32s::from_slice(simd, total).reduce_sum());
        let sums = softmax.accumulators.row(row);
        multiply_by(simd, &mut sums[..value_size.next_multiple_of(S::LANES)], normalizer);
    }
}
