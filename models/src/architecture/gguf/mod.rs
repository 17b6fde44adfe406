//! The architectures of llama.cpp: their keys in a GGUF file, and their names for each parameter.
//!
//! An absent key has the default that llama.cpp gives it.

mod keys;
mod read;
mod rope;
mod write;

pub(crate) use read::read_config;
pub(crate) use rope::DIVISORS;
pub(crate) use write::{GgufArchitecture, describe};

use crate::Config;
use crate::config::{LayerPart, Parameter, Part};

const ARCHITECTURE: &str = "general.architecture";
/// In each group of this many layers, Gemma 3 has a sliding window in all but the last.
const DEFAULT_WINDOW_PERIOD: usize = 6;

/// Mistral and SmolLM2 are `Llama`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Architecture {
    Gpt2,
    Llama,
    Qwen2,
    Qwen3,
    Gemma3,
}

impl Architecture {
    const ALL: [Self; 5] = [Self::Gpt2, Self::Llama, Self::Qwen2, Self::Qwen3, Self::Gemma3];

    fn name(self) -> &'static str {
        match self {
            Self::Gpt2 => "gpt2",
            Self::Llama => "llama",
            Self::Qwen2 => "qwen2",
            Self::Qwen3 => "qwen3",
            Self::Gemma3 => "gemma3",
        }
    }

    /// The tensors whose rows make up a parameter, one for each of transformers' pieces.
    pub(crate) fn tensor_names(self, (part, kind): Parameter) -> Vec<String> {
        let stems: &[&str] = match part {
            Part::WordEmbeddings => &["token_embd"],
            Part::PositionEmbeddings => &["position_embd"],
            Part::Layer(_, LayerPart::AttentionNorm) => &["attn_norm"],
            Part::Layer(_, LayerPart::Qkv) if self == Self::Gpt2 => &["attn_qkv"],
            Part::Layer(_, LayerPart::Qkv) => &["attn_q", "attn_k", "attn_v"],
            Part::Layer(_, LayerPart::QueryNorm) => &["attn_q_norm"],
            Part::Layer(_, LayerPart::KeyNorm) => &["attn_k_norm"],
            Part::Layer(_, LayerPart::Projection) => &["attn_output"],
            Part::Layer(_, LayerPart::AttentionOutputNorm) => &["post_attention_norm"],
            Part::Layer(_, LayerPart::MlpNorm) => &["ffn_norm"],
            Part::Layer(_, LayerPart::Fc1) if self == Self::Gpt2 => &["ffn_up"],
            Part::Layer(_, LayerPart::Fc1) => &["ffn_gate", "ffn_up"],
            Part::Layer(_, LayerPart::Fc2) => &["ffn_down"],
            Part::Layer(_, LayerPart::MlpOutputNorm) => &["post_ffw_norm"],
            Part::FinalNorm => &["output_norm"],
            Part::OutputLayer => &["output"],
            // None of these architectures has them.
            Part::TokenTypeEmbeddings | Part::EmbeddingNorm => &[],
            Part::LmHeadDense | Part::LmHeadNorm | Part::Pooler | Part::BinaryHead => &[],
            Part::TaskDense | Part::TaskOutput => &[],
        };
        let whole = |stem| match part {
            Part::Layer(layer, _) => format!("blk.{layer}.{stem}.{kind}"),
            _ => format!("{stem}.{kind}"),
        };
        stems.iter().map(whole).collect()
    }

    /// Whether the rows of the two halves of each head are interleaved in this `piece` of `part`.
    /// They are in Llama's queries and keys, because llama.cpp applies RoPE to adjacent pairs
    /// there.
    pub(crate) fn interleaves_halves(self, part: Part, piece: usize) -> bool {
        self == Self::Llama && part.is_qkv() && piece < 2
    }
}

/// GGUF has no key for this. llama.cpp recognises the 27B model, which has a different scale, by
/// its 62 layers.
fn gemma_score_scale(config: &Config) -> f64 {
    let size =
        if config.layers == 62 { config.hidden_size / config.heads } else { config.head_size };
    (size as f64).sqrt().recip()
}

/// A period of 0 gives every layer the window.
fn windowed_by_period(layers: usize, period: usize) -> Vec<usize> {
    (0..layers).filter(|layer| !(layer + 1).is_multiple_of(period)).collect()
}
