//! One task: a band of one head's queries, taken through the keys a block at a time.
//!
//! In a page, the heads of a key lie side by side, and memory delivers one alone at a third of its
//! speed. So in decoding, the bands of a few neighbouring heads take each block in turn.

use std::ops::Range;

use tensorhal_hal::DType;

use super::scores::{NO_PEAK, multiply_by};
use super::weights::{Group, Running};
use super::{Attention, GROUP_HEIGHT};
use crate::kernels::matmul::{Ahead, Block, Product, staging_pitch};
use crate::kernels::softmax::reciprocal_or_zero;
use crate::layout::{Matrix, Rows, RowsMut, Tile};
use crate::plan::Frame;
use crate::plan::scratch::{carve, room_for};
use crate::plan::sharing::chunks;
use crate::simd::*;

impl<S: Isa> Attention<S> {
    /// Of the staged queries, the scores and the sums of values.
    pub(super) fn pitches(&self) -> [usize; 3] {
        [self.head_size, self.block_keys, self.value_size].map(staging_pitch::<S>)
    }

    /// For a block's keys, values, scores and masks, and for all the bands.
    pub(super) fn buffer_lengths(&self) -> [usize; 5] {
        let scores = self.tiling.height().min(GROUP_HEIGHT) * self.pitches()[1];
        [
            Block::room::<S>(self.head_size, self.block_keys),
            Block::room::<S>(self.block_keys, self.value_size),
            scores,
            room_for([scores; 3]),
            room_for(self.band_lengths()).saturating_mul(self.heads_together),
        ]
    }

    /// For the queries, and for what is [`Running`].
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

    /// Takes `first`, and the same band of the heads that go together with it.
    pub(super) fn attend(&self, frame: &Frame<'_>, first: Tile, scratch: &mut [f32]) {
        let [key_buffer, value_buffer, scores, extras, kept] =
            carve(scratch, self.buffer_lengths());
        let heads = first.matrix..first.matrix + self.heads_together;
        let room = room_for(self.band_lengths());
        let band =
            |matrix| Tile { matrix, rows: first.rows.clone(), columns: first.columns.clone() };
        let key_length = self.key_length(frame, first.matrix);
        let [earliest, top, bottom] =
            [0, first.rows.start, first.rows.end - 1].map(|query| self.visible(query, key_length));
        // The first block overwrites the sums of every query that sees the first key.
        let clears = top.end == 0 || bottom.start > 0;
        for (head, kept) in heads.clone().zip(kept.chunks_mut(room)) {
            self.start(frame, &band(head), kept, clears);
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
            for (head, kept) in heads.clone().zip(kept.chunks_mut(room)) {
                let all =
                    Group { head, queries: first.rows.clone(), keys: block.clone(), key_length };
                let blocks = self.blocks(frame, head, block.clone(), [key_buffer, value_buffer]);
                self.add_block(frame, &all, blocks, [scores, extras, kept]);
            }
        }
        for (head, kept) in heads.zip(kept.chunks_mut(room)) {
            self.finish(frame, &band(head), kept);
        }
    }

    /// The output's own rows, unless later blocks will add to the sums, which are then kept close
    /// together.
    ///
    /// # Safety
    ///
    /// While they live, nothing else may touch those rows.
    unsafe fn direct_sums<'a>(&self, y: &Matrix<'a>) -> Option<RowsMut<'a>> {
        let is_direct = self.keys == self.block_keys && self.value_size.is_multiple_of(S::LANES);
        // SAFETY: The caller promises exclusive use.
        is_direct.then(|| unsafe { y.rows_mut() }).flatten()
    }

    /// The staged queries and the running sums of these `rows` of a `head`.
    #[inline]
    fn open<'a>(
        &self,
        frame: &Frame<'a>,
        head: usize,
        rows: Range<usize>,
        kept: &'a mut [f32],
    ) -> (&'a mut [f32], Running<'a>) {
        let height = rows.len();
        let [queries, peaks, totals, mixed] = carve(kept, self.band_lengths());
        let y = frame.output().matrix(head).block(rows, 0..self.value_size);
        // SAFETY: Bands are disjoint, the output overlaps no input, and the rows live no longer than
        // the borrow of their band's scratch.
        let direct = unsafe { self.direct_sums(&y) };
        let running = Running {
            peaks: &mut bytemuck::cast_slice_mut(peaks)[..height],
            totals: &mut totals[..height * S::LANES],
            mixed: direct.unwrap_or(RowsMut::new(mixed, height, self.pitches()[2])),
        };
        (queries, running)
    }

    fn start(&self, frame: &Frame<'_>, band: &Tile, kept: &mut [f32], clears: bool) {
        let (queries, mut running) = self.open(frame, band.matrix, band.rows.clone(), kept);
        stage_queries(self.simd, &band.of(frame.input(0)), self.scale, queries, self.pitches()[0]);
        running.peaks.fill(NO_PEAK);
        running.totals.fill(0.0);
        if clears {
            (0..band.rows.len()).for_each(|row| running.mixed.row(row).fill(0.0));
        }
    }

    /// `all` is a whole band against a whole block.
    fn add_block(
        &self,
        frame: &Frame<'_>,
        all: &Group,
        [mut keys, mut values]: [Block<'_>; 2],
        [scores, extras, kept]: [&mut [f32]; 3],
    ) {
        let Self { simd, head_size, value_size, .. } = *self;
        let [query_pitch, score_pitch, _] = self.pitches();
        let Group { head, queries: ref rows, keys: ref block, key_length } = *all;
        let (queries, Running { peaks, totals, mut mixed }) =
            self.open(frame, head, rows.clone(), kept);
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
                Product { height, depth: head_size, width, accumulate: false },
                Rows { values: &queries[row * query_pitch..], pitch: query_pitch },
                &mut RowsMut::new(scores, height, score_pitch),
                Ahead::NOTHING,
            );
            let running = Running {
                peaks: &mut peaks[row..],
                totals: &mut totals[row * S::LANES..],
                mixed: mixed.part(row..end),
            };
            let group = Group { head, queries: own, keys: seen, key_length };
            self.weigh(simd, frame, &group, [scores, extras], running);
            let accumulate = block.start > 0;
            values.multiply(
                simd,
                Product { height, depth: width, width: value_size, accumulate },
                Rows { values: scores, pitch: score_pitch },
                &mut mixed.part(row..end),
                Ahead::NOTHING,
            );
        }
    }

    fn finish(&self, frame: &Frame<'_>, band: &Tile, kept: &mut [f32]) {
        let (_, running) = self.open(frame, band.matrix, band.rows.clone(), kept);
        divide_by_totals(self.simd, running, self.value_size);
        let y = frame.output().matrix(band.matrix).block(band.rows.clone(), 0..self.value_size);
        let [.., mixed] = carve(kept, self.band_lengths());
        // SAFETY: Bands are disjoint.
        unsafe {
            if self.direct_sums(&y).is_none() {
                y.write(self.simd, mixed, self.pitches()[2]);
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
fn divide_by_totals<S: Isa>(simd: S, mut running: Running<'_>, value_size: usize) {
    for (row, total) in running.totals.chunks_exact(S::LANES).take(running.peaks.len()).enumerate()
    {
        let share = reciprocal_or_zero(S::f32s::from_slice(simd, total).reduce_sum());
        let sums = running.mixed.row(row);
        multiply_by(simd, &mut sums[..value_size.next_multiple_of(S::LANES)], share);
    }
}
