//! Fused inference attention: its kernel.
//!
//! Nothing beyond a row's length is read, but a NaN among the values that only a mask hides gets
//! through. A query beyond its row's length gets garbage, as does one that sees no key, unless
//! that is corrected.

use std::iter::{repeat_n, zip};

use super::attention::{GARBAGE, exponentiate};
use super::attention_mask::Mask;
use super::gemm::product;
use super::inference_cache::Cache;
use crate::failure::Result;
use crate::tensor::{DType, Tensor};

/// A checked call, whose query and output are `[B, N, S, D]`.
pub(super) struct Rows {
    pub(super) query: Tensor,
    pub(super) key: Cache,
    pub(super) value: Cache,
    pub(super) out: Tensor,
    pub(super) key_heads: usize,
    pub(super) query_lengths: Vec<usize>,
    pub(super) key_lengths: Vec<usize>,
    pub(super) masks: Vec<Mask>,
    pub(super) scale: f32,
    pub(super) has_narrow_scores: bool,
    pub(super) zeroes_blind_rows: bool,
}

impl Rows {
    pub(super) fn attend(&self) -> Result {
        self.masks[0].check_contents()?;
        let group = self.query.dims()[1] / self.key_heads;
        for (row, (&queries, &keys)) in zip(&self.query_lengths, &self.key_lengths).enumerate() {
            let out = self.out.narrow(0, row, 1);
            if keys == 0 {
                out.write_bits(repeat_n(0, out.count()))?;
                continue;
            }
            let hidden = self.masks[row].hidden(0, 0, [queries, keys])?;
            let query = self.query.narrow(0, row, 1).narrow(2, 0, queries);
            let mut results = Vec::with_capacity(query.count());
            for head in 0..self.key_heads {
                let query = query.narrow(1, head * group, group).singles()?;
                let key = self.key.read(row, head, keys)?;
                let value = self.value.read(row, head, keys)?;
                results.extend(self.mix(&query, &key, &value, &hidden));
            }
            out.write_reals(GARBAGE.into_iter().cycle().take(out.count()))?;
            out.narrow(2, 0, queries).write_reals(results)?;
        }
        Ok(())
    }

    /// Attends with all the heads that share `key` and `value`. `hidden` is that of any one.
    fn mix(&self, query: &[f32], key: &[f32], value: &[f32], hidden: &[bool]) -> Vec<f64> {
        let dtype = self.query.dtype;
        let width = self.query.dims()[3];
        let queries = query.len() / width;
        let keys = key.len() / width;
        let transposed = (0..width).flat_map(|column| key[column..].iter().step_by(width));
        let transposed: Vec<_> = transposed.copied().collect();
        let mut weights = product(query, &transposed, [queries, width, keys]);
        let score_type = if self.has_narrow_scores { dtype } else { DType::F32 };
        weights.iter_mut().for_each(|x| *x = score_type.round((*x).into()) as f32 * self.scale);

        let hidden = || hidden.chunks(keys).cycle();
        let rows = zip(weights.chunks_mut(keys), hidden());
        let sums: Vec<_> = rows.map(|(row, hidden)| exponentiate(row, hidden).1).collect();
        // The cube unit takes the weights in the type of the values.
        weights.iter_mut().for_each(|weight| *weight = dtype.round((*weight).into()) as f32);

        let mixed = product(&weights, value, [queries, keys, width]);
        let blind = if self.zeroes_blind_rows { [0.0; 2] } else { GARBAGE };
        let mut results = Vec::with_capacity(mixed.len());
        for ((row, hidden), sum) in zip(zip(mixed.chunks(width), hidden()), sums) {
            match hidden.contains(&false) {
                true => results.extend(row.iter().map(|&x| f64::from(x) / sum)),
                false => results.extend(blind.iter().cycle().take(width)),
            }
        }
        results
    }
}
