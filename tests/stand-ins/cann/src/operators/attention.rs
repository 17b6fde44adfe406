//! Flash attention.
//!
//! Scores are `f32`. A hidden score is replaced by the lowest finite one, a bias of -inf gives
//! NaN, and a query that sees no key gets garbage.

use std::iter::zip;

use super::argument::Output;
use super::attention_dropout::{DropMask, Dropout};
use super::attention_mask::{Mask, Sparsity};
use super::gemm::product;
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Failure, Result, TILING_FAILED, modelled, require};
use crate::task::Task;
use crate::tensor::{DType, Tensor};

const SCALE_THEN_ADD: i64 = 0;
const ADD_THEN_SCALE: i64 = 1;

/// Each row's maximum and sum fill a 32-byte block.
const STATISTIC_COPIES: usize = 8;

/// Neither a product with zero nor a test for NaN cleans both of these.
pub(super) const GARBAGE: [f64; 2] = [f64::NAN, 12345.0];

pub(super) struct Attention {
    pub(super) query: Tensor,
    pub(super) key: Tensor,
    pub(super) value: Tensor,
    pub(super) bias: Option<Tensor>,
    pub(super) sparsity: Sparsity,
    pub(super) dropout: Dropout,
    /// Whether a padding mask, a prefix or a start index was given.
    pub(super) has_extras: bool,
    pub(super) scale: f64,
    pub(super) heads: i64,
    pub(super) layout: String,
    pub(super) inner_precise: i64,
    pub(super) pse_type: i64,
    pub(super) row_max: Output,
    pub(super) row_sum: Output,
    pub(super) out: Output,
}

impl Attention {
    pub(super) fn plan(self) -> Result<Task> {
        self.check_options()?;
        let [query, key, value, out] = self.in_bnsd()?;
        let scores = check_shapes(&query, &key, &value, &out)?;
        let [batch, heads, queries, _] = scores;
        require!(self.heads == heads as i64, TILING_FAILED, "headNum is not {heads}");
        for statistic in [&self.row_max, &self.row_sum] {
            statistic.expect_dtype(&[DType::F32])?;
            statistic.expect_dims(&[batch, heads, queries, STATISTIC_COPIES])?;
        }
        let work = Heads {
            bias: self.bias.map(|bias| check_bias(&bias, query.dtype, scores)).transpose()?,
            mask: self.sparsity.check(scores)?,
            drop_mask: self.dropout.check(scores)?,
            scale: self.scale as f32,
            scales_bias: self.pse_type == ADD_THEN_SCALE,
            row_max: self.row_max.0,
            row_sum: self.row_sum.0,
            query,
            key,
            value,
            out,
        };
        kernel(move || {
            work.mask.check_contents()?;
            (0..batch * heads).try_for_each(|index| work.attend(index / heads, index % heads))
        })
    }

    fn check_options(&self) -> Result {
        let Self { inner_precise, pse_type, .. } = *self;
        modelled!(!self.has_extras, "padding, prefixes or start indices");
        require!((0..=2).contains(&inner_precise), BAD_ARGUMENT, "innerPrecise is {inner_precise}");
        require!((0..=3).contains(&pse_type), TILING_FAILED, "pseType is {pse_type}");
        modelled!(matches!(pse_type, SCALE_THEN_ADD | ADD_THEN_SCALE), "a generated bias");
        // The page omits this rule of the vendor's tiling.
        let is_default = pse_type == ADD_THEN_SCALE;
        require!(self.bias.is_some() || is_default, TILING_FAILED, "pseType 0 needs a bias");
        Ok(())
    }

    /// The query, key, value and output as `[B, N, S, D]`.
    fn in_bnsd(&self) -> Result<[Tensor; 4]> {
        let order = match self.layout.as_str() {
            "BNSD" => [0, 1, 2, 3],
            "BSND" => [0, 2, 1, 3],
            layout @ ("BSH" | "SBH") => return Err(Failure::not_modelled(layout)),
            layout => return Err(Failure::new(BAD_ARGUMENT, format!("{layout} is no layout"))),
        };
        let tensors = [&self.query, &self.key, &self.value, &self.out];
        self.query.expect_dtype(DType::FLOATS)?;
        for tensor in tensors {
            tensor.expect_dtype(&[self.query.dtype])?;
            tensor.expect_rank(4..=4)?;
            tensor.expect_elements()?;
        }
        Ok(tensors.map(|tensor| tensor.permute(&order)))
    }
}

fn dims(tensor: &Tensor) -> [usize; 4] {
    [0, 1, 2, 3].map(|axis| tensor.dims()[axis])
}

/// Returns the shape of the scores, `[B, N, Sq, Skv]`.
fn check_shapes(query: &Tensor, key: &Tensor, value: &Tensor, out: &Tensor) -> Result<[usize; 4]> {
    let [batch, heads, queries, width] = dims(query);
    let [_, key_heads, keys, value_width] = dims(value);
    key.expect_dims(&[batch, key_heads, keys, width])?;
    value.expect_dims(&[batch, key_heads, keys, value_width])?;
    out.expect_dims(&[batch, heads, queries, value_width])?;
    require!(value_width <= width, BAD_ARGUMENT, "values are wider than keys");
    require!(heads.is_multiple_of(key_heads), TILING_FAILED, "{heads} heads over {key_heads}");
    let fits = batch <= 2 << 20 && heads <= 256 && queries.max(keys) <= 1 << 20 && width <= 512;
    require!(fits, TILING_FAILED, "{:?} over {keys} keys is too large", query.dims());
    Ok([batch, heads, queries, keys])
}

fn check_bias(bias: &Tensor, dtype: DType, scores: [usize; 4]) -> Result<Tensor> {
    bias.expect_dtype(&[dtype])?;
    let [batch, heads, queries, keys] = scores;
    let dims = bias.dims();
    modelled!(queries <= 1024 || dims.get(2) != Some(&1024), "a compressed ALiBi bias");
    let allowed = [scores, [batch, heads, 1, keys], [1, heads, queries, keys]];
    let is_allowed = allowed.iter().any(|shape| shape == dims);
    require!(is_allowed, TILING_FAILED, "the bias is {dims:?} for {scores:?}");
    bias.broadcast(&scores)
}

/// A checked call, with every tensor as `[B, N, _, _]`.
struct Heads {
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Option<Tensor>,
    mask: Mask,
    drop_mask: Option<DropMask>,
    scale: f32,
    scales_bias: bool,
    row_max: Tensor,
    row_sum: Tensor,
    out: Tensor,
}

fn one_head(tensor: &Tensor, batch: usize, head: usize) -> Tensor {
    tensor.narrow(0, batch, 1).narrow(1, head, 1)
}

impl Heads {
    fn shared_head(&self, head: usize) -> usize {
        head / (self.query.dims()[1] / self.key.dims()[1])
    }

    fn scores(&self, batch: usize, head: usize) -> Result<Vec<f32>> {
        let [.., queries, width] = dims(&self.query);
        let keys = self.key.dims()[2];
        let query = one_head(&self.query, batch, head).singles()?;
        let key = one_head(&self.key, batch, self.shared_head(head)).with_last(&[2]).singles()?;
        let scores = product(&query, &key, [queries, width, keys]);
        let Some(bias) = &self.bias else {
            return Ok(scores.into_iter().map(|score| score * self.scale).collect());
        };
        let biased =
            zip(scores, one_head(bias, batch, head).singles()?).map(|(score, bias)| match bias {
                f32::NEG_INFINITY => f32::NAN,
                _ if self.scales_bias => (score + bias) * self.scale,
                _ => score * self.scale + bias,
            });
        Ok(biased.collect())
    }

    fn attend(&self, batch: usize, head: usize) -> Result {
        let queries = self.query.dims()[2];
        let [.., keys, width] = dims(&self.value);
        let hidden = self.mask.hidden(batch, head, [queries, keys])?;
        let mut weights = self.scores(batch, head)?;
        let rows = zip(weights.chunks_mut(keys), hidden.chunks(keys));
        let (maxima, sums): (Vec<_>, Vec<_>) =
            rows.map(|(row, hidden)| exponentiate(row, hidden)).unzip();
        if let Some(drop_mask) = &self.drop_mask {
            drop_mask.apply(batch * self.query.dims()[1] + head, &mut weights)?;
        }
        // The cube unit takes the weights in the type of the values.
        for weight in &mut weights {
            *weight = self.value.dtype.intermediate(f64::from(*weight)) as f32;
        }

        let value = one_head(&self.value, batch, self.shared_head(head)).singles()?;
        let mixed = product(&weights, &value, [queries, keys, width]);
        let mut results = Vec::with_capacity(mixed.len());
        for ((row, hidden), sum) in zip(zip(mixed.chunks(width), hidden.chunks(keys)), &sums) {
            if hidden.contains(&false) {
                results.extend(row.iter().map(|&x| f64::from(x) / sum));
            } else {
                results.extend(GARBAGE.iter().cycle().take(width));
            }
        }
        for (statistic, values) in [(&self.row_max, maxima), (&self.row_sum, sums)] {
            let copies = values.into_iter().flat_map(|value| [value; STATISTIC_COPIES]);
            one_head(statistic, batch, head).write_reals(copies)?;
        }
        one_head(&self.out, batch, head).write_reals(results)
    }
}

/// Turns a row of scores into weights that are not yet normalised, and returns its maximum and
/// their sum.
pub(super) fn exponentiate(row: &mut [f32], hidden: &[bool]) -> (f64, f64) {
    for (score, _) in zip(&mut *row, hidden).filter(|&(_, &hidden)| hidden) {
        *score = f32::MIN;
    }
    let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut sum = 0.0;
    for score in row {
        *score = (*score - largest).exp();
        sum += f64::from(*score);
    }
    (largest.into(), sum)
}
