//! Writes a `config.json` for a model that was loaded without one.

use serde_json::{Value, json};

use super::keys::ACTIVATIONS;
use super::parse;
use crate::files::Settings;
use crate::{Config, RopeScaling};

/// A `config.json` that reads back as exactly `config`, if any architecture can express it.
pub(crate) fn settings_for(config: &Config) -> Option<Settings> {
    let activation = ACTIVATIONS.iter().find(|(_, known)| *known == config.activation)?.0;
    let gpt2 = json!({
        "model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],
        "vocab_size": config.vocab_size, "n_embd": config.hidden_size, "n_layer": config.layers,
        "n_head": config.heads, "n_inner": config.mlp_size, "n_positions": config.context_length,
        "layer_norm_epsilon": config.eps, "activation_function": activation,
        "tie_word_embeddings": config.is_tied, "bos_token_id": null, "eos_token_id": null,
    });
    let scaling = config.rope.as_ref().map(|rope| scaling(&rope.scaling));
    let llamas = ["Llama", "Mistral", "Qwen2", "Qwen3"].map(|name| {
        json!({
            "model_type": name.to_lowercase(), "architectures": [format!("{name}ForCausalLM")],
            "vocab_size": config.vocab_size, "hidden_size": config.hidden_size,
            "num_hidden_layers": config.layers, "num_attention_heads": config.heads,
            "num_key_value_heads": config.key_heads, "head_dim": config.head_size,
            "intermediate_size": config.mlp_size, "max_position_embeddings": config.context_length,
            "rope_theta": config.rope.as_ref().map(|rope| rope.base), "rope_scaling": scaling,
            "sliding_window": Some(config.window).filter(|&size| size > 0),
            "rms_norm_eps": config.eps, "hidden_act": activation,
            "attention_bias": config.has_projection_bias, "mlp_bias": config.has_mlp_bias,
            "tie_word_embeddings": config.is_tied, "bos_token_id": null, "eos_token_id": null,
        })
    });
    let gemma = gemma3(config, llamas[0].clone());
    let candidates = [gpt2]
        .into_iter()
        .chain(llamas)
        .chain([gemma])
        .filter_map(|json| serde_json::from_value(json).ok());
    let mut candidates = candidates.map(|values| Settings { path: "config.json".into(), values });
    candidates.find(|settings| parse(settings).is_ok_and(|(_, read)| read == *config))
}

fn gemma3(config: &Config, mut settings: Value) -> Value {
    let layer_type = |layer| {
        if config.windowed_layers.contains(&layer) { "sliding_attention" } else { "full_attention" }
    };
    for (key, value) in [
        ("model_type", json!("gemma3_text")),
        ("architectures", json!(["Gemma3ForCausalLM"])),
        ("hidden_activation", settings["hidden_act"].clone()),
        ("layer_types", (0..config.layers).map(layer_type).collect()),
        // transformers needs a size even if no layer has the window.
        (
            "sliding_window",
            json!(if config.window > 0 { config.window } else { config.context_length }),
        ),
        ("rope_local_base_freq", json!(config.windowed_rope.as_ref().map(|rope| rope.base))),
        ("query_pre_attn_scalar", json!(config.score_scale.powi(-2).round() as u64)),
        ("final_logit_softcapping", json!(config.logit_cap)),
    ] {
        settings[key] = value;
    }
    settings
}

fn scaling(scaling: &RopeScaling) -> Value {
    match *scaling {
        RopeScaling::None | RopeScaling::PerFrequency(_) => Value::Null,
        RopeScaling::Linear(factor) => json!({"rope_type": "linear", "factor": factor}),
        RopeScaling::Llama3 {
            factor,
            low_frequency_factor,
            high_frequency_factor,
            original_context_length,
        } => json!({
            "rope_type": "llama3", "factor": factor,
            "low_freq_factor": low_frequency_factor, "high_freq_factor": high_frequency_factor,
            "original_max_position_embeddings": original_context_length,
        }),
        RopeScaling::Yarn {
            factor,
            beta_slow,
            beta_fast,
            original_context_length,
            truncate,
            attention_factor,
        } => json!({
            "rope_type": "yarn", "factor": factor, "beta_slow": beta_slow, "beta_fast": beta_fast,
            "original_max_position_embeddings": original_context_length,
            "truncate": truncate, "attention_factor": attention_factor,
        }),
    }
}
