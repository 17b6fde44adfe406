//! The two orders of the rows of a fused query, key and value projection.

use std::ops::Range;

use tensorhal::{Context, Tensor};

use super::Part;
use crate::{Config, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QkvOrder {
    /// transformers': all the queries, then all the keys, then all the values.
    Stacked,
    /// Megatron's: for each key head, its queries, then its key, then its value.
    Interleaved,
}

impl Config {
    /// Copies `tensor` only if its `part` is a fused projection and the two orders differ.
    pub(crate) fn reorder_qkv(
        &self,
        context: &Context,
        part: Part,
        tensor: Tensor,
        from: QkvOrder,
        to: QkvOrder,
    ) -> Result<Tensor> {
        let Some(runs) = self.reordered_rows(part, from, to) else { return Ok(tensor) };
        let rows: Vec<_> = runs.into_iter().flatten().map(|row| row as i64).collect();
        Ok(context.gather(&tensor, 0, &context.tensor(&[rows.len()], &rows)?)?)
    }

    /// Where the rows of each head lie in the order `from`, listed in the order `to`. It is `None`
    /// unless `part` is a fused projection and the two differ.
    pub(crate) fn reordered_rows(
        &self,
        part: Part,
        from: QkvOrder,
        to: QkvOrder,
    ) -> Option<Vec<Range<usize>>> {
        if !part.is_qkv() || from == to {
            return None;
        }
        let mut heads = self.interleaved_heads();
        if to == QkvOrder::Stacked {
            let mut inverse: Vec<_> = (0..heads.len()).collect();
            inverse.sort_by_key(|&place| heads[place]);
            heads = inverse;
        }
        let rows_of = |head| head * self.head_size..(head + 1) * self.head_size;
        Some(heads.into_iter().map(rows_of).collect())
    }

    /// For each head in the interleaved order, its place in the stacked one.
    fn interleaved_heads(&self) -> Vec<usize> {
        let Self { heads, key_heads, .. } = *self;
        let group_size = heads / key_heads;
        let heads_of = |group| {
            let queries = group * group_size..(group + 1) * group_size;
            queries.chain([heads + group, heads + key_heads + group])
        };
        (0..key_heads).flat_map(heads_of).collect()
    }
}
