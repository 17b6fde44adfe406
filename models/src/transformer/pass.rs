//! The steps of a pass through the model.

use std::borrow::Cow;
use std::ops::Range;

use tensorhal::{Activation, Context, Tensor};

use super::attention::{Attention, indices};
use super::qkv::Heads;
use super::{Batch, Cache, Transformer, Updates};
use crate::config::{Kind, LayerPart, Part};
use crate::{Config, Norm, Result};

type Sublayer<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// Each step is on `[tokens, features]`.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub(super) model: &'a Transformer,
    pub(super) context: &'a Context,
    pub(super) updates: &'a Updates,
}

/// What one layer hands to the next.
#[derive(Clone)]
pub(super) struct ResidualStream {
    pub(super) x: Tensor,
    /// The norm that comes next adds `x` to it.
    pub(super) residual: Option<Tensor>,
}

impl<'a> Pass<'a> {
    /// A pass with the adapter that the model applies, if any.
    pub(super) fn new(model: &'a Transformer, context: &'a Context) -> Self {
        Self { model, context, updates: &model.adapted.updates }
    }

    pub(super) fn layers(
        &self,
        batch: &Batch,
        ranges: &[Range<usize>],
        cache: Option<&Cache>,
    ) -> Result<Tensor> {
        let attention = Attention::new(self.context, self.model.local(), ranges, cache)?;
        self.run_layers(self.embed_batch(batch, ranges)?, |layer, heads| {
            attention.attend(layer, heads)
        })
    }

    /// Runs every layer and any final norm. `attend` is attention without its input and output
    /// projections.
    pub(super) fn run_layers(
        &self,
        x: Tensor,
        attend: impl Fn(usize, &Heads<'_>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut stream = ResidualStream { x, residual: None };
        for layer in 0..self.model.config.layers {
            stream = self.layer(layer, stream, |heads| attend(layer, heads))?;
        }
        self.final_norm(stream)
    }

    pub(super) fn layer(
        &self,
        layer: usize,
        ResidualStream { mut x, mut residual }: ResidualStream,
        attend: impl Fn(&Heads<'_>) -> Result<Tensor>,
    ) -> Result<ResidualStream> {
        let config = &self.model.config;
        let part = |part| Part::Layer(layer, part);
        let attention = |x: &Tensor| {
            let attended = attend(&Heads::new(self, layer, x)?)?;
            self.summed_linear(part(LayerPart::Projection), &attended)
        };
        let sublayers: [(_, Sublayer<'_>, _); 2] = [
            (LayerPart::AttentionNorm, &attention, LayerPart::AttentionOutputNorm),
            (LayerPart::MlpNorm, &|x| self.mlp(layer, x), LayerPart::MlpOutputNorm),
        ];
        for (norm, sublayer, output_norm) in sublayers {
            let sublayer = |x: &Tensor| {
                let y = sublayer(x)?;
                if config.has_output_norms { self.norm(part(output_norm), &y, None) } else { Ok(y) }
            };
            if config.is_pre_norm {
                let (normed, sum) = self.norm_with_sum(part(norm), x, residual.as_ref())?;
                x = sublayer(&normed)?;
                residual = Some(sum);
            } else {
                x = self.norm(part(norm), &sublayer(&x)?, Some(&x))?;
            }
        }
        Ok(ResidualStream { x, residual })
    }

    pub(super) fn final_norm(
        &self,
        ResidualStream { x, residual }: ResidualStream,
    ) -> Result<Tensor> {
        let is_pre_norm = self.model.config.is_pre_norm;
        if is_pre_norm { self.norm(Part::FinalNorm, &x, residual.as_ref()) } else { Ok(x) }
    }

    pub(super) fn embed_batch(&self, batch: &Batch, ranges: &[Range<usize>]) -> Result<Tensor> {
        let ids = indices(self.context, batch.tokens().map(|token| token.id as usize))?;
        let types = || indices(self.context, batch.tokens().map(|it| it.token_type as usize));
        let positions = || indices(self.context, position_rows(&self.model.config, batch, ranges));
        self.embed(&ids, types, positions)
    }

    /// The rows of `types` and `positions` are asked for only if the model has such a table.
    pub(super) fn embed(
        &self,
        ids: &Tensor,
        types: impl FnOnce() -> Result<Tensor>,
        positions: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let config = &self.model.config;
        let look_up = |rows: &Tensor| self.look_up(Part::WordEmbeddings, rows);
        let mut x = match &self.model.rank {
            Some(rank) => rank.embed(&self.scoped(Part::WordEmbeddings), ids, look_up)?,
            None => look_up(ids)?,
        };
        if config.embedding_scale != 1.0 {
            let context = self.scoped(Part::WordEmbeddings);
            x = context.mul(&x, &context.full(&[], x.dtype(), config.embedding_scale)?)?;
        }
        if config.token_types > 0 {
            let types = self.look_up(Part::TokenTypeEmbeddings, &types()?)?;
            x = self.scoped(Part::TokenTypeEmbeddings).add(&x, &types)?;
        }
        let positions =
            config.rope.is_none().then(|| self.look_up(Part::PositionEmbeddings, &positions()?));
        let positions = positions.transpose()?;
        if config.has_embedding_norm {
            return self.norm(Part::EmbeddingNorm, &x, positions.as_ref());
        }
        match positions {
            Some(positions) => Ok(self.scoped(Part::PositionEmbeddings).add(&x, &positions)?),
            None => Ok(x),
        }
    }

    fn mlp(&self, layer: usize, x: &Tensor) -> Result<Tensor> {
        let config = self.model.local();
        let fc1 = Part::Layer(layer, LayerPart::Fc1);
        let inner = if config.is_gated {
            let both = self.project(fc1, x, Activation::None)?;
            let context = self.scoped(fc1);
            let gate = both.columns(&context, 0..config.mlp_size)?;
            let up = both.columns(&context, config.mlp_size..2 * config.mlp_size)?;
            context.gated_activation(&gate, &up, config.activation)?
        } else {
            self.linear(fc1, x, config.activation)?
        };
        self.summed_linear(Part::Layer(layer, LayerPart::Fc2), &inner)
    }

    /// The context for the operations of `part`.
    pub(super) fn scoped(&self, part: Part) -> Cow<'_, Context> {
        self.context.scope(format_args!("{part:#}"))
    }

    pub(super) fn bias(&self, part: Part) -> Result<Option<&Tensor>> {
        Ok(self.model.groups((part, Kind::Bias))?.first())
    }

    pub(super) fn norm(&self, part: Part, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let gamma = self.model.gamma(part)?;
        let beta = self.bias(part)?;
        let eps = self.model.config.eps;
        let context = self.scoped(part);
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
        if residual.is_none() {
            return Ok((self.norm(part, &x, None)?, x));
        }
        let gamma = self.model.gamma(part)?;
        let beta = self.bias(part)?;
        let eps = self.model.config.eps;
        let context = self.scoped(part);
        Ok(match self.model.config.norm {
            Norm::Layer => {
                context.layer_norm(&x, gamma, eps).beta(beta).residual(residual).run_with_sum()?
            }
            Norm::Rms => context.rms_norm(&x, gamma, eps).residual(residual).run_with_sum()?,
        })
    }
}

/// Each token's row among the learned positions.
fn position_rows(config: &Config, batch: &Batch, ranges: &[Range<usize>]) -> Vec<usize> {
    let mut rows = Vec::new();
    for (tokens, range) in batch.rows.iter().zip(ranges) {
        let mut next = config.first_position_row() + range.start;
        for token in tokens {
            if config.position_padding_token.map(i64::from) == Some(token.id) {
                rows.push(token.id as usize);
            } else {
                rows.push(next);
                next += 1;
            }
        }
    }
    rows
}
