//! The `config.json` of GPT-2, and of Llama and its descendants.

use super::keys::{SIZE_KEYS, activation, effective_key, nullable, read_sizes};
use super::rope;
use crate::files::Settings;
use crate::{Config, Norm, Result};

const DEFAULT_WINDOW: usize = 4096;

/// The defaults of one architecture in Llama's family.
#[derive(Clone, Copy)]
struct Defaults {
    context_length: usize,
    /// Capped at the number of query heads.
    key_heads: usize,
    /// `None` means the hidden size divided by the number of heads.
    head_size: Option<usize>,
}

const LLAMA: Defaults = Defaults { context_length: 2048, key_heads: usize::MAX, head_size: None };
const MISTRAL: Defaults = Defaults { context_length: 131_072, key_heads: 8, head_size: None };
const QWEN2: Defaults = Defaults { context_length: 32_768, key_heads: 32, head_size: None };
const QWEN3: Defaults = Defaults { head_size: Some(128), ..QWEN2 };
const GEMMA3: Defaults = Defaults { context_length: 131_072, key_heads: 4, head_size: Some(256) };

pub(super) fn gpt2(settings: &Settings) -> Result<Config> {
    let config = read_sizes(settings, ["n_embd", "n_layer", "n_head"], None)?;
    let length_key = effective_key(settings, "max_position_embeddings", "n_positions");
    Ok(Config {
        mlp_size: settings.get_or("n_inner", config.mlp_size)?,
        context_length: settings.get_or(length_key, 1024)?,
        scales_by_head_size: settings.get_or("scale_attn_weights", true)?,
        scales_by_layer: settings.get_or("scale_attn_by_inverse_layer_idx", false)?,
        eps: settings.get_or("layer_norm_epsilon", 1e-5)?,
        activation: activation(settings, "activation_function", "gelu_new")?,
        is_tied: settings.get_or("tie_word_embeddings", true)?,
        ..config
    })
}

/// The keys that Llama's family shares, without biases or position embeddings.
fn llama_body(settings: &Settings, defaults: Defaults) -> Result<Config> {
    let head_size = settings.optional("head_dim")?.or(defaults.head_size);
    let mut config = read_sizes(settings, SIZE_KEYS, head_size)?;
    config.context_length = settings.get_or("max_position_embeddings", defaults.context_length)?;
    // Validate before the layer count sizes any list.
    config.validate().map_err(|error| settings.error(error))?;
    let key_heads =
        nullable(settings, "num_key_value_heads", defaults.key_heads.min(config.heads))?;
    Ok(Config {
        key_heads: key_heads.unwrap_or(config.heads),
        mlp_size: settings.get("intermediate_size")?,
        norm: Norm::Rms,
        eps: settings.get_or("rms_norm_eps", 1e-6)?,
        is_gated: true,
        has_qkv_bias: false,
        has_projection_bias: false,
        has_mlp_bias: false,
        ..config
    })
}

/// As [`llama_body`], plus the other keys that all of the family but Gemma read in the same way.
fn llama_like(settings: &Settings, defaults: Defaults) -> Result<Config> {
    let body = llama_body(settings, defaults)?;
    let rope = rope::of_all_layers(settings, &body)?;
    Ok(Config {
        context_length: rope::extended_context_length(&rope, body.context_length),
        rope: Some(rope),
        activation: activation(settings, "hidden_act", "silu")?,
        is_tied: settings.get_or("tie_word_embeddings", false)?,
        ..body
    })
}

fn with_attention_bias(settings: &Settings, config: Config) -> Result<Config> {
    let has_bias = settings.get_or("attention_bias", false)?;
    Ok(Config { has_qkv_bias: has_bias, has_projection_bias: has_bias, ..config })
}

/// Gives a sliding `window` to the layers that `layer_types` names, or without that key to those
/// that have it by default.
fn with_window(
    settings: &Settings,
    config: Config,
    window: Option<usize>,
    is_windowed_by_default: impl Fn(usize) -> bool,
) -> Result<Config> {
    let layers = 0..config.layers;
    let windowed_layers: Vec<_> = match settings.optional::<Vec<String>>("layer_types")? {
        Some(types) => {
            let is_known = |name: &String| {
                name == "full_attention" || (name == "sliding_attention" && window.is_some())
            };
            if types.len() != config.layers || !types.iter().all(is_known) {
                return Err(settings.unsupported("layer_types"));
            }
            layers.filter(|&layer| types[layer] == "sliding_attention").collect()
        }
        None => layers.filter(|&layer| window.is_some() && is_windowed_by_default(layer)).collect(),
    };
    let window = window.filter(|_| !windowed_layers.is_empty()).unwrap_or(0);
    Ok(Config { window, windowed_layers, ..config })
}

pub(super) fn llama(settings: &Settings) -> Result<Config> {
    let mut config = with_attention_bias(settings, llama_like(settings, LLAMA)?)?;
    config.has_mlp_bias = settings.get_or("mlp_bias", false)?;
    with_window(settings, config, None, |_| false)
}

pub(super) fn mistral(settings: &Settings) -> Result<Config> {
    let window = nullable(settings, "sliding_window", DEFAULT_WINDOW)?;
    with_window(settings, llama_like(settings, MISTRAL)?, window, |_| true)
}

pub(super) fn qwen2(settings: &Settings) -> Result<Config> {
    with_qwen_window(settings, Config { has_qkv_bias: true, ..llama_like(settings, QWEN2)? })
}

pub(super) fn qwen3(settings: &Settings) -> Result<Config> {
    let config = with_attention_bias(settings, llama_like(settings, QWEN3)?)?;
    with_qwen_window(settings, Config { has_qk_norms: true, ..config })
}

fn with_qwen_window(settings: &Settings, config: Config) -> Result<Config> {
    let is_on = settings.get_or("use_sliding_window", false)?;
    let window = nullable(settings, "sliding_window", DEFAULT_WINDOW)?.filter(|_| is_on);
    let first = settings.get_or("max_window_layers", 28)?;
    with_window(settings, config, window, |layer| layer >= first)
}

pub(super) fn gemma3(settings: &Settings) -> Result<Config> {
    let body = with_attention_bias(settings, llama_body(settings, GEMMA3)?)?;
    let [full_rope, windowed_rope] = rope::by_layer_type(settings, &body)?;
    let is_causal = !settings.get_or("use_bidirectional_attention", false)?;
    let config = Config {
        context_length: rope::extended_context_length(&full_rope, body.context_length),
        is_causal,
        rope: Some(full_rope),
        windowed_rope: Some(windowed_rope),
        embedding_scale: (body.hidden_size as f64).sqrt(),
        scales_by_head_size: false,
        score_scale: settings.get_or("query_pre_attn_scalar", 256.0_f64)?.sqrt().recip(),
        has_qk_norms: true,
        has_output_norms: true,
        has_zero_centered_norms: true,
        activation: activation(settings, "hidden_activation", "gelu_pytorch_tanh")?,
        is_tied: settings.get_or("tie_word_embeddings", true)?,
        logit_cap: settings.optional("final_logit_softcapping")?,
        ..body
    };
    let window = nullable(settings, "sliding_window", DEFAULT_WINDOW)?;
    // An encoder's `sliding_window` spans both sides of a token.
    let window = window.map(|size| if is_causal { size } else { size / 2 + 1 });
    let period: usize = settings.get_or("sliding_window_pattern", 6)?;
    with_window(settings, config, window, |layer| !(layer + 1).is_multiple_of(period))
}

/// Warns of keys that seem to apply to `config` but are ignored.
pub(crate) fn warn_of_ignored_keys(settings: &Settings, config: &Config) {
    let warn = |key, reason| log::warn!("{}, and is left out, {reason}", settings.unsupported(key));
    if settings.is_set("attn_logit_softcapping") {
        warn("attn_logit_softcapping", "as it is by transformers for this architecture");
    }
    let window = settings.optional::<usize>("sliding_window").ok().flatten();
    let has_windows = !matches!(settings.values["model_type"].as_str(), Some("llama" | "gpt2"));
    if !has_windows && window.is_some_and(|size| size < config.context_length) {
        warn("sliding_window", "though transformers would cut its cache to that many tokens");
    }
}
