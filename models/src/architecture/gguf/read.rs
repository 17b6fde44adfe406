//! A model's shape, from a GGUF file's keys and from which tensors it has.

use tensorhal::Activation;

use super::keys::Keys;
use super::{
    ARCHITECTURE, Architecture, DEFAULT_WINDOW_PERIOD, gemma_score_scale, rope, windowed_by_period,
};
use crate::architecture::rope::extended_context_length;
use crate::files::StoredTensors;
use crate::files::gguf::Metadata;
use crate::{Config, Error, Norm, Result, Rope};

/// These only repeat what the tensors show, or say where they came from.
const IGNORED_KEYS: [&str; 4] =
    ["vocab_size", "tensor_data_layout", "use_parallel_residual", "rope.scaling.finetuned"];

/// The tensor of the rotary embedding's divisors is taken out of `tensors`.
pub(crate) fn read_config(
    metadata: &Metadata,
    tensors: &mut StoredTensors,
) -> Result<(Architecture, Config)> {
    let architecture = architecture_of(metadata)?;
    let keys = &mut Keys::new(metadata, architecture.name());
    let body = read_sizes(keys, tensors)?;
    let config = match architecture {
        Architecture::Gpt2 => Config { eps: keys.get("attention.layer_norm_epsilon")?, ..body },
        Architecture::Llama | Architecture::Qwen2 => llama(keys, body, tensors)?,
        Architecture::Qwen3 => Config { has_qk_norms: true, ..llama(keys, body, tensors)? },
        Architecture::Gemma3 => {
            let llama = llama(keys, body, tensors)?;
            gemma3(keys, llama)?
        }
    };
    config.validate().map_err(|error| metadata.error(error))?;
    IGNORED_KEYS.iter().for_each(|name| _ = keys.take(name));
    keys.warn_of_unread();
    Ok((architecture, config))
}

fn architecture_of(metadata: &Metadata) -> Result<Architecture> {
    if metadata.optional("general.type")? == Some("adapter") {
        return Err(metadata.error("this is an adapter, not a model"));
    }
    // These say that the weights have been rotated.
    if let Some(key) = metadata.keys().find(|key| key.starts_with("prism.hadamard.")) {
        return Err(metadata.unsupported(key));
    }
    let name: &str = metadata.get(ARCHITECTURE)?;
    Architecture::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| {
        let known = Architecture::ALL.map(Architecture::name).join(", ");
        metadata.error(format_args!(
            "the architecture \"{name:.80}\" is not supported; {ARCHITECTURE} must be one of {known}"
        ))
    })
}

/// Reads the keys that all architectures share. The other settings are GPT-2's.
fn read_sizes(keys: &mut Keys<'_>, tensors: &StoredTensors) -> Result<Config> {
    for (name, kind) in [("expert_count", "a mixture of experts"), ("pooling_type", "an embedder")]
    {
        if keys.get_or(name, 0)? != 0usize {
            return Err(Error::file(format!("{}: it is {kind}", keys.unsupported(name))));
        }
    }
    for name in ["expert_used_count", "nextn_predict_layers"] {
        keys.refuse_unless(name, 0usize)?;
    }
    keys.refuse_unless("attention.causal", true)?;
    let table = tensors.get("token_embd.weight").and_then(|table| table.shape().first());
    let &vocab_size =
        table.ok_or_else(|| keys.metadata.error("it has no tensor token_embd.weight"))?;
    let hidden_size = keys.get("embedding_length")?;
    let heads = keys.get("attention.head_count")?;
    let defaults = Config::new(vocab_size, hidden_size, keys.get("block_count")?, heads);
    let config = Config {
        key_heads: keys.get_or("attention.head_count_kv", heads)?,
        head_size: keys.get_or("attention.key_length", defaults.head_size)?,
        mlp_size: keys.get("feed_forward_length")?,
        context_length: keys.get("context_length")?,
        is_tied: !tensors.contains_key("output.weight"),
        has_output_bias: tensors.contains_key("output.bias"),
        ..defaults
    };
    // Validate before the layer count or the head size sizes any list.
    config.validate().map_err(|error| keys.metadata.error(error))?;
    keys.refuse_unless("attention.value_length", config.head_size)?;
    keys.refuse_unless("embedding_length_out", hidden_size)?;
    Ok(config)
}

fn llama(keys: &mut Keys<'_>, body: Config, tensors: &mut StoredTensors) -> Result<Config> {
    let rope = rope::read(keys, &body, tensors.remove(rope::DIVISORS))?;
    let has_bias = |stem: &str| tensors.contains_key(&format!("blk.0.{stem}.bias"));
    Ok(Config {
        context_length: extended_context_length(&rope, body.context_length),
        rope: Some(rope),
        norm: Norm::Rms,
        eps: keys.get("attention.layer_norm_rms_epsilon")?,
        activation: Activation::Silu,
        is_gated: true,
        has_qkv_bias: has_bias("attn_q") || has_bias("attn_qkv"),
        has_projection_bias: has_bias("attn_output"),
        has_mlp_bias: has_bias("ffn_up"),
        ..body
    })
}

fn gemma3(keys: &mut Keys<'_>, llama: Config) -> Result<Config> {
    for name in
        ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"]
    {
        keys.refuse_unless(name, llama.head_size)?;
    }
    let window = keys.get_or("attention.sliding_window", 0)?;
    let mut windowed_layers = windowed_layers(keys, llama.layers)?;
    windowed_layers.retain(|_| window > 0);
    let ollama_base = keys.get_or("rope.local.freq_base", 1e4)?;
    Ok(Config {
        window: if windowed_layers.is_empty() { 0 } else { window },
        windowed_layers,
        windowed_rope: Some(Rope::new(
            keys.get_or("rope.freq_base_swa", ollama_base)?,
            llama.head_size,
        )),
        embedding_scale: (llama.hidden_size as f64).sqrt(),
        scales_by_head_size: false,
        score_scale: gemma_score_scale(&llama),
        has_qk_norms: true,
        has_output_norms: true,
        has_zero_centered_norms: true,
        activation: Activation::GeluTanh,
        logit_cap: keys.nonzero("final_logit_softcapping")?,
        ..llama
    })
}

/// The pattern is a period, or a flag for each layer.
fn windowed_layers(keys: &mut Keys<'_>, layers: usize) -> Result<Vec<usize>> {
    let key = keys.take("attention.sliding_window_pattern");
    let metadata = keys.metadata;
    match metadata.length_of(&key) {
        None => Ok(windowed_by_period(layers, metadata.get_or(&key, DEFAULT_WINDOW_PERIOD)?)),
        Some(length) if length == layers => {
            let flags: Vec<bool> = metadata.list(&key)?;
            Ok((0..layers).filter(|&layer| flags[layer]).collect())
        }
        Some(_) => Err(metadata.unsupported(&key)),
    }
}
