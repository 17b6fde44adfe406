//! One rank's shard of a model under tensor parallelism, as in Megatron.
//!
//! A rank has some of the heads, of each MLP and of the vocabulary. A weight that produces those is
//! split by rows (column-parallel, in Megatron's terms). A weight that consumes them is split by
//! columns (row-parallel), and its results are summed over the ranks. Everything else is
//! replicated.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Kind, LayerPart, Parameter, Part};
use crate::error::require;
use crate::{Config, Result};

/// A shard's size is a multiple of the largest of these that keeps the shards fairly even.
/// Quantised blocks are then seldom divided, and accelerators get aligned sizes.
const UNITS: [usize; 3] = [256, 32, 1];
const MIN_UNITS_PER_SHARD: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Shard {
    /// The model as if it had only this rank's heads, MLP and vocabulary.
    pub(crate) local: Config,
    /// Each rank's range of the vocabulary.
    pub(crate) vocabularies: Vec<Range<usize>>,
    rank: usize,
    heads: Range<usize>,
    key_heads: Range<usize>,
    mlp: Range<usize>,
    /// The elements in a block of each quantised weight that is cut by columns.
    blocks: BTreeMap<Part, usize>,
}

/// What a rank holds of a parameter, whose fused rows are in the stacked order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ShardSlice {
    /// In ascending order.
    pub(crate) rows: Vec<Range<usize>>,
    /// `None` if it has them all.
    pub(crate) columns: Option<Range<usize>>,
}

impl ShardSlice {
    pub(crate) fn whole(rows: usize) -> Self {
        Self { rows: Vec::from([0..rows; 1]), columns: None }
    }

    /// The local rows that hold this rank's part of the global `rows`.
    pub(crate) fn local_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let held_before =
            |row: usize| self.rows.iter().map(|it| (it.start..it.end.min(row)).len()).sum();
        held_before(rows.start)..held_before(rows.end)
    }

    /// The parts of the global `rows` that this rank holds.
    pub(crate) fn intersect(&self, rows: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let overlap = self.rows.iter().map(|it| it.start.max(rows.start)..it.end.min(rows.end));
        overlap.filter(|rows| !rows.is_empty())
    }
}

/// Splits `0..total` into `parts` ranges, and gives the one at `index`. The first ones may be one
/// longer than the rest.
fn even_part(total: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| index * (total / parts) + index.min(total % parts);
    edge(index)..edge(index + 1)
}

fn aligned_part(total: usize, parts: usize, index: usize) -> Range<usize> {
    let is_even = |unit: &usize| total / unit >= MIN_UNITS_PER_SHARD * parts;
    let unit = UNITS.into_iter().find(is_even).unwrap_or(1);
    // The first ranks may have more heads, so the last get what is left over here.
    let mirrored = even_part(total.div_ceil(unit), parts, parts - 1 - index);
    let edge = |from_end: usize| total.min((total.div_ceil(unit) - from_end) * unit);
    edge(mirrored.end)..edge(mirrored.start)
}

/// A rank's query heads and key heads. With more ranks than key heads, each key head is replicated
/// and its query heads are divided between the ranks that have it.
fn heads_of(config: &Config, rank: usize, ranks: usize) -> [Range<usize>; 2] {
    let key_heads = config.key_heads;
    let each = config.heads / config.key_heads;
    if ranks <= key_heads {
        let own = even_part(key_heads, ranks, rank);
        return [own.start * each..own.end * each, own];
    }
    let mut sharers = (0..key_heads).map(|head| (head, even_part(ranks, key_heads, head)));
    let (head, sharers) = sharers.find(|(_, it)| it.contains(&rank)).expect("each rank has one");
    let own = even_part(each, sharers.len(), rank - sharers.start);
    [head * each + own.start..head * each + own.end, head..head + 1]
}

impl Shard {
    /// `block_of` gives the elements in a block of a weight, or 1 if it is never quantised.
    pub(crate) fn new(
        config: &Config,
        rank: usize,
        ranks: usize,
        block_of: impl Fn(Part) -> usize,
    ) -> Result<Self> {
        for (count, what) in [
            (config.heads, "heads"),
            (config.mlp_size, "values in its MLP"),
            (config.vocab_size, "tokens in its vocabulary"),
        ] {
            require!(ranks <= count, "{ranks} ranks are more than the model's {count} {what}");
        }
        let [heads, key_heads] = heads_of(config, rank, ranks);
        let mlp = aligned_part(config.mlp_size, ranks, rank);
        let vocabularies: Vec<_> =
            (0..ranks).map(|rank| aligned_part(config.vocab_size, ranks, rank)).collect();
        let local = Config {
            heads: heads.len(),
            key_heads: key_heads.len(),
            mlp_size: mlp.len(),
            vocab_size: vocabularies[rank].len(),
            ..config.clone()
        };
        let blocks = config.parts().filter(|part| part.is_summed_over_ranks());
        let blocks = blocks.map(|part| (part, block_of(part))).collect();
        Ok(Self { local, vocabularies, rank, heads, key_heads, mlp, blocks })
    }

    pub(crate) fn is_first(&self) -> bool {
        self.rank == 0
    }

    pub(crate) fn vocabulary(&self) -> Range<usize> {
        self.vocabularies[self.rank].clone()
    }

    /// The inputs that this rank has for a product that is summed over the ranks.
    pub(crate) fn inputs_of(&self, part: Part) -> Option<Range<usize>> {
        match part {
            Part::Layer(_, LayerPart::Projection) => Some(self.rows_of(0, &self.heads)),
            Part::Layer(_, LayerPart::Fc2) => Some(self.mlp.clone()),
            _ => None,
        }
    }

    /// The columns that it holds of that product's weight: its inputs, widened to whole blocks.
    pub(crate) fn columns_of(&self, part: Part) -> Option<Range<usize>> {
        let inputs = self.inputs_of(part)?;
        let block = *self.blocks.get(&part)?;
        Some(inputs.start - inputs.start % block..inputs.end.next_multiple_of(block))
    }

    /// The part of a parameter that this rank holds, if any. Only rank 0 holds the bias of a summed
    /// product, so that it is added once.
    pub(crate) fn shard_slice(
        &self,
        whole: &Config,
        (part, kind): Parameter,
    ) -> Option<ShardSlice> {
        if part.is_summed_over_ranks() && kind == Kind::Bias && self.rank > 0 {
            return None;
        }
        let rows = match part {
            Part::WordEmbeddings | Part::OutputLayer => vec![self.vocabulary()],
            Part::Layer(_, LayerPart::Qkv) => vec![
                self.rows_of(0, &self.heads),
                self.rows_of(whole.heads, &self.key_heads),
                self.rows_of(whole.heads + whole.key_heads, &self.key_heads),
            ],
            Part::Layer(_, LayerPart::Fc1) => {
                let halves = (0..1 + usize::from(whole.is_gated)).map(|half| half * whole.mlp_size);
                halves.map(|first| first + self.mlp.start..first + self.mlp.end).collect()
            }
            _ => ShardSlice::whole(whole.shape_of((part, kind))?[0]).rows,
        };
        Some(ShardSlice { rows, columns: self.columns_of(part).filter(|_| kind == Kind::Weight) })
    }

    /// The shape of what it holds of a parameter that the model has.
    pub(crate) fn shape_of(&self, whole: &Config, parameter: Parameter) -> Option<Vec<usize>> {
        let mut shape = whole.shape_of(parameter)?;
        let shard_slice = self.shard_slice(whole, parameter)?;
        shape[0] = shard_slice.rows.iter().map(Range::len).sum();
        if let Some(columns) = shard_slice.columns {
            shape[1] = columns.len();
        }
        Some(shape)
    }

    fn rows_of(&self, first_head: usize, heads: &Range<usize>) -> Range<usize> {
        let size = self.local.head_size;
        (first_head + heads.start) * size..(first_head + heads.end) * size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_have_each_head_once_and_with_its_own_key_head() {
        for (heads, key_heads) in [(1, 1), (9, 3), (12, 12), (8, 1), (14, 2), (64, 8)] {
            let config = Config { key_heads, ..Config::new(100, heads * 4, 1, heads) };
            for ranks in 1..=heads {
                let all: Vec<_> = (0..ranks).map(|rank| heads_of(&config, rank, ranks)).collect();
                assert!(all.iter().flat_map(|[own, _]| own.clone()).eq(0..heads));
                for [own, keys] in all {
                    assert!(!own.is_empty() && own.len() % keys.len() == 0, "{own:?} of {ranks}");
                    for (place, head) in own.clone().enumerate() {
                        let local_key = keys.start + place / (own.len() / keys.len());
                        assert_eq!(local_key, head / (heads / key_heads));
                    }
                }
            }
        }
    }

    #[test]
    fn aligned_parts_fill_the_whole_and_are_nearly_even() {
        for total in [4, 5, 17, 96, 1536, 11_008, 50_257] {
            for parts in 1..=4 {
                let all: Vec<_> = (0..parts).map(|it| aligned_part(total, parts, it)).collect();
                assert!(all.iter().cloned().flatten().eq(0..total));
                let most = (total + total / MIN_UNITS_PER_SHARD).div_ceil(parts);
                assert!(all.iter().all(|part| (1..=most).contains(&part.len())), "{all:?}");
            }
        }
        assert_eq!(aligned_part(28_672, 8, 1), 3584..7168);
    }
}
