//! A decoder's loss on the tokens that it should predict.

use std::rc::Rc;

use tensorhal::{Context, Tape, Tensor};

use super::attention::{Attention, indices};
use super::pass::{Pass, ResidualStream};
use super::{Batch, Transformer, Updates};
use crate::config::Part;
use crate::error::require;
use crate::{Config, Error, Result};

/// A sequence to train on.
#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    /// They end at the last token that has a label, since a decoder does not look ahead.
    pub(crate) tokens: Vec<u32>,
    /// The index of each token that has a label, with that label: the next token. In order of
    /// index.
    pub(crate) labels: Vec<(usize, u32)>,
}

impl Sequence {
    pub(crate) fn new(tokens: &[u32], labels: Vec<(usize, u32)>) -> Option<Self> {
        let &(last, _) = labels.last()?;
        Some(Self { tokens: tokens[..=last].to_vec(), labels })
    }
}

pub(crate) fn check_length(tokens: usize, config: &Config) -> Result<()> {
    let limit = config.context_length;
    require!(tokens <= limit, "its {tokens} tokens are beyond the model's context of {limit}");
    Ok(())
}

/// The sequences of one pass.
pub(crate) struct LabelledBatch {
    pub(crate) batch: Batch,
    /// The index of each token that has a label, among all the batch's real tokens, with that
    /// label.
    pub(crate) labels: Vec<(usize, u32)>,
}

impl LabelledBatch {
    pub(crate) fn tokens(&self) -> usize {
        self.batch.tokens().count()
    }
}

impl Transformer {
    /// The cross-entropy of each label, with `updates` in place of any adapter that is applied. If
    /// `recomputing` is the tape of `context`, only each layer's input is kept, and the backward
    /// pass recomputes the rest.
    pub(crate) fn losses<'a>(
        &'a self,
        context: &'a Context,
        updates: &'a Updates,
        LabelledBatch { batch, labels }: &LabelledBatch,
        mut recomputing: Option<&mut Tape<'a>>,
    ) -> Result<Tensor> {
        let pass = Pass { model: self, context, updates };
        let ranges = self.positions(batch, None)?;
        let attention = Rc::new(Attention::new(context, &self.config, &ranges, None)?);
        let mut stream = ResidualStream { x: pass.embed_batch(batch, &ranges)?, residual: None };
        for layer in 0..self.config.layers {
            let attention = attention.clone();
            let run =
                move || pass.layer(layer, stream.clone(), |heads| attention.attend(layer, heads));
            stream = match &mut recomputing {
                Some(tape) => recomputed(tape, run)?,
                None => run()?,
            };
        }
        pass.cross_entropy(pass.final_norm(stream)?, labels)
    }
}

fn recomputed<'a>(
    tape: &mut Tape<'a>,
    run: impl Fn() -> Result<ResidualStream> + 'a,
) -> Result<ResidualStream> {
    let mut tensors = tape.recomputed(move || {
        let ResidualStream { x, residual } = run().map_err(Error::for_session)?;
        Ok([x].into_iter().chain(residual).collect())
    })?;
    Ok(ResidualStream { x: tensors.remove(0), residual: tensors.pop() })
}

impl Pass<'_> {
    fn cross_entropy(&self, mut hidden: Tensor, labels: &[(usize, u32)]) -> Result<Tensor> {
        let part = Part::OutputLayer;
        let context = self.scoped(Part::OutputLayer);
        if labels.len() < hidden.shape()[0] {
            let places = indices(&context, labels.iter().map(|&(place, _)| place))?;
            hidden = context.gather(&hidden, 0, &places)?;
        }
        let x = self.before_output_layer(&hidden)?;
        let labels = indices(&context, labels.iter().map(|&(_, label)| label as usize))?;
        let losses = context
            .linear_cross_entropy(&x, &self.model.weight(part)?[0], &labels)
            .bias(self.bias(part)?)
            .soft_cap(self.model.config.logit_cap);
        Ok(match self.updates.get(&part) {
            Some(update) => {
                losses.low_rank_update(&update.project_down(&context, &x)?, &update.up).run()?
            }
            None => losses.run()?,
        })
    }
}
