//! Fused inference attention: the checks of its first phase.

use std::iter::zip;

use super::argument::Output;
use super::attention_mask::Sparsity;
use super::inference_cache::{Axes, Cache, Demand, expect_dims};
use super::inference_kernel::Rows;
use super::inference_mask::{self, CAUSAL_FROM_THE_END};
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Failure, Result, TILING_FAILED, modelled, require};
use crate::task::{Task, Workspace};
use crate::tensor::{DType, Tensor};

const FAST: i64 = 1;
const CORRECTS_BLIND_ROWS: i64 = 2;

pub(super) struct Inference {
    pub(super) query: Tensor,
    pub(super) key: Vec<Tensor>,
    pub(super) value: Vec<Tensor>,
    pub(super) query_lengths: Option<Vec<i64>>,
    pub(super) key_lengths: Option<Vec<i64>>,
    pub(super) block_table: Option<Tensor>,
    pub(super) block_size: i64,
    pub(super) sparsity: Sparsity,
    /// Whether a bias, quantisation, padding, a prefix, a rotary part or the sums were asked for.
    pub(super) has_extras: bool,
    pub(super) heads: i64,
    pub(super) key_heads: i64,
    pub(super) scale: f64,
    pub(super) layout: String,
    pub(super) inner_precise: i64,
    pub(super) out: Output,
}

impl Inference {
    pub(super) fn plan(self) -> Result<Task> {
        modelled!(!self.has_extras, "a bias, quantisation, padding, a prefix or softmaxLse");
        self.check_operands()?;
        if self.query.count() == 0 {
            return kernel(|| Ok(()));
        }
        let (query, out, demand) = self.check_shapes()?;
        let Demand { batch, queries, key_heads, width, .. } = demand;
        let cache = |list| match &self.block_table {
            Some(table) => Cache::pages(list, table, self.block_size, &demand),
            None => Cache::rows(list, &demand),
        };
        let key = cache(&self.key)?;
        let value = cache(&self.value)?;

        let capacities: Vec<_> = (0..batch).map(|row| key.capacity(row)).collect();
        let is_paged = self.block_table.is_some();
        require!(!is_paged || self.key_lengths.is_some(), TILING_FAILED, "pages need lengths");
        let key_lengths = lengths(self.key_lengths.as_deref(), &capacities)?;
        key.check_supply(&key_lengths)?;
        let given = self.query_lengths.as_deref().filter(|_| queries > 1);
        let query_lengths = lengths(given, &vec![queries; batch])?;

        let [tokens, room] = [&key_lengths, &capacities].map(|row| row.iter().sum::<usize>());
        let longest = |lengths: &[usize]| lengths.iter().copied().max().unwrap_or(0);
        let masked_keys = match is_paged && queries > 1 {
            true => longest(&key_lengths).next_multiple_of(self.block_size as usize),
            false => longest(&capacities),
        };
        // Partial results for each piece of a long row, so the size does depend on the lengths.
        let workspace_for = |tokens: usize| 512 + 32 * tokens.div_ceil(16).min(1 << 15);
        let workspace = Workspace { needed: workspace_for(tokens), largest: workspace_for(room) };
        let scores: usize = zip(&query_lengths, &key_lengths).map(|(q, k)| q * k).sum();
        let read = 2 * query.dtype.bytes_for(tokens * key_heads * width)
            + self.block_table.as_ref().map_or(0, |_| self.table_bytes(&key_lengths))
            + self.sparsity.mask.as_ref().map_or(0, |mask| mask.bytes().min(scores));
        let sparse = self.key.iter().chain(&self.value).chain(&self.block_table);
        let whole = sparse.chain(&self.sparsity.mask).map(Tensor::bytes).sum();

        let is_causal = self.sparsity.mode == CAUSAL_FROM_THE_END;
        let pairs = zip(query_lengths.iter().copied(), key_lengths.iter().copied());
        let masks = inference_mask::for_rows(self.sparsity, [batch, queries, masked_keys], pairs)?;
        let rows = Rows {
            has_narrow_scores: self.inner_precise & FAST != 0 && query.dtype == DType::F16,
            zeroes_blind_rows: self.inner_precise & CORRECTS_BLIND_ROWS != 0
                || queries > 1 && is_causal,
            scale: self.scale as f32,
            query,
            key,
            value,
            out,
            key_heads,
            query_lengths,
            key_lengths,
            masks,
        };
        let mut task = Task::new(move || rows.attend()).moving(read, whole);
        task.workspace = Some(workspace);
        Ok(task)
    }

    fn table_bytes(&self, lengths: &[usize]) -> usize {
        let blocks = lengths.iter().map(|length| length.div_ceil(self.block_size as usize));
        DType::I32.bytes_for(blocks.sum())
    }

    /// Strided inputs are accepted, as the operator's definition has them copied.
    fn check_operands(&self) -> Result {
        self.query.expect_dtype(&[DType::F16, DType::Bf16])?;
        for tensor in self.key.iter().chain(&self.value).chain([&*self.out]) {
            tensor.expect_dtype(&[self.query.dtype])?;
        }
        self.out.expect_contiguous()?;
        require!(!self.key.is_empty(), BAD_ARGUMENT, "the list of keys is empty");
        let agree = self.key.iter().map(Tensor::dims).eq(self.value.iter().map(Tensor::dims));
        require!(agree, TILING_FAILED, "the keys and the values differ in shape");
        Ok(())
    }

    /// Gives the query and the output as `[B, N, S, D]`.
    fn check_shapes(&self) -> Result<(Tensor, Tensor, Demand)> {
        let (axes, out_axes) = match self.layout.as_str() {
            "BSH" => (Axes::Bsh, Axes::Bsh),
            "BSND" => (Axes::Bsnd, Axes::Bsnd),
            "BNSD" => (Axes::Bnsd, Axes::Bnsd),
            "BNSD_BSND" => (Axes::Bnsd, Axes::Bsnd),
            layout @ ("TND" | "TND_NTD" | "NTD_TND" | "BSH_NBSD" | "BSND_NBSD" | "BNSD_NBSD") => {
                return Err(Failure::not_modelled(layout));
            }
            layout => return Err(Failure::new(TILING_FAILED, format!("{layout} is no layout"))),
        };
        let Self { heads, inner_precise, .. } = *self;
        let key_heads = if self.key_heads == 0 { heads } else { self.key_heads };
        let are_grouped = key_heads > 0 && heads % key_heads == 0 && heads / key_heads <= 64;
        let are_allowed = (1..=256).contains(&heads) && are_grouped;
        require!(are_allowed, TILING_FAILED, "{heads} heads over {key_heads}");
        let heads = heads as usize;
        let key_heads = key_heads as usize;

        let query = axes.to_bnsd(&self.query, heads)?;
        let out = out_axes.to_bnsd(&self.out, heads)?;
        let [batch, queries, width] = [0, 2, 3].map(|axis| query.dims()[axis]);
        expect_dims(&out, [batch, heads, queries, width])?;
        require!(batch <= 65536 && width <= 512, TILING_FAILED, "{:?} is too large", query.dims());
        // The page allows all four values, but the tiling for one query takes only two.
        let most_precise = if queries == 1 { FAST } else { FAST | CORRECTS_BLIND_ROWS };
        let is_known = (0..=most_precise).contains(&inner_precise);
        require!(is_known, TILING_FAILED, "innerPrecise is {inner_precise} for {queries} queries");
        require!(queries > 1 || axes == out_axes, TILING_FAILED, "one query keeps its layout");
        let is_aligned = queries == 1 || width.is_multiple_of(16);
        require!(is_aligned, TILING_FAILED, "several queries have a width of {width}");
        Ok((query, out, Demand { axes, batch, key_heads, queries, width }))
    }
}

/// One length serves every row, and those beyond the batch are ignored.
fn lengths(given: Option<&[i64]>, limits: &[usize]) -> Result<Vec<usize>> {
    let Some(given) = given else { return Ok(limits.to_vec()) };
    let count = given.len();
    let batch = limits.len();
    require!(count == 1 || count >= batch, TILING_FAILED, "{count} lengths for {batch} rows");
    let within = |(&length, &limit): (&i64, &usize)| {
        let is_within = (0..=limit as i64).contains(&length);
        require!(is_within, TILING_FAILED, "a length of {length} is outside 0..={limit}");
        Ok(length as usize)
    };
    zip(given.iter().cycle(), limits).map(within).collect()
}
