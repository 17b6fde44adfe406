//! Everything about a model but its weights.

use tensorhal::Activation;

use crate::Result;
use crate::error::require;

/// Beyond any real model, and small enough that products of sizes cannot overflow.
pub(crate) const MAX_SIZE: usize = 1 << 28;
const MAX_LAYERS: usize = 4096;

/// The kind of every norm in a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// With a weight and a bias.
    Layer,
    /// With a weight only.
    Rms,
}

/// How the frequencies of a rotary embedding are stretched for long contexts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// They are not.
    None,
    /// All are divided by this.
    Linear(f64),
    /// The slow ones are divided by `factor`, the fast ones stay, and those between are blended.
    Llama3 {
        /// What the slow ones are divided by.
        factor: f64,
        /// A frequency is slow if it turns fewer times than this over the original context.
        low_frequency_factor: f64,
        /// A frequency is fast if it turns more times than this over the original context.
        high_frequency_factor: f64,
        /// The context that the model was first trained on.
        original_context_length: usize,
    },
}

/// A rotary position embedding, as [`Context::rope`](tensorhal::Context::rope) applies it.
/// Start from [`Rope::new`] and set the fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rope {
    /// The base of the frequencies, often called theta.
    pub base: f64,
    /// How many of each head's values are rotated.
    pub size: usize,
    /// Pairs are neighbours, rather than one from each half.
    pub is_interleaved: bool,
    /// How the frequencies are stretched.
    pub scaling: RopeScaling,
}

impl Rope {
    /// Rotates halves, with no scaling.
    pub fn new(base: f64, size: usize) -> Self {
        Self { base, size, is_interleaved: false, scaling: RopeScaling::None }
    }
}

/// The shape of a [`Transformer`](crate::Transformer). Start from [`Config::new`] and set the fields.
///
/// ```
/// use tensorhal_models::{Config, Norm, Rope, Transformer};
///
/// let mut config = Config::new(32_000, 512, 8, 16);
/// (config.key_heads, config.norm) = (4, Norm::Rms);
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
    /// Without one, positions have learned embeddings.
    pub rope: Option<Rope>,
    /// How many token types have embeddings. It may be none.
    pub token_types: usize,
    /// How many tokens each one sees, itself included, in the `windowed_layers`.
    pub window: usize,
    /// The layers that have a sliding window.
    pub windowed_layers: Vec<usize>,
    /// Scores are divided by the root of the head size.
    pub scales_by_head_size: bool,
    /// Scores are divided by the layer's number, counted from 1.
    pub scales_by_layer: bool,

    /// The kind of every norm.
    pub norm: Norm,
    /// The epsilon of every norm.
    pub eps: f64,
    /// Norms come before their blocks, with one more at the end, rather than after each residual add.
    pub is_pre_norm: bool,
    /// The summed embeddings are normalised.
    pub has_embedding_norm: bool,
    /// The MLP's activation.
    pub activation: Activation,
    /// The MLP's first projection is twice as wide: a gate, and then what it multiplies.
    pub is_gated: bool,
    /// The fused query, key and value projection has a bias.
    pub has_qkv_bias: bool,
    /// The attention's output projection has a bias.
    pub has_projection_bias: bool,
    /// Both of the MLP's projections have a bias.
    pub has_mlp_bias: bool,

    /// The model gives logits.
    pub has_output_layer: bool,
    /// The output layer's weight is the word embedding.
    pub is_tied: bool,
    /// The output layer has a bias.
    pub has_output_bias: bool,
    /// BERT's dense layer, this activation and a norm come before the output layer.
    pub lm_head: Option<Activation>,
    /// BERT's dense layer and tanh, on each sequence's first token.
    pub has_pooler: bool,
    /// BERT's next-sentence logits, from the pooler.
    pub has_binary_head: bool,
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
            token_types: 0,
            window: 0,
            windowed_layers: Vec::new(),
            scales_by_head_size: true,
            scales_by_layer: false,
            norm: Norm::Layer,
            eps: 1e-5,
            is_pre_norm: true,
            has_embedding_norm: false,
            activation: Activation::GeluTanh,
            is_gated: false,
            has_qkv_bias: true,
            has_projection_bias: true,
            has_mlp_bias: true,
            has_output_layer: true,
            is_tied: true,
            has_output_bias: false,
            lm_head: None,
            has_pooler: false,
            has_binary_head: false,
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
            let (least, most) = (range.start(), range.end());
            require!(range.contains(&size), "{name}: expected {least} to {most}, got {size}");
        }
        require!(heads % key_heads == 0, "{key_heads} key heads do not divide {heads} heads");
        require!(
            eps >= 0.0 && eps.is_finite(),
            "the norms' epsilon: expected 0 or more, got {eps}"
        );
        require!(self.has_pooler || !self.has_binary_head, "a binary head needs a pooler");
        let has_window = self.window > 0 && self.is_causal;
        require!(
            has_window || self.windowed_layers.is_empty(),
            "a sliding window needs a decoder and a size of 1 or more"
        );
        for &layer in &self.windowed_layers {
            require!(
                layer < layers,
                "the windowed layer {layer} is not one of the {layers} layers"
            );
        }
        self.rope.as_ref().map_or(Ok(()), |rope| rope.validate(head_size))
    }

    /// For each row of a fused projection in Megatron's order, its place among all the queries, then
    /// all the keys, then all the values. Megatron keeps each key head with its queries and values.
    pub(crate) fn interleaved_rows(&self) -> Vec<i64> {
        let Self { heads, key_heads, head_size, .. } = *self;
        let group_size = heads / key_heads;
        let heads_of = |group| {
            (group * group_size..(group + 1) * group_size)
                .chain([heads + group, heads + key_heads + group])
        };
        let rows_of = |head| head * head_size..(head + 1) * head_size;
        (0..key_heads).flat_map(heads_of).flat_map(rows_of).map(|row| row as i64).collect()
    }
}

impl Rope {
    fn validate(&self, head_size: usize) -> Result<()> {
        let Self { base, size, .. } = *self;
        let fits = size > 0 && size <= head_size && size % 2 == 0;
        require!(
            fits,
            "the rotary size: expected an even number from 2 to {head_size}, got {size}"
        );
        let numbers = match self.scaling {
            RopeScaling::None => vec![base],
            RopeScaling::Linear(factor) => vec![base, factor],
            RopeScaling::Llama3 { factor, low_frequency_factor, high_frequency_factor, .. } => {
                vec![base, factor, low_frequency_factor, high_frequency_factor]
            }
        };
        let are_positive = numbers.iter().all(|number| *number > 0.0 && number.is_finite());
        require!(
            are_positive,
            "the rotary base and factors: expected positive numbers, got {numbers:?}"
        );
        Ok(())
    }
}
