//! The training arguments that a Megatron checkpoint keeps. Some have been renamed over time.

use std::path::Path;

use tensorhal::Activation;

use crate::error::InFile;
use crate::files::{Settings, StoredTensors, Value};
use crate::{Config, Norm, Result, Rope, RopeScaling};

const MAX_ARGS: usize = 10_000;
/// Arguments that change the results in a way that the model does not implement.
const UNSUPPORTED: [&str; 23] = [
    "num_experts",
    "apply_residual_connection_post_layernorm",
    "squared_relu",
    "quick_geglu",
    "use_te_activation_func",
    "activation_func_clamp_value",
    "activation_func_tanh_clamp_scale",
    "glu_linear_offset",
    "multi_latent_attention",
    "experimental_attention_variant",
    "attention_output_gate",
    "qk_l2_norm",
    "softmax_scale",
    "attn_logit_softcapping",
    "no_rope_freq",
    "window_attn_skip_freq",
    "use_mup",
    "enable_mhc_connections",
    "wide_residual_num_streams",
    "mtp_num_layers",
    "hybrid_override_pattern",
    "hybrid_layer_pattern",
    "heterogeneous_layers_config_path",
];

/// From the dictionary that Megatron saves. Errors about them will name `path`.
pub(super) fn read(saved: Value<'_>, path: &Path) -> Result<Settings> {
    let args = saved.get("args").and_then(Value::state).and_then(Value::entries);
    let args = args.ok_or("expected a Megatron-LM checkpoint, but it has no args").in_file(path)?;
    let values = args
        .take(MAX_ARGS)
        .filter_map(|[key, value]| Some((format!("{:.100}", key.text()?), value.to_json())))
        .collect();
    let version = saved.get("checkpoint_version");
    let version = version.and_then(|version| version.to_json().as_f64()).unwrap_or(0.0);
    if version < 2.0 {
        let reason = "before 2.0, fused projections had another order";
        return Err(format!("checkpoint_version {version} is not supported: {reason}"))
            .in_file(path);
    }
    let args = Settings { path: path.to_owned(), values };
    args.refuse_any_of(&UNSUPPORTED)?;
    Ok(args)
}

pub(super) fn is_zero_centered(args: &Settings) -> bool {
    args.is_set("layernorm_zero_centered_gamma") || args.is_set("apply_layernorm_1p")
}

/// The arguments do not say whether the model is a BERT, or which heads it has; its tensors do.
pub(super) fn parse(args: &Settings, ranks: &[StoredTensors]) -> Result<Config> {
    args.refuse_unless::<String>("softmax_type", "vanilla")?;
    let has = |prefix: &str| ranks[0].keys().any(|name| name.starts_with(prefix));
    let rows_of = |name: &str| {
        ranks[0].get(name).and_then(|stored| stored.shape().first().copied()).unwrap_or(0)
    };
    let padded_vocabulary = rows_of("embedding.word_embeddings.weight") * ranks.len();
    let vocabulary = args.get_or("vocab_size", padded_vocabulary)?;
    let mut config = Config::new(
        vocabulary,
        args.get("hidden_size")?,
        args.get("num_layers")?,
        args.get("num_attention_heads")?,
    );
    config.head_size = args.get_or("kv_channels", config.head_size)?;
    config.validate().map_err(|error| args.error(error))?;

    let is_bert = has("encoder.");
    let is_gated = args.is_set("swiglu");
    let has_biases = args.get_or("add_bias_linear", true)?;
    // The window is given as the tokens before and after each one.
    let window = match args.optional::<[i32; 2]>("window_size")? {
        None | Some([-1, _]) => 0,
        Some([before, 0]) if before >= 0 && !is_bert => before as usize + 1,
        Some(_) => return Err(args.unsupported("window_size")),
    };
    let config = Config {
        key_heads: if args.is_set("group_query_attention") {
            args.get("num_query_groups")?
        } else {
            config.heads
        },
        mlp_size: args.get("ffn_hidden_size")?,
        context_length: args.get("max_position_embeddings")?,
        is_causal: !is_bert,
        rope: rope(args, config.head_size)?,
        token_types: rows_of("embedding.tokentype_embeddings.weight"),
        window,
        windowed_layers: if window > 0 { (0..config.layers).collect() } else { Vec::new() },
        norm: match args.optional::<String>("normalization")?.as_deref() {
            None | Some("LayerNorm") => Norm::Layer,
            Some("RMSNorm") => Norm::Rms,
            Some(_) => return Err(args.unsupported("normalization")),
        },
        eps: args.optional("norm_epsilon")?.map_or_else(|| args.get("layernorm_epsilon"), Ok)?,
        has_qk_norms: args.is_set("qk_layernorm"),
        activation: activation(args, has_biases)?,
        is_gated,
        has_qkv_bias: has_biases || args.is_set("add_qkv_bias"),
        has_projection_bias: has_biases,
        has_mlp_bias: has_biases,
        has_output_layer: !is_bert || has("lm_head."),
        is_tied: !args.is_set("untie_embeddings_and_output_weights"),
        has_output_bias: has("output_layer.bias"),
        lm_head: has("lm_head.").then_some(Activation::Gelu),
        has_pooler: has("pooler."),
        has_binary_head: has("binary_head."),
        ..config
    };
    config.validate().map_err(|error| args.error(error))?;
    Ok(config)
}

fn activation(args: &Settings, has_biases: bool) -> Result<Activation> {
    if args.is_set("swiglu") {
        Ok(Activation::Silu)
    } else if args.is_set("bias_gelu_fusion") && has_biases {
        // Megatron's fused kernel computes the tanh approximation, and its unfused one erf.
        Ok(Activation::GeluTanh)
    } else if args.is_set("openai_gelu") {
        Err(args.unsupported("openai_gelu"))
    } else {
        Ok(Activation::Gelu)
    }
}

fn rope(args: &Settings, head_size: usize) -> Result<Option<Rope>> {
    let kind = args.optional::<String>("position_embedding_type")?;
    if kind.as_deref() != Some("rope") && !args.is_set("use_rotary_position_embeddings") {
        return match kind.as_deref() {
            None | Some("learned_absolute") => Ok(None),
            Some(_) => Err(args.unsupported("position_embedding_type")),
        };
    }
    args.refuse_unless::<String>("rope_type", "rope")?;
    let interpolation = "rotary_seq_len_interpolation_factor";
    let scaling = match (args.is_set("use_rope_scaling"), args.optional(interpolation)?) {
        (false, factor) => factor.map_or(RopeScaling::None, RopeScaling::Linear),
        // Megatron fixes all but the factor.
        (true, None) => RopeScaling::llama3(args.get_or("rope_scaling_factor", 8.0)?),
        (true, Some(_)) => return Err(args.unsupported(interpolation)),
    };
    Ok(Some(Rope {
        base: args.get_or("rotary_base", 10_000.0)?,
        size: (head_size as f64 * args.get_or("rotary_percent", 1.0)?) as usize,
        is_interleaved: args.is_set("rotary_interleaved"),
        scaling,
    }))
}
