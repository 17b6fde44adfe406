//! Writes the GGUF keys that make llama.cpp compute the same model.

use tensorhal::Activation;

use super::rope::{divisors, yarn_amplitude};
use super::{
    ARCHITECTURE, Architecture, DEFAULT_WINDOW_PERIOD, gemma_score_scale, windowed_by_period,
};
use crate::files::gguf::{Metadata, Writable};
use crate::{Config, Norm, Rope, RopeScaling};

pub(crate) struct GgufArchitecture {
    pub(crate) architecture: Architecture,
    /// The divisors of the rotary frequencies, which are written as a tensor.
    pub(crate) divisors: Option<Vec<f32>>,
    /// Reduced to the sliding window if the architecture has none, since results are the same up to
    /// that length.
    pub(crate) context_length: usize,
}

/// Sets the architecture's keys in `metadata`. The error names a feature that llama.cpp does not
/// support.
pub(crate) fn describe(
    config: &Config,
    metadata: &mut Metadata,
) -> Result<GgufArchitecture, String> {
    let architecture = closest_architecture(config);
    if let Some(unsupported_feature) = unsupported_feature(architecture, config) {
        return Err(format!("llama.cpp's {} has no {unsupported_feature}", architecture.name()));
    }
    let context_length = match config.window {
        window if window == 0 || architecture == Architecture::Gemma3 => config.context_length,
        window => window.min(config.context_length),
    };
    metadata.set(ARCHITECTURE, architecture.name());
    let keys = &mut KeyWriter { metadata, architecture };
    for (name, size) in [
        ("vocab_size", config.vocab_size),
        ("block_count", config.layers),
        ("context_length", context_length),
        ("embedding_length", config.hidden_size),
        ("feed_forward_length", config.mlp_size),
        ("attention.head_count", config.heads),
        ("attention.head_count_kv", config.key_heads),
        ("attention.key_length", config.head_size),
        ("attention.value_length", config.head_size),
    ] {
        keys.set(name, size as u32);
    }
    let is_rms = config.norm == Norm::Rms;
    let eps_key = if is_rms { "layer_norm_rms_epsilon" } else { "layer_norm_epsilon" };
    keys.set(&format!("attention.{eps_key}"), config.eps as f32);
    if architecture == Architecture::Gemma3 {
        keys.set_gemma(config);
    }
    let divisors = config.rope.as_ref().and_then(|rope| keys.set_rope(rope));
    Ok(GgufArchitecture { architecture, divisors, context_length })
}

fn closest_architecture(config: &Config) -> Architecture {
    let has_qwen2_biases = config.has_qkv_bias && !config.has_projection_bias;
    match &config.rope {
        None => Architecture::Gpt2,
        Some(_) if config.has_output_norms => Architecture::Gemma3,
        Some(_) if config.has_qk_norms => Architecture::Qwen3,
        // Llama accepts any biases and any head size, so it is the fallback.
        Some(rope)
            if has_qwen2_biases
                && !config.has_mlp_bias
                && !needs_divisors(rope)
                && config.heads * config.head_size == config.hidden_size =>
        {
            Architecture::Qwen2
        }
        Some(_) => Architecture::Llama,
    }
}

fn needs_divisors(rope: &Rope) -> bool {
    matches!(rope.scaling, RopeScaling::Llama3 { .. } | RopeScaling::PerFrequency(_))
}

/// The first thing that `config` has and `architecture` does not. Each setting that a checkpoint
/// can change is either tested here or written.
fn unsupported_feature(architecture: Architecture, config: &Config) -> Option<&'static str> {
    use Architecture::*;
    let [is_gpt2, is_llama, is_gemma] = [Gpt2, Llama, Gemma3].map(|it| it == architecture);
    let activation = if is_gpt2 || is_gemma { Activation::GeluTanh } else { Activation::Silu };
    let has_biases = [config.has_qkv_bias, config.has_projection_bias, config.has_mlp_bias];
    let is_scaled_alike = if is_gemma {
        (config.score_scale / gemma_score_scale(config) - 1.0).abs() < 1e-6
    } else {
        config.scales_by_head_size && config.score_scale == 1.0
    };
    let ropes = || config.rope.iter().chain(&config.windowed_rope);
    let scaling = config.rope.as_ref().map(|rope| &rope.scaling);
    let has_custom_ramp = matches!(
        scaling,
        Some(&RopeScaling::Yarn { beta_slow, beta_fast, truncate, .. })
            if (beta_slow, beta_fast, truncate) != (1.0, 32.0, true)
    );
    let is_yarn = matches!(scaling, Some(RopeScaling::Yarn { .. }));
    let features = [
        (!config.is_causal, "encoder"),
        (config.task_head.is_some(), "head to classify with"),
        (!config.has_output_layer, "model without an output layer"),
        (
            config.parameters().any(|(it, _)| architecture.tensor_names(it).is_empty()),
            "such embeddings or head",
        ),
        (config.layers == 0, "model without layers"),
        (!config.is_pre_norm, "norms after the residual adds"),
        ((config.norm == Norm::Layer) != is_gpt2, "such kind of norm"),
        (config.activation != activation || config.is_gated == is_gpt2, "such activation"),
        (is_gpt2 && config.has_qk_norms, "norms of the queries and keys"),
        (is_gpt2 && has_biases.contains(&false), "layers without biases"),
        (!is_gpt2 && !is_llama && config.has_projection_bias, "bias in the attention's output"),
        (!is_gpt2 && !is_llama && config.has_mlp_bias, "biases in the MLP"),
        (!is_gpt2 && architecture != Qwen2 && config.has_output_bias, "bias in the output layer"),
        (is_gpt2 && config.heads * config.head_size != config.hidden_size, "such size of head"),
        (!is_scaled_alike || config.scales_by_layer, "such scale of the attention's scores"),
        (
            ropes().any(|rope| rope.is_interleaved || rope.size != config.head_size),
            "partial or interleaved rotary embedding",
        ),
        (!is_llama && ropes().any(needs_divisors), "rotary scaling of Llama 3's kind"),
        (has_custom_ramp, "YaRN with its own beta_fast, beta_slow or truncate"),
        (
            config.windowed_rope.as_ref().is_some_and(|rope| rope.scaling != RopeScaling::None),
            "rotary scaling in the windowed layers",
        ),
        // YaRN's extended context cannot be reduced to the window.
        (!is_gemma && config.window > 0 && is_yarn, "sliding window"),
    ];
    features.into_iter().find_map(|(is_unsupported, what)| is_unsupported.then_some(what))
}

struct KeyWriter<'a> {
    metadata: &'a mut Metadata,
    architecture: Architecture,
}

impl KeyWriter<'_> {
    fn set(&mut self, name: &str, value: impl Writable) {
        self.metadata.set(&format!("{}.{name}", self.architecture.name()), value);
    }

    fn set_gemma(&mut self, config: &Config) {
        self.set("attention.sliding_window", config.window as u32);
        if config.windowed_layers != windowed_by_period(config.layers, DEFAULT_WINDOW_PERIOD) {
            let flags = (0..config.layers).map(|layer| config.windowed_layers.contains(&layer));
            self.metadata.set_list("gemma3.attention.sliding_window_pattern", flags);
        }
        if let Some(rope) = &config.windowed_rope {
            self.set("rope.freq_base_swa", rope.base as f32);
        }
        if let Some(cap) = config.logit_cap {
            self.set("final_logit_softcapping", cap as f32);
        }
    }

    /// Gives the divisors, if no keys can state the scaling.
    fn set_rope(&mut self, rope: &Rope) -> Option<Vec<f32>> {
        self.set("rope.dimension_count", rope.size as u32);
        self.set("rope.freq_base", rope.base as f32);
        let (name, factor) = match rope.scaling {
            RopeScaling::None => return None,
            RopeScaling::Llama3 { .. } | RopeScaling::PerFrequency(_) => {
                return Some(divisors(rope));
            }
            RopeScaling::Linear(factor) => ("linear", factor),
            RopeScaling::Yarn { factor, original_context_length, attention_factor, .. } => {
                self.set("rope.scaling.original_context_length", original_context_length as u32);
                let extra_factor = attention_factor / yarn_amplitude(factor);
                self.set("rope.scaling.attn_factor", extra_factor as f32);
                ("yarn", factor)
            }
        };
        self.set("rope.scaling.type", name);
        self.set("rope.scaling.factor", factor as f32);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpt2_that_normalises_its_queries_and_keys_is_refused() {
        let problem = |config: &Config| describe(config, &mut Metadata::new("out.gguf")).err();
        let mut config = Config::new(100, 8, 1, 2);
        assert_eq!(problem(&config), None);
        config.has_qk_norms = true;
        assert!(problem(&config).unwrap().contains("gpt2 has no norms of the queries and keys"));
    }
}
