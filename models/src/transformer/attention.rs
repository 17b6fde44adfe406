//! Attention over a pass whose real tokens lie end to end.
//!
//! Everything else in a layer takes those tokens all at once. Attention takes each run of rows that
//! have equally many, as a view, so padding is never made and costs nothing.

use std::ops::Range;

use tensorhal::{Causal, Context, Tensor};

use super::Cache;
use super::rope::Angles;
use crate::{Config, Result};

/// What every layer's attention needs to know of one pass.
pub(super) struct Attention<'a> {
    context: &'a Context,
    config: &'a Config,
    runs: Vec<Run>,
    /// With the slot of each new token.
    cache: Option<(&'a Cache, Tensor)>,
    angles: Option<Angles>,
}

/// Neighbouring rows with the same number of new tokens.
struct Run {
    rows: Range<usize>,
    tokens: Range<usize>,
    /// How much of the cache each row has filled.
    key_lengths: Option<Tensor>,
    /// Which keys lie within each query's window, if any can lie outside it.
    within_window: Option<Tensor>,
}

pub(super) fn indices(
    context: &Context,
    values: impl IntoIterator<Item = usize>,
) -> Result<Tensor> {
    let values: Vec<_> = values.into_iter().map(|value| value as i64).collect();
    Ok(context.tensor(&[values.len()], &values)?)
}

/// `[rows, 1, queries, keys]`, for rows whose queries have these `positions`.
fn within_window(
    context: &Context,
    window: usize,
    positions: &[Range<usize>],
    keys: usize,
) -> Result<Tensor> {
    let earliest =
        positions.iter().cloned().flatten().map(|position| (position + 1).saturating_sub(window));
    let earliest =
        indices(context, earliest)?.reshape(&[positions.len(), 1, positions[0].len(), 1])?;
    Ok(context.less_equal(&earliest, &context.arange(0..keys as i64)?)?)
}

impl Run {
    /// Its part of `[heads, tokens, size]`, as `[rows, heads, length, size]`.
    fn of(&self, heads: &Tensor) -> Result<Tensor> {
        let (rows, length) = (self.rows.len(), self.tokens.len() / self.rows.len());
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
        let (mut runs, mut row, mut token) = (Vec::new(), 0, 0);
        for run in ranges.chunk_by(|first, second| first.len() == second.len()) {
            let (rows, tokens) = (row..row + run.len(), token..token + run.len() * run[0].len());
            (row, token) = (rows.end, tokens.end);
            let keys = cache.map_or(run[0].len(), |cache| cache.capacity);
            let needs_window = keys > config.window && !config.windowed_layers.is_empty();
            runs.push(Run {
                rows,
                tokens,
                key_lengths: cache
                    .map(|_| indices(context, run.iter().map(|range| range.end)))
                    .transpose()?,
                within_window: needs_window
                    .then(|| within_window(context, config.window, run, keys))
                    .transpose()?,
            });
        }
        let with_slots = |cache: &'a Cache| {
            let rows = ranges.iter().cloned().enumerate();
            let slots =
                rows.flat_map(|(row, range)| range.map(move |at| row * cache.capacity + at));
            Result::<_>::Ok((cache, indices(context, slots)?))
        };
        let positions: Vec<_> =
            ranges.iter().cloned().flatten().map(|position| position as i64).collect();
        Ok(Self {
            context,
            config,
            runs,
            cache: cache.map(with_slots).transpose()?,
            angles: config
                .rope
                .as_ref()
                .map(|rope| Angles::new(context, rope, &positions))
                .transpose()?,
        })
    }

    /// From `qkv [tokens, all heads · size]` to `[tokens, query heads · size]`.
    pub(super) fn attend(&self, layer: usize, qkv: &Tensor) -> Result<Tensor> {
        let &Config { heads, key_heads, head_size, .. } = self.config;
        let context = &self.context.scope(format_args!("layers.{layer}/attention"));
        let all =
            qkv.reshape(&[qkv.shape()[0], heads + 2 * key_heads, head_size])?.transpose(0, 1)?;
        let (mut qk, v) = (all.slice(0, ..heads + key_heads)?, all.slice(0, heads + key_heads..)?);
        if let Some(angles) = &self.angles {
            qk = angles.rotate(context, &qk)?;
        }
        let (q, new) = (qk.slice(0, ..heads)?, [qk.slice(0, heads..)?, v]);
        if let Some((cache, slots)) = &self.cache {
            for (all, new) in cache.layers[layer].iter().zip(&new) {
                context.scatter(all, 1, slots, new)?;
            }
        }
        let parts = self.runs.iter().map(|run| self.attend_within(context, run, layer, &q, &new));
        match &parts.collect::<Result<Vec<_>>>()?[..] {
            [] => Ok(context.zeros(&[0, heads * head_size], qkv.dtype())?),
            [only] => Ok(only.clone()),
            parts => Ok(context.concatenate(&parts.iter().collect::<Vec<_>>(), 0)?),
        }
    }

    fn attend_within(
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
        let mut scale =
            if config.scales_by_head_size { (config.head_size as f64).sqrt().recip() } else { 1.0 };
        if config.scales_by_layer {
            scale /= (layer + 1) as f64;
        }
        let mixed = context
            .attention(&run.of(q)?, &keys_or_values(0)?, &keys_or_values(1)?)
            .scale(scale)
            .causal(if config.is_causal { Causal::BottomRight } else { Causal::None })
            .key_lengths(run.key_lengths.as_ref())
            .keep(run.within_window.as_ref().filter(|_| config.windowed_layers.contains(&layer)))
            .run_merging_heads()?;
        Ok(mixed.reshape(&[run.tokens.len(), config.heads * config.head_size])?)
    }
}
