//! Where a head's keys and values lie: in one matrix, or in the pages that a table lists.

use std::ops::Range;

use tensorhal_hal::slots::attention::{K, KEY_LENGTHS, V};
use tensorhal_hal::slots::paged_attention as paged;

use super::Attention;
use crate::kernels::matmul::RhsBlock;
use crate::launch::Frame;
use crate::layout::Matrix;
use crate::simd::Isa;

/// The part of a range of keys that lies in one page.
struct PagePart<'a> {
    /// The keys of the range that come before it.
    offset: usize,
    k: Matrix<'a>,
    v: Matrix<'a>,
}

impl<S: Isa> Attention<S> {
    /// How many keys there are for `head`, which is an index over the batch and the heads.
    pub(super) fn key_length(&self, frame: &Frame<'_>, head: usize) -> usize {
        let slot = if self.page_size.is_some() { paged::KEY_LENGTHS } else { KEY_LENGTHS };
        let lengths = frame.optional_input(slot);
        lengths.map_or(self.keys, |it| it.matrix(0).integer(0, head / self.heads) as usize)
    }

    /// Some of a head's `keys`, transposed, and their values.
    pub(super) fn blocks<'a>(
        &self,
        frame: &Frame<'a>,
        head: usize,
        keys: Range<usize>,
        [key_buffer, value_buffer]: [&'a mut [f32]; 2],
    ) -> [RhsBlock<'a>; 2] {
        let Self { simd, head_size, value_size, .. } = *self;
        let parts = self.parts(frame, head, keys.clone());
        if let Some(PagePart { k, v, .. }) = parts.clone().next().filter(|_| parts.len() == 1) {
            return [(k.transposed(), key_buffer), (v, value_buffer)]
                .map(|(block, buffer)| RhsBlock::new(simd, block, self.queries, buffer));
        }
        let key_parts = parts.clone().map(|part| ([0, part.offset], part.k.transposed()));
        let value_parts = parts.map(|part| ([part.offset, 0], part.v));
        [
            RhsBlock::joined(simd, [head_size, keys.len()], key_parts, key_buffer),
            RhsBlock::joined(simd, [keys.len(), value_size], value_parts, value_buffer),
        ]
    }

    /// Brings into the cache `keys`, and their values, of neighbouring `heads` of one sequence.
    pub(super) fn preload(&self, frame: &Frame<'_>, heads: Range<usize>, keys: Range<usize>) {
        let [firsts, lasts] =
            [heads.start, heads.end - 1].map(|head| self.parts(frame, head, keys.clone()));
        for (first, last) in firsts.zip(lasts) {
            // SAFETY: Each pair is the same keys of one input.
            unsafe {
                first.k.preload_through(&last.k);
                first.v.preload_through(&last.v);
            }
        }
    }

    /// Splits `keys`, and their values, by page.
    fn parts<'a>(
        &self,
        frame: &Frame<'a>,
        head: usize,
        keys: Range<usize>,
    ) -> impl ExactSizeIterator<Item = PagePart<'a>> + Clone {
        let page_size = self.page_size.unwrap_or(self.keys);
        (keys.start / page_size..keys.end.div_ceil(page_size)).map(move |page| {
            let top = page * page_size;
            let own = keys.start.max(top) - top..(keys.end - top).min(page_size);
            let matrix = self.matrix_of(frame, head, page);
            let k = frame.input(K).matrix(matrix).block(own.clone(), 0..self.head_size);
            let v = frame.input(V).matrix(matrix).block(own.clone(), 0..self.value_size);
            PagePart { offset: top + own.start - keys.start, k, v }
        })
    }

    /// The index of the matrix, in both `k` and `v`, that holds a head's logical `page`.
    fn matrix_of(&self, frame: &Frame<'_>, head: usize, page: usize) -> usize {
        if self.page_size.is_none() {
            return head / self.heads_per_key_head;
        }
        let page = frame.input(paged::PAGE_TABLE).matrix(0).integer(head / self.heads, page);
        (page as usize * self.heads + head % self.heads) / self.heads_per_key_head
    }
}
