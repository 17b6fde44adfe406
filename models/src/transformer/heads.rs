//! From the last hidden state, `[tokens, hidden]`, to a model's outputs.

use tensorhal::{Activation, Tensor};

use super::Batch;
use super::attention::indices;
use super::batch::Token;
use super::pass::Pass;
use crate::config::Part;
use crate::error::require;
use crate::{HeadInput, Result, TaskHead, Transformer};

impl Transformer {
    pub(super) fn check_output_layer(&self) -> Result<()> {
        require!(self.config.has_output_layer, "this model has no output layer");
        Ok(())
    }
}

impl Pass<'_> {
    /// `[tokens, vocabulary]`
    pub(super) fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        let x = self.before_output_layer(hidden)?;
        let mut logits = self.linear(Part::OutputLayer, &x, Activation::None)?;
        if let Some(rank) = &self.model.rank {
            logits = rank.gather_logits(&self.scoped(Part::OutputLayer), &logits)?;
        }
        let Some(cap) = self.model.config.logit_cap else { return Ok(logits) };
        let context = self.scoped(Part::OutputLayer);
        let squashed = context.tanh(&context.mul_scalar(&logits, cap.recip())?)?;
        Ok(context.mul_scalar(&squashed, cap)?)
    }

    pub(super) fn before_output_layer(&self, hidden: &Tensor) -> Result<Tensor> {
        self.model.check_output_layer()?;
        let Some(activation) = self.model.config.lm_head else { return Ok(hidden.clone()) };
        self.norm(Part::LmHeadNorm, &self.linear(Part::LmHeadDense, hidden, activation)?, None)
    }

    /// `[rows that have tokens, hidden]`
    pub(super) fn pooled(&self, batch: &Batch, hidden: &Tensor) -> Result<Tensor> {
        self.linear(
            Part::Pooler,
            &self.select_token_per_row(batch, hidden, |_| 0)?,
            Activation::Tanh,
        )
    }

    /// `[tokens, labels]`, or `[rows that have tokens, labels]`.
    pub(super) fn task_logits(
        &self,
        head: &TaskHead,
        batch: &Batch,
        hidden: &Tensor,
    ) -> Result<Tensor> {
        let mut x = match head.input {
            HeadInput::EachToken => hidden.clone(),
            HeadInput::Pooler => self.pooled(batch, hidden)?,
            HeadInput::FirstToken => self.select_token_per_row(batch, hidden, |_| 0)?,
            HeadInput::LastToken { padding_token } => {
                let counts = |token: &Token| Some(token.id) != padding_token.map(i64::from);
                self.select_token_per_row(batch, hidden, |row| {
                    row.iter().rposition(counts).unwrap_or(0)
                })?
            }
        };
        if let Some(activation) = head.dense {
            x = self.linear(Part::TaskDense, &x, activation)?;
        }
        self.linear(Part::TaskOutput, &x, Activation::None)
    }

    /// The state of the token that `choose` picks, from each row that has any.
    fn select_token_per_row(
        &self,
        batch: &Batch,
        hidden: &Tensor,
        choose: impl Fn(&[Token]) -> usize,
    ) -> Result<Tensor> {
        let rows = batch.rows.iter().zip(batch.spans()).filter(|(row, _)| !row.is_empty());
        let chosen = indices(self.context, rows.map(|(row, span)| span.start + choose(row)))?;
        Ok(self.context.gather(hidden, 0, &chosen)?)
    }

    /// Scatters the rows of `values [count, features]` to the flat row indices `places` of a tensor
    /// of zeros, whose shape is `[..leading, features]`.
    pub(super) fn scatter_into_zeros(
        &self,
        values: &Tensor,
        places: &[usize],
        leading: &[usize],
    ) -> Result<Tensor> {
        let total = leading.iter().product();
        let features = values.shape()[1];
        let mut all = values.clone();
        if places.len() < total {
            all = self.context.zeros(&[total, features], values.dtype())?;
            let places = indices(self.context, places.iter().copied())?;
            self.context.scatter(&all, 0, &places, values)?;
        }
        Ok(all.reshape(&[leading, &[features]].concat())?)
    }
}
