//! The steps of a pass through the model.

use std::borrow::Cow;
use std::ops::Range;

use tensorhal::{Activation, Context, DType, Tensor};

use super::attention::{Attention, indices};
use super::{Batch, Cache, Transformer};
use crate::error::require;
use crate::part::{Kind, LayerPart, Part};
use crate::{Norm, Result};

type Block<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// Each step is on `[tokens, features]`.
pub(super) struct Pass<'a> {
    pub(super) model: &'a Transformer,
    pub(super) context: &'a Context,
}

impl Pass<'_> {
    pub(super) fn layers(
        &self,
        batch: &Batch,
        ranges: &[Range<usize>],
        cache: Option<&Cache>,
    ) -> Result<Tensor> {
        let config = &self.model.config;
        let attention = Attention::new(self.context, config, ranges, cache)?;
        // Each block's result is added to the residual by the norm that comes next.
        let (mut x, mut residual) = (self.embed(batch, ranges)?, None);
        for layer in 0..config.layers {
            let part = |part| Part::Layer(layer, part);
            let attend = |x: &Tensor| {
                let qkv = self.linear(part(LayerPart::Qkv), x, Activation::None)?;
                let mixed = attention.attend(layer, &qkv)?;
                self.linear(part(LayerPart::Projection), &mixed, Activation::None)
            };
            let blocks: [(_, Block<'_>); 2] = [
                (LayerPart::AttentionNorm, &attend),
                (LayerPart::MlpNorm, &|x| self.mlp(layer, x)),
            ];
            for (norm, block) in blocks {
                if config.is_pre_norm {
                    let (normed, sum) = self.norm_with_sum(part(norm), x, residual.as_ref())?;
                    (x, residual) = (block(&normed)?, Some(sum));
                } else {
                    x = self.norm(part(norm), &block(&x)?, Some(&x))?;
                }
            }
        }
        if config.is_pre_norm { self.norm(Part::FinalNorm, &x, residual.as_ref()) } else { Ok(x) }
    }

    fn embed(&self, batch: &Batch, ranges: &[Range<usize>]) -> Result<Tensor> {
        let config = &self.model.config;
        let ids = batch.tokens().map(|token| token.id as usize);
        let mut x = self.look_up(Part::WordEmbeddings, ids)?;
        if config.token_types > 0 {
            let types = batch.tokens().map(|token| token.token_type as usize);
            let types = self.look_up(Part::TokenTypeEmbeddings, types)?;
            x = self.within(Part::TokenTypeEmbeddings).add(&x, &types)?;
        }
        let positions = config
            .rope
            .is_none()
            .then(|| self.look_up(Part::PositionEmbeddings, ranges.iter().cloned().flatten()));
        match positions.transpose()? {
            positions if config.has_embedding_norm => {
                self.norm(Part::EmbeddingNorm, &x, positions.as_ref())
            }
            Some(positions) => Ok(self.within(Part::PositionEmbeddings).add(&x, &positions)?),
            None => Ok(x),
        }
    }

    fn mlp(&self, layer: usize, x: &Tensor) -> Result<Tensor> {
        let (config, fc1) = (&self.model.config, Part::Layer(layer, LayerPart::Fc1));
        let inner = if config.is_gated {
            let both = self.linear(fc1, x, Activation::None)?;
            let (gate, up) = (both.slice(1, ..config.mlp_size)?, both.slice(1, config.mlp_size..)?);
            self.within(fc1).gated_activation(&gate, &up, config.activation)?
        } else {
            self.linear(fc1, x, config.activation)?
        };
        self.linear(Part::Layer(layer, LayerPart::Fc2), &inner, Activation::None)
    }

    pub(super) fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        require!(self.model.config.has_output_layer, "this model has no output layer");
        let x = match self.model.config.lm_head {
            Some(activation) => {
                let dense = self.linear(Part::LmHeadDense, hidden, activation)?;
                self.norm(Part::LmHeadNorm, &dense, None)?
            }
            None => hidden.clone(),
        };
        self.linear(Part::OutputLayer, &x, Activation::None)
    }

    /// The context for the operations of `part`.
    fn within(&self, part: Part) -> Cow<'_, Context> {
        self.context.scope(format_args!("{part:#}"))
    }

    fn weight_and_bias(&self, part: Part) -> Result<(&Tensor, Option<&Tensor>)> {
        Ok((self.model.weight(part)?, self.model.optional((part, Kind::Bias))?))
    }

    fn look_up(&self, part: Part, rows: impl Iterator<Item = usize>) -> Result<Tensor> {
        let context = &self.within(part);
        let rows = indices(context, rows)?;
        let found = context.gather(self.model.weight(part)?, 0, &rows)?;
        match self.model.adapted.updates.get(&part) {
            Some(update) => {
                updated(context, &found, &update.of_rows(context, &rows)?, Activation::None)
            }
            None => Ok(found),
        }
    }

    pub(super) fn linear(&self, part: Part, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let (weight, bias) = self.weight_and_bias(part)?;
        let context = &self.within(part);
        let linear = context.linear(x, weight).bias(bias);
        match self.model.adapted.updates.get(&part) {
            Some(update) => {
                updated(context, &linear.run()?, &update.of_product(context, x)?, activation)
            }
            None => Ok(linear.activation(activation).run()?),
        }
    }

    fn norm(&self, part: Part, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let ((gamma, beta), eps) = (self.weight_and_bias(part)?, self.model.config.eps);
        let context = self.within(part);
        Ok(match self.model.config.norm {
            Norm::Layer => context.layer_norm(x, gamma, eps).beta(beta).residual(residual).run()?,
            Norm::Rms => context.rms_norm(x, gamma, eps).residual(residual).run()?,
        })
    }

    fn norm_with_sum(
        &self,
        part: Part,
        x: Tensor,
        residual: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        let ((gamma, beta), eps) = (self.weight_and_bias(part)?, self.model.config.eps);
        let context = self.within(part);
        Ok(match self.model.config.norm {
            _ if residual.is_none() => (self.norm(part, &x, None)?, x),
            Norm::Layer => {
                context.layer_norm(&x, gamma, eps).beta(beta).residual(residual).run_with_sum()?
            }
            Norm::Rms => context.rms_norm(&x, gamma, eps).residual(residual).run_with_sum()?,
        })
    }

    /// `values [count, features]` put at `places` among zeros of `[..leading, features]`.
    pub(super) fn spread(
        &self,
        values: &Tensor,
        places: &[usize],
        leading: &[usize],
    ) -> Result<Tensor> {
        let (total, features) = (leading.iter().product(), values.shape()[1]);
        let mut all = values.clone();
        if places.len() < total {
            all = self.context.zeros(&[total, features], values.dtype())?;
            let places = indices(self.context, places.iter().copied())?;
            self.context.scatter(&all, 0, &places, values)?;
        }
        Ok(all.reshape(&[leading, &[features]].concat())?)
    }
}

/// `activation(base + change)`, for an adapter's `change` in `f32`.
fn updated(
    context: &Context,
    base: &Tensor,
    change: &Tensor,
    activation: Activation,
) -> Result<Tensor> {
    let mut sum = context.add(&context.cast(base, DType::F32)?, change)?;
    if activation != Activation::None {
        sum = context.activation(&sum, activation)?;
    }
    Ok(context.cast(&sum, base.dtype())?)
}
