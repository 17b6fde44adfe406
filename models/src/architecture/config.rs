//! `config.json`. Where a key may be absent, it means what it means to transformers.

use serde_json::{Value, json};
use tensorhal::Activation;

use super::Family;
use crate::files::Settings;
use crate::{Config, Norm, Result, Rope, RopeScaling};

const USUAL_SIZES: [&str; 3] = ["hidden_size", "num_hidden_layers", "num_attention_heads"];

/// The first name of each is the one that is written.
const ACTIVATIONS: [(&str, Activation); 9] = [
    ("gelu", Activation::Gelu),
    ("gelu_python", Activation::Gelu),
    ("gelu_new", Activation::GeluTanh),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
    ("gelu_fast", Activation::GeluTanh),
    ("relu", Activation::Relu),
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("tanh", Activation::Tanh),
];

/// BERT's heads are left out, as only the weights tell which there are.
pub(crate) fn parse(settings: &Settings) -> Result<(Family, Config)> {
    let (family, config) = match &*settings.get::<String>("model_type")? {
        "bert" => (Family::Bert, bert(settings)?),
        "gpt2" => (Family::Gpt2, gpt2(settings)?),
        kind @ ("llama" | "mistral" | "qwen2") => (Family::Llama, llama(settings, kind)?),
        other => {
            let known = "bert, gpt2, llama, mistral or qwen2";
            return Err(settings.error(format_args!(
                "the architecture {other:?} is not supported; model_type must be {known}"
            )));
        }
    };
    settings.refuse_any_of(&[
        "quantization_config",
        "add_cross_attention",
        "pruned_heads",
        "is_encoder_decoder",
    ])?;
    settings.insist_on::<bool>("is_causal", config.is_causal)?;
    config.validate().map_err(|error| settings.error(error))?;
    Ok((family, config))
}

fn sized(settings: &Settings, [hidden_key, layers_key, heads_key]: [&str; 3]) -> Result<Config> {
    let (hidden, heads): (usize, usize) = (settings.get(hidden_key)?, settings.get(heads_key)?);
    if !hidden.is_multiple_of(heads) && !settings.is_set("head_dim") {
        let problem = format!("{heads_key} = {heads} does not divide {hidden_key} = {hidden}");
        return Err(settings.error(problem));
    }
    Ok(Config::new(settings.get("vocab_size")?, hidden, settings.get(layers_key)?, heads))
}

fn activation(settings: &Settings, key: &str, usual: &str) -> Result<Activation> {
    let name = settings.get_or(key, usual.to_owned())?;
    let known = ACTIVATIONS.iter().find(|(known, _)| *known == name);
    known.map(|&(_, activation)| activation).ok_or_else(|| settings.unsupported(key))
}

fn bert(settings: &Settings) -> Result<Config> {
    settings.refuse_any_of(&["is_decoder"])?;
    settings.insist_on::<String>("position_embedding_type", "absolute")?;
    Ok(Config {
        mlp_size: settings.get("intermediate_size")?,
        context_length: settings.get_or("max_position_embeddings", 512)?,
        is_causal: false,
        token_types: settings.get_or("type_vocab_size", 2)?,
        eps: settings.get_or("layer_norm_eps", 1e-12)?,
        is_pre_norm: false,
        has_embedding_norm: true,
        activation: activation(settings, "hidden_act", "gelu")?,
        has_output_layer: false,
        is_tied: settings.get_or("tie_word_embeddings", true)?,
        ..sized(settings, USUAL_SIZES)?
    })
}

fn gpt2(settings: &Settings) -> Result<Config> {
    let config = sized(settings, ["n_embd", "n_layer", "n_head"])?;
    Ok(Config {
        mlp_size: settings.get_or("n_inner", config.mlp_size)?,
        context_length: settings.get_or("n_positions", 1024)?,
        scales_by_head_size: settings.get_or("scale_attn_weights", true)?,
        scales_by_layer: settings.get_or("scale_attn_by_inverse_layer_idx", false)?,
        eps: settings.get_or("layer_norm_epsilon", 1e-5)?,
        activation: activation(settings, "activation_function", "gelu_new")?,
        is_tied: settings.get_or("tie_word_embeddings", true)?,
        ..config
    })
}

fn llama(settings: &Settings, kind: &str) -> Result<Config> {
    let mut config = sized(settings, USUAL_SIZES)?;
    config.head_size = settings.get_or("head_dim", config.head_size)?;
    let usual_length = match kind {
        "mistral" => 131_072,
        "qwen2" => 32_768,
        _ => 2048,
    };
    config.context_length = settings.get_or("max_position_embeddings", usual_length)?;
    config.validate().map_err(|error| settings.error(error))?;
    // Only Llama has switches for its biases.
    let switch = |key| Result::<_>::Ok(kind == "llama" && settings.get_or(key, false)?);
    let (window, windowed_layers) = windows(settings, kind, config.layers)?;
    Ok(Config {
        key_heads: settings.get_or("num_key_value_heads", config.heads)?,
        mlp_size: settings.get("intermediate_size")?,
        rope: Some(rope(settings, &config)?),
        window: if windowed_layers.is_empty() { 0 } else { window },
        windowed_layers,
        norm: Norm::Rms,
        eps: settings.get_or("rms_norm_eps", 1e-6)?,
        activation: activation(settings, "hidden_act", "silu")?,
        is_gated: true,
        has_qkv_bias: kind == "qwen2" || switch("attention_bias")?,
        has_projection_bias: switch("attention_bias")?,
        has_mlp_bias: switch("mlp_bias")?,
        is_tied: settings.get_or("tie_word_embeddings", false)?,
        ..config
    })
}

fn windows(settings: &Settings, kind: &str, layers: usize) -> Result<(usize, Vec<usize>)> {
    // Here a null is not an absence: it switches the window off.
    let size = if settings.values.contains_key("sliding_window") {
        settings.optional("sliding_window")?
    } else {
        Some(4096)
    };
    let is_on =
        kind == "mistral" || (kind == "qwen2" && settings.get_or("use_sliding_window", false)?);
    let size = size.filter(|_| is_on);
    let windowed = match settings.optional::<Vec<String>>("layer_types")? {
        Some(types) => {
            let is_known = |name: &String| {
                name == "full_attention" || (name == "sliding_attention" && size.is_some())
            };
            if types.len() != layers || !types.iter().all(is_known) {
                return Err(settings.unsupported("layer_types"));
            }
            (0..layers).filter(|&layer| types[layer] == "sliding_attention").collect()
        }
        None if size.is_none() => Vec::new(),
        None if kind == "qwen2" => (settings.get_or("max_window_layers", 28)?..layers).collect(),
        None => (0..layers).collect(),
    };
    Ok((size.unwrap_or(0), windowed))
}

/// transformers 5 nests in `rope_parameters` what 4 kept in `rope_theta` and `rope_scaling`.
fn rope(settings: &Settings, config: &Config) -> Result<Rope> {
    let key = if settings.is_set("rope_scaling") { "rope_scaling" } else { "rope_parameters" };
    let nested =
        Settings { path: settings.path.clone(), values: settings.get_or(key, Default::default())? };
    if nested.values.values().any(Value::is_object) {
        return Err(settings.unsupported(key));
    }
    for level in [settings, &nested] {
        level.insist_on::<f64>("partial_rotary_factor", 1.0)?;
        level.refuse_any_of(&["rope_interleaved"])?;
    }
    let type_key = if nested.is_set("rope_type") { "rope_type" } else { "type" };
    let scaling = match nested.optional::<String>(type_key)?.as_deref() {
        None | Some("default") => RopeScaling::None,
        Some("linear") => RopeScaling::Linear(nested.get("factor")?),
        Some("llama3") => RopeScaling::Llama3 {
            factor: nested.get("factor")?,
            low_frequency_factor: nested.get("low_freq_factor")?,
            high_frequency_factor: nested.get("high_freq_factor")?,
            original_context_length: nested
                .get_or("original_max_position_embeddings", config.context_length)?,
        },
        Some(other) => {
            return Err(settings.error(format_args!("the rope_type {other:?} is not supported")));
        }
    };
    let base = nested.get_or("rope_theta", settings.get_or("rope_theta", 10_000.0)?)?;
    Ok(Rope { scaling, ..Rope::new(base, config.head_size) })
}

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
    let scaling = match config.rope.as_ref().map(|rope| &rope.scaling) {
        Some(RopeScaling::Linear(factor)) => json!({"rope_type": "linear", "factor": factor}),
        Some(RopeScaling::Llama3 {
            factor,
            low_frequency_factor,
            high_frequency_factor,
            original_context_length,
        }) => json!({
            "rope_type": "llama3", "factor": factor,
            "low_freq_factor": low_frequency_factor, "high_freq_factor": high_frequency_factor,
            "original_max_position_embeddings": original_context_length,
        }),
        _ => Value::Null,
    };
    let llamas = ["Llama", "Mistral", "Qwen2"].map(|name| {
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
    let candidates =
        [gpt2].into_iter().chain(llamas).filter_map(|json| serde_json::from_value(json).ok());
    let mut candidates = candidates.map(|values| Settings { path: "config.json".into(), values });
    candidates.find(|settings| parse(settings).is_ok_and(|(_, read)| read == *config))
}
