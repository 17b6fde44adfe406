//! Everything about a model but its weights.

mod part;
mod qkv_order;
mod rope;
mod shard;
mod task_head;

use tensorhal::{Activation, DType};

pub(crate) use part::{Kind, LayerPart, Parameter, Part};
pub(crate) use qkv_order::QkvOrder;
pub use rope::{Rope, RopeScaling};
pub(crate) use shard::{Shard, ShardSlice};
pub use task_head::{HeadInput, TaskHead};

use crate::Result;
use crate::error::require;

/// Beyond any real model, and small enough that the product of two sizes cannot overflow.
pub(crate) const MAX_SIZE: usize = 1 << 28;
const MAX_LAYERS: usize = 4096;

/// The kind of every norm in a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// LayerNorm, with a weight and a bias.
    Layer,
    /// RMSNorm, with a weight only.
    Rms,
}

/// The shape of a [`Transformer`](crate::Transformer). Start from [`Config::new`] and set the
/// fields.
///
/// ```
/// use tensorhal_models::{Config, Norm, Rope, Transformer};
///
/// let mut config = Config::new(32_000, 512, 8, 16);
/// config.key_heads = 4;
/// config.norm = Norm::Rms;
/// config.rope = Some(Rope::new(10_000.0, config.head_size));
/// let model = Transformer::new(&tensorhal::open("cpu")?, config, tensorhal::DType::BF16)?;
/// assert_eq!(model.config().head_size, 32);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The number of tokens.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub hidden_size: usize,
    /// The number of layers.
    pub layers: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads, which divides `heads`.
    pub key_heads: usize,
    /// The size of each head.
    pub head_size: usize,
    /// The width of the MLP, after gating if it is gated.
    pub mlp_size: usize,
    /// The most tokens in a sequence.
    pub context_length: usize,

    /// A decoder, in which a token sees only those before it, rather than an encoder.
    pub is_causal: bool,
    /// The rotary position embedding. Without one, positions have learned embeddings.
    pub rope: Option<Rope>,
    /// A separate rotary embedding for the `windowed_layers`, as Gemma 3 has. Without one, they use
    /// `rope`.
    pub windowed_rope: Option<Rope>,
    /// RoBERTa's padding token. Its id is also its row in the position embeddings. The other tokens
    /// take the rows after that one, and padding tokens do not advance the position.
    pub position_padding_token: Option<u32>,
    /// Multiplies the word embeddings. The factor is first rounded to the model's dtype.
    pub embedding_scale: f64,
    /// How many token types have embeddings. It may be none.
    pub token_types: usize,
    /// How many tokens each one sees, itself included, in the `windowed_layers`. In an encoder it
    /// also sees as far ahead.
    pub window: usize,
    /// The layers that have a sliding window.
    pub windowed_layers: Vec<usize>,
    /// Attention scores are divided by the square root of the head size.
    pub scales_by_head_size: bool,
    /// Attention scores are divided by the layer's number, counted from 1.
    pub scales_by_layer: bool,
    /// Attention scores are multiplied by this as well.
    pub score_scale: f64,

    /// The kind of every norm.
    pub norm: Norm,
    /// The epsilon of every norm.
    pub eps: f64,
    /// Norms come before their blocks, with one more at the end, rather than after each residual
    /// add.
    pub is_pre_norm: bool,
    /// The summed embeddings are normalised.
    pub has_embedding_norm: bool,
    /// Each head's query and key are normalised, before any rotary embedding is applied.
    pub has_qk_norms: bool,
    /// The results of attention and of the MLP are normalised before each residual add.
    pub has_output_norms: bool,
    /// Each norm multiplies by `1 + weight`, as Gemma's do.
    pub has_zero_centered_norms: bool,
    /// The MLP's activation.
    pub activation: Activation,
    /// The MLP's first projection is twice as wide: the gate projection, then the up projection.
    pub is_gated: bool,
    /// The fused query, key and value projection has a bias.
    pub has_qkv_bias: bool,
    /// The attention's output projection has a bias.
    pub has_projection_bias: bool,
    /// Both of the MLP's projections have a bias.
    pub has_mlp_bias: bool,

    /// The model gives logits over its vocabulary.
    pub has_output_layer: bool,
    /// The output layer's weight is the word embedding.
    pub is_tied: bool,
    /// The output layer has a bias.
    pub has_output_bias: bool,
    /// Soft-caps the output layer's logits: `x` becomes `cap · tanh(x / cap)`.
    pub logit_cap: Option<f64>,
    /// BERT's dense layer, this activation and a norm come before the output layer.
    pub lm_head: Option<Activation>,
    /// BERT's dense layer and tanh, on each sequence's first token.
    pub has_pooler: bool,
    /// BERT's next-sentence logits, from the pooler.
    pub has_binary_head: bool,
    /// The model gives logits over labels, and has no output layer.
    pub task_head: Option<TaskHead>,
}

impl Config {
    /// A decoder in the style of GPT-2, with a context of 1,024.
    pub fn new(vocab_size: usize, hidden_size: usize, layers: usize, heads: usize) -> Self {
        Self {
            vocab_size,
            hidden_size,
            layers,
            heads,
            key_heads: heads,
            head_size: hidden_size / heads.max(1),
            mlp_size: hidden_size.saturating_mul(4),
            context_length: 1024,
            is_causal: true,
            rope: None,
            windowed_rope: None,
            position_padding_token: None,
            embedding_scale: 1.0,
            token_types: 0,
            window: 0,
            windowed_layers: Vec::new(),
            scales_by_head_size: true,
            scales_by_layer: false,
            score_scale: 1.0,
            norm: Norm::Layer,
            eps: 1e-5,
            is_pre_norm: true,
            has_embedding_norm: false,
            has_qk_norms: false,
            has_output_norms: false,
            has_zero_centered_norms: false,
            activation: Activation::GeluTanh,
            is_gated: false,
            has_qkv_bias: true,
            has_projection_bias: true,
            has_mlp_bias: true,
            has_output_layer: true,
            is_tied: true,
            has_output_bias: false,
            logit_cap: None,
            lm_head: None,
            has_pooler: false,
            has_binary_head: false,
            task_head: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { layers, heads, key_heads, head_size, eps, .. } = *self;
        for (name, size, range) in [
            ("the vocabulary size", self.vocab_size, 1..=MAX_SIZE),
            ("the hidden size", self.hidden_size, 1..=MAX_SIZE),
            ("the number of layers", layers, 0..=MAX_LAYERS),
            ("the number of heads", heads, 1..=MAX_SIZE),
            ("the number of key heads", key_heads, 1..=heads),
            ("the head size", head_size, 1..=MAX_SIZE),
            ("the MLP size", self.mlp_size, 1..=MAX_SIZE),
            ("the context length", self.context_length, 1..=MAX_SIZE),
            ("the number of token types", self.token_types, 0..=MAX_SIZE),
        ] {
            let least = range.start();
            let most = range.end();
            require!(range.contains(&size), "{name}: expected {least} to {most}, got {size}");
        }
        require!(heads % key_heads == 0, "{key_heads} key heads do not divide {heads} heads");
        require!(
            eps >= 0.0 && eps.is_finite(),
            "the norms' epsilon: expected 0 or more, got {eps}"
        );
        require!(self.has_pooler || !self.has_binary_head, "a binary head needs a pooler");
        if let Some(head) = &self.task_head {
            require!(!head.labels.is_empty(), "a task's head needs a label");
            require!(!self.has_output_layer, "a task's head takes the place of the output layer");
            require!(
                self.has_pooler || head.input != HeadInput::Pooler,
                "the task's head needs a pooler"
            );
        }
        for (name, scale) in [
            ("the embeddings' scale", self.embedding_scale),
            ("the scores' scale", self.score_scale),
            ("the logits' cap", self.logit_cap.unwrap_or(1.0)),
        ] {
            require!(scale > 0.0 && scale.is_finite(), "{name}: expected above 0, got {scale}");
        }
        require!(
            self.position_padding_token.is_none() || !self.is_causal,
            "only an encoder can leave a padding token out of its positions"
        );
        require!(
            self.window > 0 || self.windowed_layers.is_empty(),
            "a sliding window needs a size of 1 or more"
        );
        for &layer in &self.windowed_layers {
            require!(
                layer < layers,
                "the windowed layer {layer} is not one of the {layers} layers"
            );
        }
        self.rope.iter().chain(&self.windowed_rope).try_for_each(|rope| rope.validate(head_size))
    }

    pub(crate) fn window_of(&self, layer: usize) -> Option<usize> {
        self.windowed_layers.contains(&layer).then_some(self.window)
    }

    pub(crate) fn scale_of(&self, layer: usize) -> f64 {
        let mut scale = self.score_scale;
        if self.scales_by_head_size {
            scale /= (self.head_size as f64).sqrt();
        }
        if self.scales_by_layer {
            scale /= (layer + 1) as f64;
        }
        scale
    }

    /// The row of the learned positions that a sequence's first token takes.
    pub(crate) fn first_position_row(&self) -> usize {
        self.position_padding_token.map_or(0, |token| token as usize + 1)
    }
}

pub(crate) fn check_dtype(dtype: DType) -> Result<()> {
    require!(dtype.is_float(), "a model's dtype: expected f32, f16 or bf16, got {dtype}");
    Ok(())
}
