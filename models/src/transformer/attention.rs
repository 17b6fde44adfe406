//! Attention over packed sequences, whose real tokens lie end to end.
//!
//! The rest of a layer processes all those tokens at once. Attention processes each run of rows of
//! equal length as a view, so padding is never materialised.

use std::borrow::Cow;
use std::ops::Range;

use tensorhal::{Causal, Context, Tensor};

use super::Cache;
use super::qkv::Heads;
use super::rope::Angles;
use crate::{Config, Result};

/// What every layer's attention needs to know of one pass.
pub(super) struct Attention<'a> {
    context: &'a Context,
    config: &'a Config,
    runs: Vec<Run>,
    /// The cache, and the slot of each new token in it.
    cache: Option<(&'a Cache, Tensor)>,
    angles: Option<Angles>,
    windowed_angles: Option<Angles>,
}

/// Neighbouring rows with the same number of new tokens.
struct Run {
    rows: Range<usize>,
    tokens: Range<usize>,
    /// How much of the cache each row has filled.
    key_lengths: Option<Tensor>,
}

pub(super) fn indices(
    context: &Context,
    values: impl IntoIterator<Item = usize>,
) -> Result<Tensor> {
    let values: Vec<_> = values.into_iter().map(|value| value as i64).collect();
    Ok(context.tensor(&[values.len()], &values)?)
}

pub(super) fn scope(context: &Context, layer: usize) -> Cow<'_, Context> {
    context.scope(format_args!("layers.{layer}/attention"))
}

impl Run {
    /// Its part of `[heads, tokens, size]`, as `[rows, heads, length, size]`.
    fn of(&self, heads: &Tensor) -> Result<Tensor> {
        let rows = self.rows.len();
        let length = self.tokens.len() / self.rows.len();
        let shape = [heads.shape()[0], rows, length, heads.shape()[2]];
        Ok(heads.slice(1, self.tokens.clone())?.reshape(&shape)?.transpose(0, 1)?)
    }
}

impl<'a> Attention<'a> {
    /// `ranges` are the positions of each row's new tokens.
    pub(super) fn new(
        context: &'a Context,
        config: &'a Config,
        ranges: &[Range<usize>],
        cache: Option<&'a Cache>,
    ) -> Result<Self> {
        let mut runs = Vec::new();
        let mut row = 0;
        let mut token = 0;
        for run in ranges.chunk_by(|first, second| first.len() == second.len()) {
            let rows = row..row + run.len();
            let tokens = token..token + run.len() * run[0].len();
            row = rows.end;
            token = tokens.end;
            runs.push(Run {
                rows,
                tokens,
                key_lengths: cache
                    .map(|_| indices(context, run.iter().map(|range| range.end)))
                    .transpose()?,
            });
        }
        let with_slots = |cache: &'a Cache| {
            let rows = ranges.iter().cloned().enumerate();
            let slots =
                rows.flat_map(|(row, range)| range.map(move |at| row * cache.capacity + at));
            Result::<_>::Ok((cache, indices(context, slots)?))
        };
        let positions: Vec<_> = ranges.iter().cloned().flatten().collect();
        let angles = |rope| Angles::new(context, rope, &positions);
        Ok(Self {
            context,
            config,
            runs,
            cache: cache.map(with_slots).transpose()?,
            angles: config.rope.as_ref().map(angles).transpose()?,
            windowed_angles: config.windowed_rope.as_ref().map(angles).transpose()?,
        })
    }

    /// Applies RoPE to `heads [count, tokens, size]`, if the model uses it.
    pub(super) fn rotate(&self, layer: usize, heads: Tensor) -> Result<Tensor> {
        let own = self.windowed_angles.as_ref().filter(|_| self.config.window_of(layer).is_some());
        match own.or(self.angles.as_ref()) {
            Some(angles) => angles.rotate(&self.scoped(layer), &heads),
            None => Ok(heads),
        }
    }

    /// `[tokens, query heads · size]`
    pub(super) fn attend(&self, layer: usize, projected: &Heads<'_>) -> Result<Tensor> {
        let [q, k, v] = projected.rotated(self)?;
        let &Config { heads, head_size, .. } = self.config;
        let context = &self.scoped(layer);
        let new = [k, v];
        if let Some((cache, slots)) = &self.cache {
            for (all, new) in cache.layers[layer].iter().zip(&new) {
                context.scatter(all, 1, slots, new)?;
            }
        }
        let parts = self.runs.iter().map(|run| self.attend_run(context, run, layer, &q, &new));
        match &parts.collect::<Result<Vec<_>>>()?[..] {
            [] => Ok(context.zeros(&[0, heads * head_size], q.dtype())?),
            [only] => Ok(only.clone()),
            parts => Ok(context.concatenate(&parts.iter().collect::<Vec<_>>(), 0)?),
        }
    }

    fn scoped(&self, layer: usize) -> Cow<'_, Context> {
        scope(self.context, layer)
    }

    fn attend_run(
        &self,
        context: &Context,
        run: &Run,
        layer: usize,
        q: &Tensor,
        new: &[Tensor; 2],
    ) -> Result<Tensor> {
        let config = self.config;
        let keys_or_values = |which: usize| {
            let Some((cache, _)) = self.cache else { return run.of(&new[which]) };
            let shape = [config.key_heads, cache.lengths.len(), cache.capacity, config.head_size];
            let by_row = cache.layers[layer][which].reshape(&shape)?;
            Ok(by_row.slice(1, run.rows.clone())?.transpose(0, 1)?)
        };
        let keys = keys_or_values(0)?;
        // A window that hides nothing would only rule out a device's fastest kernel.
        let window = config.window_of(layer).filter(|&window| keys.shape()[2] > window);
        let attended = context
            .attention(&run.of(q)?, &keys, &keys_or_values(1)?)
            .scale(config.scale_of(layer))
            .causal(if config.is_causal { Causal::BottomRight } else { Causal::None })
            .key_lengths(run.key_lengths.as_ref())
            .window(window)
            .run_merging_heads()?;
        Ok(attended.reshape(&[run.tokens.len(), config.heads * config.head_size])?)
    }
}
