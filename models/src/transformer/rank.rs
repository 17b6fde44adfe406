//! What a pass does differently when the model is one rank's [`Shard`].

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use tensorhal::group::Group;
use tensorhal::{Context, DType, Padding, Tensor};

use super::Transformer;
use super::attention::indices;
use crate::config::{Parameter, Part, Shard, ShardSlice};
use crate::error::require;
use crate::{Config, Result};

#[derive(Debug)]
pub(crate) struct Rank {
    pub(super) group: Group,
    pub(super) shard: Shard,
    /// For each token, its row in this rank's part of the embedding, or 0 if another rank has it.
    rows: Tensor,
    /// `[vocabulary, 1]`, which is 1 for this rank's tokens and 0 for the others.
    is_own: Tensor,
}

impl Rank {
    /// Looks `tokens` up in this rank's part of the word embeddings, and sums over the ranks. Each
    /// row is zero on all ranks but one, so the sum is exact.
    pub(super) fn embed(
        &self,
        context: &Context,
        tokens: &Tensor,
        look_up: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let found = look_up(&context.gather(&self.rows, 0, tokens)?)?;
        let own = context.mul(&found, &context.gather(&self.is_own, 0, tokens)?)?;
        Ok(context.all_reduce(&self.group, &own)?)
    }

    /// Pads `x` with zeros to the width of the weight of `part`, which may include some of a
    /// neighbouring rank's columns so that its quantisation blocks are whole.
    pub(super) fn pad_to_weight_width(
        &self,
        context: &Context,
        part: Part,
        x: &Tensor,
    ) -> Result<Tensor> {
        match self.shard.inputs_of(part).zip(self.shard.columns_of(part)) {
            Some((own, held)) => pad_columns(context, x, own.start - held.start, held.len()),
            None => Ok(x.clone()),
        }
    }

    /// The logits of the whole vocabulary, from each rank's `own`.
    pub(super) fn gather_logits(&self, context: &Context, own: &Tensor) -> Result<Tensor> {
        let widths = || self.shard.vocabularies.iter().map(|tokens| tokens.len());
        let widest = widths().max().unwrap_or(0);
        let all = context.all_gather(&self.group, &pad_columns(context, own, 0, widest)?, 1)?;
        if widths().all(|width| width == widest) {
            return Ok(all);
        }
        let parts =
            widths().zip((0..).step_by(widest)).map(|(width, at)| all.slice(1, at..at + width));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        Ok(context.concatenate(&Vec::from_iter(&parts), 1)?)
    }
}

/// Pads `x` with zeros to `columns` columns, with its own starting at `first`.
fn pad_columns(context: &Context, x: &Tensor, first: usize, columns: usize) -> Result<Tensor> {
    if x.shape()[1] == columns {
        return Ok(x.clone());
    }
    Ok(context.pad(x, &[[first, columns - first - x.shape()[1]]], Padding::Constant(0.0))?)
}

impl Transformer {
    /// Makes an empty model one rank's `shard`.
    pub(crate) fn set_shard(&mut self, group: &Group, shard: Shard) -> Result<()> {
        let context = &self.context;
        let own = shard.vocabulary();
        let tokens = 0..self.config.vocab_size;
        let row_of = |token| if own.contains(&token) { token - own.start } else { 0 };
        let rows = indices(context, tokens.clone().map(row_of))?;
        let is_own: Vec<f32> = tokens.map(|token| own.contains(&token).into()).collect();
        let is_own = context.cast(&context.tensor(&[is_own.len(), 1], &is_own)?, self.dtype)?;
        let rows = context.cast(&rows, DType::I32)?;
        self.rank = Some(Rank { group: group.clone(), shard, rows, is_own });
        Ok(())
    }

    /// The configuration of this rank's shard, or of the whole model if it is not split.
    pub(super) fn local(&self) -> &Config {
        self.rank.as_ref().map_or(&self.config, |rank| &rank.shard.local)
    }

    /// The shape of this rank's part of a parameter, if it holds any.
    pub(super) fn shape_of(&self, parameter: Parameter) -> Option<Vec<usize>> {
        match &self.rank {
            Some(rank) => rank.shard.shape_of(&self.config, parameter),
            None => self.config.shape_of(parameter),
        }
    }

    /// What this model holds of a parameter with `rows` rows, if it holds any.
    pub(super) fn shard_slice(&self, parameter: Parameter, rows: usize) -> Option<ShardSlice> {
        match &self.rank {
            Some(rank) => rank.shard.shard_slice(&self.config, parameter),
            None => Some(ShardSlice::whole(rows)),
        }
    }

    /// Fails unless every rank has the same `value`. Otherwise their sums would be silently wrong.
    pub(crate) fn agree_on(&self, what: &str, value: impl Hash) -> Result<()> {
        let Some(Rank { group, .. }) = &self.rank else { return Ok(()) };
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Ok(group.agree(&format!("on {what} with the digest {:x}", hasher.finish()))?)
    }

    /// Runs a pass whose collectives the other ranks wait on.
    pub(super) fn run_with_ranks<T>(&self, pass: impl FnOnce() -> Result<T>) -> Result<T> {
        abort_on_error(self.rank.as_ref().map(|rank| &rank.group), pass())
    }

    pub(crate) fn refuse_if_split(&self, work: impl Display) -> Result<()> {
        require!(
            self.rank.is_none(),
            "{work} across ranks is not supported; load the model on one device"
        );
        Ok(())
    }
}

/// Ends `group` if `result` is an error, so that the other ranks do not wait for this one.
pub(crate) fn abort_on_error<T>(group: Option<&Group>, result: Result<T>) -> Result<T> {
    if let (Some(group), Err(error)) = (group, &result) {
        group.abort(error);
    }
    result
}
