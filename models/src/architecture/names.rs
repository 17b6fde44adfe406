//! What transformers calls each parameter. Loading and exporting both go by this.

use std::ops::Range;

use super::modules;
use crate::config::{Kind, Parameter, Part};
use crate::{Config, HeadInput};

/// Architectures that share their names. XLM-R has RoBERTa's, and Mistral and Qwen have Llama's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Bert,
    Roberta,
    DistilBert,
    Gpt2,
    Llama,
    Gemma,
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
    /// The family whose tensor names fit `config`, whatever format it was loaded from.
    pub(crate) fn of(config: &Config) -> Self {
        match config {
            Config { has_output_norms: true, .. } => Self::Gemma,
            Config { is_causal: true, rope: Some(_), .. } => Self::Llama,
            Config { is_causal: true, .. } => Self::Gpt2,
            Config { position_padding_token: Some(_), .. } => Self::Roberta,
            Config { token_types: 0, is_pre_norm: false, .. } => Self::DistilBert,
            _ => Self::Bert,
        }
    }

    /// The prefix of the base model's tensor names in a model with a head.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Bert => "bert.",
            Self::Roberta => "roberta.",
            Self::DistilBert => "distilbert.",
            Self::Gpt2 => "transformer.",
            Self::Llama | Self::Gemma => "model.",
        }
    }

    /// If the output layer's bias has two names: the one that is computed with, and the one that a
    /// tied model saves.
    pub(crate) fn output_bias_names(self) -> Option<[&'static str; 2]> {
        match self {
            Self::Bert => Some(["cls.predictions.decoder.bias", "cls.predictions.bias"]),
            Self::Roberta => Some(["lm_head.decoder.bias", "lm_head.bias"]),
            _ => None,
        }
    }

    /// A stored name in the spelling of [`pieces`](Self::pieces), or `None` for a buffer that older
    /// versions saved and that the settings determine.
    pub(crate) fn canonical(self, name: &str) -> Option<String> {
        let buffers: &[_] = match self {
            Self::Bert | Self::Roberta | Self::DistilBert => {
                &["embeddings.position_ids", "embeddings.token_type_ids"]
            }
            Self::Gpt2 => &[".attn.bias", ".attn.masked_bias"],
            Self::Llama | Self::Gemma => &["rotary_emb.inv_freq"],
        };
        let name = name.strip_prefix(self.prefix()).unwrap_or(name);
        let renamed = || {
            name.replace("LayerNorm.gamma", "LayerNorm.weight")
                .replace("LayerNorm.beta", "LayerNorm.bias")
        };
        buffers.iter().all(|buffer| !name.ends_with(buffer)).then(renamed)
    }

    /// The modules whose rows make up `part`, in order.
    pub(crate) fn modules(self, config: &Config, part: Part) -> Vec<String> {
        let is_by_token =
            config.task_head.as_ref().is_some_and(|head| head.input == HeadInput::EachToken);
        let (layers, names) = match self {
            Self::Bert => ("encoder.layer", modules::bert(part)),
            Self::Roberta => ("encoder.layer", modules::roberta(part, is_by_token)),
            Self::DistilBert => ("transformer.layer", modules::distilbert(part)),
            Self::Gpt2 => ("h", modules::gpt2(part, is_by_token)),
            Self::Llama => ("layers", modules::llama(part)),
            Self::Gemma => ("layers", modules::gemma(part)),
        };
        let whole = |&name: &&str| match part {
            Part::Layer(layer, _) => format!("{layers}.{layer}.{name}"),
            _ => name.to_owned(),
        };
        names.iter().map(whole).collect()
    }

    /// The stored tensors of a parameter that `config` has. A fused projection's are its queries,
    /// its keys and its values.
    pub(crate) fn pieces(self, config: &Config, parameter @ (part, kind): Parameter) -> Vec<Piece> {
        let Some(whole) = config.shape_of(parameter) else { return Vec::new() };
        let modules = self.modules(config, part);
        let mut end = 0;
        let heights = match modules.len() {
            3 => [config.heads, config.key_heads, config.key_heads]
                .map(|heads| heads * config.head_size)
                .to_vec(),
            count => vec![whole[0] / count.max(1); count],
        };
        // GPT-2 uses transformers' `Conv1D` modules, which store weights as `[inputs, outputs]`.
        let is_transposed =
            self == Self::Gpt2 && matches!(part, Part::Layer(..)) && whole.len() == 2;
        let piece = |(module, height): (String, usize)| {
            let mut shape = [&[height], &whole[1..]].concat();
            if is_transposed {
                shape.reverse();
            }
            end += height;
            let name = match (parameter, self.output_bias_names()) {
                ((Part::OutputLayer, Kind::Bias), Some([_, saved])) => saved.to_owned(),
                _ => format!("{module}.{kind}"),
            };
            Piece { name, shape, rows: end - height..end, is_transposed }
        };
        modules.into_iter().zip(heights).map(piece).collect()
    }
}
