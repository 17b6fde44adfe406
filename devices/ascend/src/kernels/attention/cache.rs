//! Keys and values in the forms that the inference operator reads in place. It would copy any other
//! form whole.

use super::visibility::SparseMode;
use crate::arguments::{Lengths, ViewList};
use crate::fast_paths::CacheKind;
use crate::operators::FusedInferAttentionScoreV2;
use crate::sequence::{LengthSource, PageWindow, Planner, Precondition};
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

const MAX_LIST_LENGTH: usize = 256;
const MAX_PAGE_SIZE: usize = 512;
/// What a page size must be a multiple of, for one query and for several.
const PAGE_SIZE_STEPS: [usize; 2] = [16, 128];

pub(super) struct Cache {
    pub(super) kind: CacheKind,
    /// The operator's lists of keys and of values.
    tensors: [Vec<AscendView>; 2],
    /// Whether positions go before heads, in the queries and the result too.
    pub(super) is_sequence_major: bool,
    /// How many of the operator's batch entries each sequence takes: one, or one for each key head.
    pub(super) repeats: usize,
    pub(super) table: Option<AscendView>,
    /// The shape of the keys as given: batches or pages, heads, positions and head size.
    sizes: [usize; 4],
}

impl Cache {
    fn whole(kind: CacheKind, both: [AscendView; 2]) -> Option<Self> {
        let sequence_major = both.map(|x| x.transposed(1, 2));
        let (is_sequence_major, tensors) = [(true, sequence_major), (false, both)]
            .into_iter()
            .find(|(_, tensors)| tensors.iter().all(|x| x.is_contiguous()))?;
        let tensors = tensors.map(|x| Vec::from_iter(x.reshaped(&x.shape)));
        Some(Self {
            kind,
            tensors,
            is_sequence_major,
            repeats: 1,
            table: None,
            sizes: both[0].sizes(),
        })
    }

    pub(super) fn paged(both: [AscendView; 2], table: AscendView) -> Result<Self, Reason> {
        let mut cache = Self::whole(CacheKind::Paged, both)
            .ok_or("CANN's inference attention reads only contiguous pages")?;
        if cache.is_sequence_major {
            let merged =
                |x: &AscendView| x.reshaped(&[x.shape[0], x.shape[1], x.shape[2] * x.shape[3]]);
            cache.tensors = cache.tensors.map(|list| list.iter().filter_map(merged).collect());
        }
        Ok(Self { table: Some(table), ..cache })
    }

    /// If only each head is contiguous, as in part of a larger cache, each becomes a batch.
    pub(super) fn unpaged(both: [AscendView; 2]) -> Result<Self, Reason> {
        if let Some(cache) = Self::whole(CacheKind::Whole, both) {
            return Ok(cache);
        }
        let sizes @ [batch, heads, _, _] = both[0].sizes();
        let by_head = |x: AscendView| {
            let head =
                |at| x.sliced(0, at / heads..at / heads + 1).sliced(1, at % heads..at % heads + 1);
            (0..batch * heads).map(|at| head(at).reshaped(&head(at).shape)).collect()
        };
        match (batch * heads <= MAX_LIST_LENGTH).then(|| both.map(by_head)) {
            Some([Some(keys), Some(values)]) => Ok(Self {
                kind: CacheKind::ByHead,
                tensors: [keys, values],
                is_sequence_major: false,
                repeats: heads,
                table: None,
                sizes,
            }),
            _ => Err("CANN's inference attention would copy these keys".into()),
        }
    }

    pub(super) fn heads(&self) -> usize {
        self.sizes[1]
    }

    pub(super) fn page_size(&self) -> Option<usize> {
        self.table.map(|_| self.sizes[2])
    }

    /// The most keys that a batch can have.
    pub(super) fn capacity(&self) -> usize {
        self.sizes[2].saturating_mul(self.table.map_or(1, |table| table.shape[1]))
    }

    pub(super) fn check_page_size(&self, queries: usize) -> Result<(), Reason> {
        let step = PAGE_SIZE_STEPS[usize::from(queries > 1)];
        if self.page_size().is_some_and(|size| size > MAX_PAGE_SIZE || !size.is_multiple_of(step)) {
            let reason =
                "CANN's pages hold up to 512 keys, in multiples of 16, or 128 for several queries";
            return Err(reason.into());
        }
        Ok(())
    }

    /// What a launch needs if it is to read this in place.
    pub(super) fn precondition(&self, lengths: LengthSource) -> Precondition {
        let [pages, _, page_size, _] = self.sizes;
        match self.table.map(AscendView::elements) {
            Some(listed) => Precondition::EnoughPages { lengths, page_size, listed, pages },
            None => Precondition::HasHostCopy(lengths.slot),
        }
    }

    /// Gives each entry of the table a page of its own.
    pub(super) fn gather_pages(&mut self, planner: &mut Planner) {
        let Some(table) = self.table else { return };
        let list = planner.reshape(table, &[table.elements()]);
        for pages in self.tensors.iter_mut().flatten() {
            *pages = planner.gather(*pages, 0, list);
        }
        self.table = planner.arange(DataType::I32, table.elements()).reshaped(&table.shape);
    }

    /// Makes each row of the table start at the page of its `first_key [B, 1]`, which may be
    /// negative. Gives how many pages each row has lost, unless none can have.
    pub(super) fn skip_hidden_pages(
        &mut self,
        planner: &mut Planner,
        first_key: AscendView,
        PageWindow { keys, page_size }: PageWindow,
    ) -> Option<AscendView> {
        let table = self.table.filter(|table| table.shape[1] > 1)?;
        let width = table.shape[1];
        // Pages are counted, because an exact division would run on the slow AI CPU.
        let page_ends = planner.arange_by(DataType::I32, width, page_size).sliced(0, 1..width);
        let is_hidden = planner.less_equal(page_ends, first_key);
        let ones = planner.cast(is_hidden, DataType::I32);
        let skipped = planner.sum(ones, 1);

        let steps = planner.arange(DataType::I32, width.min((keys - 1).div_ceil(page_size) + 1));
        let columns = planner.add(skipped, steps);
        let end = planner.constant(DataType::I32, width as f64);
        // What lies beyond the table also lies beyond the length, so any column will do.
        let is_beyond = planner.less_equal(end, columns);
        let columns = planner.replace(columns, is_beyond, 0.0);
        self.table = Some(planner.gather_elements(table, 1, columns));
        Some(skipped)
    }

    /// The mask that hides from one query the keys before `first_key [B, 1]`.
    pub(super) fn keys_before(&self, planner: &mut Planner, first_key: AscendView) -> AscendView {
        let batch = first_key.shape[0];
        let keys = self.capacity();
        let numbers = planner.arange(DataType::I32, keys);
        let hidden = planner.less(numbers, first_key).unsqueezed(1);
        let repeated = hidden.expanded(&[batch, self.repeats, keys]);
        planner.reshape(repeated, &[batch * self.repeats, 1, 1, keys])
    }

    /// The call that attends over this, in its layout.
    pub(super) fn operator(
        &self,
        query: AscendView,
        scale: f64,
        atten_mask: Option<AscendView>,
        mode: SparseMode,
        attention_out: AscendView,
    ) -> FusedInferAttentionScoreV2 {
        let [sparse_mode, pre_tokens, next_tokens] = mode.arguments();
        let [key, value] = self.tensors.clone().map(ViewList);
        FusedInferAttentionScoreV2 {
            query,
            key,
            value,
            pse_shift: None,
            atten_mask,
            actual_seq_lengths: None,
            actual_seq_lengths_kv: Lengths,
            deq_scale1: None,
            quant_scale1: None,
            deq_scale2: None,
            quant_scale2: None,
            quant_offset2: None,
            antiquant_scale: None,
            antiquant_offset: None,
            block_table: self.table,
            query_padding_size: None,
            kv_padding_size: None,
            key_antiquant_scale: None,
            key_antiquant_offset: None,
            value_antiquant_scale: None,
            value_antiquant_offset: None,
            key_shared_prefix: None,
            value_shared_prefix: None,
            actual_shared_prefix_len: None,
            num_heads: query.shape[if self.is_sequence_major { 2 } else { 1 }] as i64,
            scale_value: scale,
            pre_tokens,
            next_tokens,
            input_layout: if self.is_sequence_major { c"BSND" } else { c"BNSD" },
            num_key_value_heads: (self.heads() / self.repeats) as i64,
            sparse_mode,
            inner_precise: 0,
            block_size: self.page_size().unwrap_or(0) as i64,
            antiquant_mode: 0,
            softmax_lse_flag: false,
            key_antiquant_mode: 0,
            value_antiquant_mode: 0,
            attention_out,
            softmax_lse: None,
        }
    }
}
