//! What transformers calls each parameter. Loading and exporting both go by this.

use std::ops::Range;

use crate::Config;
use crate::part::{Kind, LayerPart, Parameter, Part};

pub(crate) const OUTPUT_BIAS: &str = "cls.predictions.bias";

/// Architectures that share their names. Mistral and Qwen2 have Llama's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Bert,
    Gpt2,
    Llama,
}

/// A stored tensor that is some of a parameter's rows.
pub(crate) struct Piece {
    /// Without the family's prefix.
    pub(crate) name: String,
    /// As it is stored.
    pub(crate) shape: Vec<usize>,
    pub(crate) rows: Range<usize>,
    pub(crate) is_transposed: bool,
}

impl Family {
    /// The one whose names suit a model, wherever it came from.
    pub(crate) fn of(config: &Config) -> Self {
        match (config.is_causal, &config.rope) {
            (false, _) => Self::Bert,
            (true, None) => Self::Gpt2,
            (true, Some(_)) => Self::Llama,
        }
    }

    /// What a model with a head puts before the names of the model within it.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Bert => "bert.",
            Self::Gpt2 => "transformer.",
            Self::Llama => "model.",
        }
    }

    /// A stored name in the spelling of [`pieces`](Self::pieces), or `None` for a buffer that older
    /// versions saved and that the settings determine.
    pub(crate) fn canonical(self, name: &str) -> Option<String> {
        let buffers: &[_] = match self {
            Self::Bert => &["embeddings.position_ids", "embeddings.token_type_ids"],
            Self::Gpt2 => &[".attn.bias", ".attn.masked_bias"],
            Self::Llama => &["rotary_emb.inv_freq"],
        };
        let name = name.strip_prefix(self.prefix()).unwrap_or(name);
        let renamed = || {
            name.replace("LayerNorm.gamma", "LayerNorm.weight")
                .replace("LayerNorm.beta", "LayerNorm.bias")
        };
        buffers.iter().all(|buffer| !name.ends_with(buffer)).then(renamed)
    }

    /// The modules whose rows make up `part`, in order.
    pub(crate) fn modules(self, part: Part) -> Vec<String> {
        use LayerPart::*;
        let names: &[&str] = match (self, part) {
            (Self::Bert, Part::WordEmbeddings) => &["embeddings.word_embeddings"],
            (Self::Bert, Part::PositionEmbeddings) => &["embeddings.position_embeddings"],
            (Self::Bert, Part::TokenTypeEmbeddings) => &["embeddings.token_type_embeddings"],
            (Self::Bert, Part::EmbeddingNorm) => &["embeddings.LayerNorm"],
            (Self::Bert, Part::Layer(_, Qkv)) => {
                &["attention.self.query", "attention.self.key", "attention.self.value"]
            }
            (Self::Bert, Part::Layer(_, Projection)) => &["attention.output.dense"],
            (Self::Bert, Part::Layer(_, AttentionNorm)) => &["attention.output.LayerNorm"],
            (Self::Bert, Part::Layer(_, Fc1)) => &["intermediate.dense"],
            (Self::Bert, Part::Layer(_, Fc2)) => &["output.dense"],
            (Self::Bert, Part::Layer(_, MlpNorm)) => &["output.LayerNorm"],
            (Self::Bert, Part::Pooler) => &["pooler.dense"],
            (Self::Bert, Part::LmHeadDense) => &["cls.predictions.transform.dense"],
            (Self::Bert, Part::LmHeadNorm) => &["cls.predictions.transform.LayerNorm"],
            (Self::Bert, Part::OutputLayer) => &["cls.predictions.decoder"],
            (Self::Bert, Part::BinaryHead) => &["cls.seq_relationship"],

            (Self::Gpt2, Part::WordEmbeddings) => &["wte"],
            (Self::Gpt2, Part::PositionEmbeddings) => &["wpe"],
            (Self::Gpt2, Part::Layer(_, AttentionNorm)) => &["ln_1"],
            (Self::Gpt2, Part::Layer(_, Qkv)) => &["attn.c_attn"],
            (Self::Gpt2, Part::Layer(_, Projection)) => &["attn.c_proj"],
            (Self::Gpt2, Part::Layer(_, MlpNorm)) => &["ln_2"],
            (Self::Gpt2, Part::Layer(_, Fc1)) => &["mlp.c_fc"],
            (Self::Gpt2, Part::Layer(_, Fc2)) => &["mlp.c_proj"],
            (Self::Gpt2, Part::FinalNorm) => &["ln_f"],

            (Self::Llama, Part::WordEmbeddings) => &["embed_tokens"],
            (Self::Llama, Part::Layer(_, AttentionNorm)) => &["input_layernorm"],
            (Self::Llama, Part::Layer(_, Qkv)) => {
                &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
            }
            (Self::Llama, Part::Layer(_, Projection)) => &["self_attn.o_proj"],
            (Self::Llama, Part::Layer(_, MlpNorm)) => &["post_attention_layernorm"],
            (Self::Llama, Part::Layer(_, Fc1)) => &["mlp.gate_proj", "mlp.up_proj"],
            (Self::Llama, Part::Layer(_, Fc2)) => &["mlp.down_proj"],
            (Self::Llama, Part::FinalNorm) => &["norm"],

            (_, Part::OutputLayer) => &["lm_head"],
            _ => &[],
        };
        let place = match (self, part) {
            (Self::Bert, Part::Layer(layer, _)) => format!("encoder.layer.{layer}."),
            (Self::Gpt2, Part::Layer(layer, _)) => format!("h.{layer}."),
            (Self::Llama, Part::Layer(layer, _)) => format!("layers.{layer}."),
            _ => String::new(),
        };
        names.iter().map(|name| format!("{place}{name}")).collect()
    }

    /// The stored tensors of a parameter that `config` has. A fused projection's are its queries,
    /// its keys and its values.
    pub(crate) fn pieces(self, config: &Config, parameter @ (part, kind): Parameter) -> Vec<Piece> {
        let Some(whole) = config.shape_of(parameter) else { return Vec::new() };
        let (modules, mut end) = (self.modules(part), 0);
        let heights = match modules.len() {
            3 => [config.heads, config.key_heads, config.key_heads]
                .map(|heads| heads * config.head_size)
                .to_vec(),
            count => vec![whole[0] / count.max(1); count],
        };
        // GPT-2's layers are convolutions, which keep their weights as `[inputs, outputs]`.
        let is_transposed =
            self == Self::Gpt2 && matches!(part, Part::Layer(..)) && whole.len() == 2;
        let piece = |(module, height): (String, usize)| {
            let mut shape = [&[height], &whole[1..]].concat();
            if is_transposed {
                shape.reverse();
            }
            end += height;
            let is_output_bias = parameter == (Part::OutputLayer, Kind::Bias);
            let name =
                if is_output_bias { OUTPUT_BIAS.to_owned() } else { format!("{module}.{kind}") };
            Piece { name, shape, rows: end - height..end, is_transposed }
        };
        modules.into_iter().zip(heights).map(piece).collect()
    }
}
