//! The constructor's checks and the initialisation, both as in torch_npu.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::atomic::AtomicU64;

use tensorhal_hal::{DType, Probability, Result};

use super::MultiheadAttention;
use crate::layers::Linear;
use crate::operations::setters;
use crate::{Context, Generator, check};

const NAME: &str = "MultiheadAttention";

/// The settings of a new [`MultiheadAttention`].
#[derive(Clone, Debug)]
#[must_use = "no layer is made until `build`"]
pub struct MultiheadAttentionBuilder {
    embed_dim: usize,
    num_heads: usize,
    head_size: Option<usize>,
    kdim: usize,
    vdim: usize,
    dropout: f64,
    bias: Option<bool>,
    self_attention: bool,
    encoder_decoder_attention: bool,
    dtype: Option<DType>,
}

impl MultiheadAttentionBuilder {
    pub(super) fn new(embed_dim: usize, num_heads: usize) -> Self {
        Self {
            embed_dim,
            num_heads,
            head_size: None,
            kdim: embed_dim,
            vdim: embed_dim,
            dropout: 0.0,
            bias: None,
            self_attention: false,
            encoder_decoder_attention: false,
            dtype: None,
        }
    }

    setters! {
        /// The features of each head. The default is `embed_dim / num_heads`, which must then be
        /// whole.
        head_size: usize;
        /// The features of a key. The default is `embed_dim`.
        kdim: usize;
        /// The features of a value. The default is `embed_dim`.
        vdim: usize;
        /// The probability of dropping an attention weight in training mode.
        dropout: f64;
        /// Whether the four projections have biases.
        bias: bool;
        /// Requires `kdim` and `vdim` to equal `embed_dim`. Keys and values still come from the
        /// tensors given for them.
        self_attention: bool;
        /// Says that keys and values are an encoder's output, unless `self_attention` is also set.
        /// They are then projected only while a cache is empty, and later calls reuse them.
        encoder_decoder_attention: bool;
        /// The float type of the parameters, and so of the inputs.
        dtype: DType;
    }

    /// Makes the layer, with Xavier-uniform weights.
    ///
    /// The gain of the query, key and value weights is `1/√2` when all three take `embed_dim`
    /// features, and otherwise 1. Their biases are uniform within `1/√features`. The output weight
    /// has gain 1 and a zero bias.
    pub fn build(self, context: &Context, generator: &mut Generator) -> Result<MultiheadAttention> {
        context.operation(NAME, || {
            self.validate()?;
            let bias = self.bias.unwrap_or(true);
            let dtype = self.dtype.unwrap_or(DType::F32);
            let dropout_key = generator.next_key();
            let [q, k, v, out] = self.weight_shapes();
            let mut projection = |[to, from]: [usize; 2], gain: f64, bias_gain: f64| {
                let layer = Linear::builder(from, to).bias(bias).dtype(dtype);
                let weight_bound = gain * layer.xavier_bound();
                let bias_bound = bias_gain * layer.default_bound();
                layer.build_within(context, generator, weight_bound, bias_bound)
            };
            let gain = if self.has_equal_dims() { FRAC_1_SQRT_2 } else { 1.0 };
            let projections = [
                projection(q, gain, 1.0)?,
                projection(k, gain, 1.0)?,
                projection(v, gain, 1.0)?,
                projection(out, 1.0, 0.0)?,
            ];
            Ok(self.assemble(projections, dropout_key))
        })
    }

    /// Makes the layer from the projections of queries, keys, values and the output.
    ///
    /// They decide the type and which biases there are, and must agree with those if they were set.
    /// Layers made this way draw the same dropout masks until
    /// [given seeds](MultiheadAttention::set_dropout_seed) of their own.
    pub fn build_from(
        self,
        context: &Context,
        projections: [Linear; 4],
    ) -> Result<MultiheadAttention> {
        context.operation(NAME, || {
            self.validate()?;
            let names = ["q_weight", "k_weight", "v_weight", "out_weight"];
            let dtype = self.dtype.unwrap_or(projections[0].weight().dtype());
            for ((name, shape), projection) in
                names.iter().zip(self.weight_shapes()).zip(&projections)
            {
                check::operand(name, projection.weight(), dtype, &shape)?;
                let has_bias = projection.bias().is_some();
                if self.bias == Some(!has_bias) {
                    let expected = format!("{has_bias}, as the projection with {name} has it");
                    return Err(check::wrong_option("bias", expected, !has_bias));
                }
            }
            context.check_ownership(projections.iter().map(Linear::weight))?;
            Ok(self.assemble(projections, 0))
        })
    }

    /// As [`build_from`](Self::build_from), from the two projections of PyTorch's layer. The rows
    /// of `in_proj` are those for queries, then keys, then values.
    pub fn build_from_in_proj(
        self,
        context: &Context,
        in_proj: Linear,
        out_proj: Linear,
    ) -> Result<MultiheadAttention> {
        context.operation(NAME, || {
            self.validate()?;
            let [width, features] = self.weight_shapes()[0];
            check::shape("in_proj_weight", in_proj.weight(), &[width.saturating_mul(3), features])?;
            let weight = match in_proj.weight().quantization() {
                Some(_) => context.unpacked(in_proj.weight())?,
                None => context.contiguous(in_proj.weight())?,
            };
            let third = |number: usize| {
                let rows = number * width..(number + 1) * width;
                let bias = in_proj.bias().map(|bias| bias.slice(0, rows.clone())).transpose()?;
                let part = match weight.quantization() {
                    Some(_) => context.copy_of_weight(&weight.rows_of_blocks(rows)?)?,
                    None => weight.slice(0, rows)?,
                };
                Linear::from_tensors(context, &part, bias.as_ref())
            };
            self.build_from(context, [third(0)?, third(1)?, third(2)?, out_proj])
        })
    }

    fn chosen_head_size(&self) -> usize {
        self.head_size.unwrap_or(self.embed_dim / self.num_heads)
    }

    /// Of the projections of queries, keys, values and the output.
    fn weight_shapes(&self) -> [[usize; 2]; 4] {
        let heads = self.num_heads.saturating_mul(self.chosen_head_size());
        [[heads, self.embed_dim], [heads, self.kdim], [heads, self.vdim], [self.embed_dim, heads]]
    }

    fn has_equal_dims(&self) -> bool {
        self.kdim == self.embed_dim && self.vdim == self.embed_dim
    }

    fn validate(&self) -> Result<()> {
        let Self { embed_dim, num_heads, kdim, vdim, .. } = *self;
        check::positive("embed_dim", embed_dim)?;
        check::positive("num_heads", num_heads)?;
        if let Some(head_size) = self.head_size {
            check::positive("head_size", head_size)?;
        } else if !embed_dim.is_multiple_of(num_heads) {
            let expected = format!("a multiple of the {num_heads} heads");
            return Err(check::wrong_option("embed_dim", expected, embed_dim));
        }
        if self.self_attention && !self.has_equal_dims() {
            let expected = format!("{embed_dim}, the embed_dim, for self-attention");
            let actual = format!("{kdim} and {vdim}");
            return Err(check::wrong_option("kdim and vdim", expected, actual));
        }
        Probability::new(self.dropout).map(drop)
    }

    fn assemble(self, projections: [Linear; 4], dropout_key: u64) -> MultiheadAttention {
        MultiheadAttention {
            projections,
            num_heads: self.num_heads,
            head_size: self.chosen_head_size(),
            dropout: self.dropout,
            has_fixed_keys: self.encoder_decoder_attention && !self.self_attention,
            training: false,
            dropout_key,
            masks_drawn: AtomicU64::new(0),
        }
    }
}
