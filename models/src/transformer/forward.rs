//! Running a batch, whole or a step at a time.

use std::ops::Range;

use tensorhal::{Activation, Context, Tensor};

use super::attention::indices;
use super::batch::Token;
use super::pass::Pass;
use super::{Batch, Cache, Transformer};
use crate::config::Part;
use crate::error::require;
use crate::{HeadInput, Result, TaskHead};

/// What [`Transformer::forward`] gives, under transformers' names and in the model's dtype. Padding
/// gives zeros.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outputs {
    /// `[rows, width, hidden]`
    pub last_hidden_state: Tensor,
    /// `[rows, width, vocabulary]`, if the model has an output layer. A task's head gives
    /// `[rows, width, labels]` or `[rows, labels]`.
    pub logits: Option<Tensor>,
    /// `[rows, hidden]`, if the model has a pooler.
    pub pooler_output: Option<Tensor>,
    /// `[rows, 2]`, if the model has a binary head.
    pub seq_relationship_logits: Option<Tensor>,
}

impl Transformer {
    /// Runs every token of `batch`. `context` must be on the model's device, and may have any
    /// policy.
    pub fn forward(&self, context: &Context, batch: &Batch) -> Result<Outputs> {
        let hidden = self.hidden_states(context, batch)?;
        self.run_with_ranks(|| self.outputs(Pass::new(self, context), batch, hidden))
    }

    fn outputs(&self, pass: Pass<'_>, batch: &Batch, hidden: Tensor) -> Result<Outputs> {
        let rows = batch.rows.len();
        let width = batch.width;
        let places = batch.rows.iter().enumerate();
        let places: Vec<_> = places
            .flat_map(|(row, tokens)| tokens.iter().map(move |token| row * width + token.column))
            .collect();
        let by_token = |values: &Tensor| pass.scatter_into_zeros(values, &places, &[rows, width]);
        let filled_rows: Vec<_> = (0..rows).filter(|&row| !batch.rows[row].is_empty()).collect();
        let by_row = |values: &Tensor| pass.scatter_into_zeros(values, &filled_rows, &[rows]);
        let logits = match &self.config.task_head {
            Some(head) if head.input == HeadInput::EachToken => {
                Some(by_token(&pass.task_logits(head, batch, &hidden)?))
            }
            Some(head) => Some(by_row(&pass.task_logits(head, batch, &hidden)?)),
            None => self.config.has_output_layer.then(|| by_token(&pass.logits(&hidden)?)),
        };
        let pooled = self.config.has_pooler.then(|| pass.pooled(batch, &hidden)).transpose()?;
        let relationship = pooled.as_ref().filter(|_| self.config.has_binary_head);
        let relationship = relationship
            .map(|pooled| by_row(&pass.linear(Part::BinaryHead, pooled, Activation::None)?));
        Ok(Outputs {
            last_hidden_state: by_token(&hidden)?,
            logits: logits.transpose()?,
            seq_relationship_logits: relationship.transpose()?,
            pooler_output: pooled.as_ref().map(by_row).transpose()?,
        })
    }

    /// Appends `batch` to the sequences in `cache`, and gives the logits of each row's last token
    /// alone, `[rows, vocabulary]`. After an error the cache holds what it held before.
    pub fn decode(&self, context: &Context, batch: &Batch, cache: &mut Cache) -> Result<Tensor> {
        self.check_cache(cache, batch.rows.len())?;
        require!(
            batch.rows.iter().all(|row| !row.is_empty()),
            "every row needs a token to decode from"
        );
        let pass = Pass::new(self, context);
        let ranges = self.positions(batch, Some(cache))?;
        let logits = self.run_with_ranks(|| {
            let mut hidden = pass.layers(batch, &ranges, Some(cache))?;
            if hidden.shape()[0] > batch.rows.len() {
                let lasts = indices(context, batch.spans().iter().map(|span| span.end - 1))?;
                hidden = context.gather(&hidden, 0, &lasts)?;
            }
            pass.logits(&hidden)
        })?;
        cache.lengths = ranges.iter().map(|range| range.end).collect();
        Ok(logits)
    }

    /// The last hidden state of the real tokens, end to end: `[tokens, hidden]`.
    pub(crate) fn hidden_states(&self, context: &Context, batch: &Batch) -> Result<Tensor> {
        let ranges = self.positions(batch, None)?;
        self.run_with_ranks(|| Pass::new(self, context).layers(batch, &ranges, None))
    }

    /// The logits of `head`, which is the model's, without padding: a row for each real token, or
    /// for each sequence that has any.
    pub(crate) fn task_logits(
        &self,
        context: &Context,
        head: &TaskHead,
        batch: &Batch,
    ) -> Result<Tensor> {
        Pass::new(self, context).task_logits(head, batch, &self.hidden_states(context, batch)?)
    }

    /// Checks the batch, and gives the positions of each row's tokens.
    pub(super) fn positions(
        &self,
        batch: &Batch,
        cache: Option<&Cache>,
    ) -> Result<Vec<Range<usize>>> {
        self.agree_on(
            "a batch",
            (&batch.rows, cache.map(Cache::lengths), self.adapted.updates.len()),
        )?;
        let vocabulary = self.config.vocab_size as i64;
        let types = self.config.token_types as i64;
        let context_length = self.config.context_length;
        let mut ranges = Vec::new();
        for (row, tokens) in batch.rows.iter().enumerate() {
            for Token { id, token_type, column } in tokens {
                let place = format_args!("in row {row}, column {column}");
                require!(
                    (0..vocabulary).contains(id),
                    "token {id}, {place}, is outside the vocabulary of {vocabulary}"
                );
                require!(
                    (0..types.max(1)).contains(token_type),
                    "token type {token_type}, {place}, is outside the model's {types} types"
                );
            }
            let start = cache.map_or(0, |cache| cache.lengths[row]);
            let end = start + tokens.len();
            let capacity = cache.map_or(usize::MAX, |cache| cache.capacity);
            require!(
                end <= context_length,
                "{end} tokens, in row {row}, are beyond the model's context of {context_length}"
            );
            require!(
                end <= capacity,
                "{end} tokens, in row {row}, are beyond the cache's capacity of {capacity}"
            );
            ranges.push(start..end);
        }
        Ok(ranges)
    }
}
