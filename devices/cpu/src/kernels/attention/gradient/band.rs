//! One task, and the five products of each of its bands.
//!
//! The gradients of keys and values are summed as their transposes, `qᵀ · d_scores` and
//! `dyᵀ · weights`. So only a band's queries and `dy` are transposed, and never its scores.

use std::ops::Range;

use tensorhal_hal::DType;
use tensorhal_hal::slots::attention_gradient::{DY, K, Q, V};

use super::{BLOCK_KEYS, Backward};
use crate::kernels::attention::band::stage_queries;
use crate::kernels::attention::weights::QueryGroup;
use crate::kernels::matmul::{Prefetcher, ProductShape, RhsBlock, staging_pitch};
use crate::launch::Frame;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::chunks;
use crate::layout::{Matrix, Panels, Rows, RowsMut};
use crate::simd::Isa;

/// The keys that any query of a task sees, and their values, staged in panels.
struct Staged<'a> {
    keys: Range<usize>,
    k: &'a [f32],
    k_transposed: &'a [f32],
    v_transposed: &'a [f32],
}

impl<S: Isa> Backward<S> {
    /// The scratch for the fields of [`Staged`], and for a band.
    pub(super) fn buffer_lengths(&self) -> [usize; 4] {
        [
            RhsBlock::scratch_length::<S>(self.keys, self.head_size),
            RhsBlock::scratch_length::<S>(self.head_size, self.keys),
            RhsBlock::scratch_length::<S>(self.value_size, self.keys),
            scratch_for(self.band_lengths()),
        ]
    }

    /// The scratch for a band's part of `q`, `dy` or `dq`, its weights, its scores' gradient, and
    /// what else a row of scores needs.
    fn band_lengths(&self) -> [usize; 4] {
        let [rows, scores] = [self.head_size.max(self.value_size), self.keys]
            .map(|width| staging_pitch::<S>(width).saturating_mul(self.band_height));
        [rows, scores, scores, scratch_for([self.keys; 4])]
    }

    pub(super) fn run(&self, frame: &Frame<'_>, task: usize, scratch: &mut [f32]) {
        let key_head = task / self.parts;
        let part = task % self.parts;
        let sums = frame.partial_sums().matrix(task);
        // SAFETY: The matrix is this task's alone.
        unsafe { sums.stored_mut::<f32>() }.fill(0.0);

        let [k, k_transposed, v_transposed, band_scratch] =
            split_scratch(scratch, self.buffer_lengths());
        let key_length = self.key_length(frame, key_head);
        let keys = self.visibility.visible_to(&(0..self.queries), key_length);
        if !keys.is_empty() {
            let [own_k, own_v] = [(K, self.head_size), (V, self.value_size)].map(|(slot, size)| {
                frame.input(slot).matrix(key_head).block(keys.clone(), 0..size)
            });
            let blocks = [own_k.clone(), own_k.transposed(), own_v.transposed()];
            for (block, buffer) in blocks.into_iter().zip([&mut *k, k_transposed, v_transposed]) {
                RhsBlock::joined(
                    self.simd,
                    [block.height(), block.width()],
                    [([0, 0], block)],
                    buffer,
                );
            }
        }
        let staged = Staged { keys, k, k_transposed, v_transposed };

        for sibling in 0..self.heads_per_key_head {
            let head = key_head * self.heads_per_key_head + sibling;
            // Late bands see the most keys, so the round-robin starts at another task for each
            // head.
            let bands = chunks(self.queries, self.band_height).skip((part + sibling) % self.parts);
            for queries in bands.step_by(self.parts) {
                let Range { start, end } = self.visibility.visible_to(&queries, key_length);
                let panel_start = start - (start - staged.keys.start) % S::PANEL_WIDTH;
                let band = QueryGroup { head, queries, keys: panel_start..end, key_length };
                self.run_band(frame, &band, &staged, &sums, band_scratch);
            }
        }
    }

    /// The band's first key must be the first of one of the `staged` panels.
    fn run_band(
        &self,
        frame: &Frame<'_>,
        band: &QueryGroup,
        staged: &Staged<'_>,
        sums: &Matrix<'_>,
        scratch: &mut [f32],
    ) {
        let Self { simd, head_size, value_size, .. } = *self;
        let [rows, weights, d_scores, extras] = split_scratch(scratch, self.band_lengths());
        let [q, dy, dq] = [
            (frame.input(Q), head_size),
            (frame.input(DY), value_size),
            (frame.output(), head_size),
        ]
        .map(|(it, size)| it.matrix(band.head).block(band.queries.clone(), 0..size));
        let height = band.queries.len();
        let width = band.keys.len();
        let [row_pitch, pitch] = [head_size.max(value_size), width].map(staging_pitch::<S>);
        let skipped = band.keys.start - staged.keys.start;
        let multiply = |mut b: RhsBlock<'_>, product, a: &[f32], pitch, mut c: RowsMut<'_>| {
            b.multiply(simd, product, Rows { values: a, pitch }, &mut c, Prefetcher::IDLE)
        };

        // `product = rows · transposed`
        let by_keys = |rows: &[f32], depth: usize, transposed: &[f32], product: &mut [f32]| {
            for block in chunks(width, BLOCK_KEYS) {
                let b =
                    RhsBlock::copied::<S>(&transposed[(skipped + block.start) * depth..], depth);
                let size = ProductShape { height, depth, width: block.len(), accumulate: false };
                let c = RowsMut::new(product, height, pitch).columns_from(block.start);
                multiply(b, size, rows, row_pitch, c);
            }
        };
        stage_queries(simd, &q, self.scale, rows, row_pitch);
        by_keys(rows, head_size, staged.k_transposed, weights);
        dy.read(simd, rows, row_pitch);
        by_keys(rows, value_size, staged.v_transposed, d_scores);

        self.differentiate_softmax(frame, band, [weights, d_scores, extras], pitch);

        for (left, right, top) in [(dy, &*weights, head_size), (q, &*d_scores, 0)] {
            let features = left.width();
            left.transposed().read(simd, rows, height);
            for block in chunks(width, BLOCK_KEYS) {
                let values = bytemuck::cast_slice(&right[block.start..]);
                let b = RhsBlock::Panels(
                    DType::F32,
                    Panels { values, pitch, panel_pitch: S::PANEL_WIDTH },
                );
                let size = ProductShape {
                    height: features,
                    depth: height,
                    width: block.len(),
                    accumulate: true,
                };
                let own =
                    sums.block(top..top + features, band.keys.start + block.start..sums.width());
                // SAFETY: The matrix is this task's alone.
                let c = unsafe { own.rows_mut() }.expect("partial sums are dense");
                multiply(b, size, rows, height, c);
            }
        }

        rows[..height * row_pitch].fill(0.0);
        for block in chunks(width, BLOCK_KEYS) {
            let k = &staged.k[(skipped + block.start) * S::PANEL_WIDTH..];
            let b = RhsBlock::copied::<S>(k, staged.keys.len());
            let size =
                ProductShape { height, depth: block.len(), width: head_size, accumulate: true };
            multiply(
                b,
                size,
                &d_scores[block.start..],
                pitch,
                RowsMut::new(rows, height, row_pitch),
            );
        }
        // SAFETY: Bands are disjoint.
        unsafe { dq.write(simd, rows, row_pitch) };
    }
}
