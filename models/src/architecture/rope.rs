//! The rotary embedding in `config.json`. transformers 5 nests in `rope_parameters` what 4 kept in
//! `rope_theta` and `rope_scaling`.

use serde_json::Value;

use crate::config::MAX_SIZE;
use crate::files::Settings;
use crate::{Config, Result, Rope, RopeScaling};

const ORIGINAL_LENGTH: &str = "original_max_position_embeddings";

pub(super) fn of_all_layers(settings: &Settings, config: &Config) -> Result<Rope> {
    // As in transformers, `rope_scaling` replaces all of `rope_parameters`, even its `rope_theta`.
    let key = if settings.is_set("rope_scaling") { "rope_scaling" } else { "rope_parameters" };
    let mut parameters = settings.section(key)?;
    if parameters.values.values().any(Value::is_object) {
        return Err(settings.unsupported(key));
    }
    // Phi-3 keeps this key at the top level, where it overrides the nested one.
    if let Some(length) = settings.optional::<Value>(ORIGINAL_LENGTH)? {
        parameters.values.insert(ORIGINAL_LENGTH.to_owned(), length);
    }
    let rope = parse(settings, &parameters, config, settings.get_or("rope_theta", 10_000.0)?)?;
    let nested_base =
        settings.values.get("rope_parameters").and_then(|it| it["rope_theta"].as_f64());
    if let Some(ignored) = nested_base.filter(|&base| base != rope.base) {
        let problem = format!(
            "rope_scaling replaces rope_parameters, as in transformers, so the base is {} and not \
             {ignored}; move the scaling into rope_parameters",
            rope.base
        );
        log::warn!("{}", settings.error(problem));
    }
    Ok(rope)
}

/// Gemma 3's two rotary embeddings: for full attention, then for sliding windows.
pub(super) fn by_layer_type(settings: &Settings, config: &Config) -> Result<[Rope; 2]> {
    let by_type = settings.section("rope_parameters")?;
    if by_type.values.keys().any(|key| !key.ends_with("_attention")) {
        return Err(settings.unsupported("rope_parameters"));
    }
    let mut full = by_type.section("full_attention")?;
    let scaling = settings.section("rope_scaling")?;
    let windowed = by_type.section("sliding_attention")?;
    // transformers silently ignores both of these here, so refuse them rather than guess.
    if !scaling.is_set("rope_type") {
        scaling.refuse_unless::<String>("type", "default")?;
    }
    for parameters in [&full, &scaling, &windowed] {
        parameters.refuse_unless::<bool>("truncate", true)?;
    }
    full.values.extend(scaling.values);
    Ok([
        parse(settings, &full, config, settings.get_or("rope_theta", 1e6)?)?,
        parse(settings, &windowed, config, settings.get_or("rope_local_base_freq", 1e4)?)?,
    ])
}

/// The most tokens in a sequence. YaRN is switched on by adding it to a model's settings, and
/// `max_position_embeddings` is then often left as it was.
pub(super) fn extended_context_length(rope: &Rope, stated_length: usize) -> usize {
    let RopeScaling::Yarn { factor, original_context_length, .. } = rope.scaling else {
        return stated_length;
    };
    ((factor * original_context_length as f64) as usize).clamp(stated_length, MAX_SIZE)
}

fn parse(
    settings: &Settings,
    parameters: &Settings,
    config: &Config,
    default_base: f64,
) -> Result<Rope> {
    for level in [settings, parameters] {
        level.refuse_unless::<f64>("partial_rotary_factor", 1.0)?;
        level.refuse_any_of(&["rope_interleaved"])?;
    }
    let type_key = if parameters.is_set("rope_type") { "rope_type" } else { "type" };
    let scaling = match parameters.optional::<String>(type_key)?.as_deref() {
        None | Some("default") => RopeScaling::None,
        Some("linear") => RopeScaling::Linear(parameters.get("factor")?),
        Some("llama3") => RopeScaling::Llama3 {
            factor: parameters.get("factor")?,
            low_frequency_factor: parameters.get("low_freq_factor")?,
            high_frequency_factor: parameters.get("high_freq_factor")?,
            original_context_length: parameters.get_or(ORIGINAL_LENGTH, config.context_length)?,
        },
        Some("yarn") => yarn(parameters, config.context_length)?,
        Some(other) => {
            return Err(settings.error(format_args!("the rope_type {other:?} is not supported")));
        }
    };
    let base = parameters.get_or("rope_theta", default_base)?;
    Ok(Rope { scaling, ..Rope::new(base, config.head_size) })
}

fn yarn(parameters: &Settings, context_length: usize) -> Result<RopeScaling> {
    let original_context_length = parameters.get_or(ORIGINAL_LENGTH, context_length)?;
    let factor: f64 =
        parameters.get_or("factor", context_length as f64 / original_context_length as f64)?;
    // For these keys a zero counts as absent.
    let nonzero =
        |key| Result::<_>::Ok(parameters.optional::<f64>(key)?.filter(|&value| value != 0.0));
    let amplitude = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
    let default_attention_factor = match (nonzero("mscale")?, nonzero("mscale_all_dim")?) {
        (Some(rotated), Some(all)) => amplitude(rotated) / amplitude(all),
        _ => amplitude(1.0),
    };
    Ok(RopeScaling::Yarn {
        factor,
        beta_slow: nonzero("beta_slow")?.unwrap_or(1.0),
        beta_fast: nonzero("beta_fast")?.unwrap_or(32.0),
        original_context_length,
        truncate: parameters.get_or("truncate", true)?,
        attention_factor: parameters.get_or("attention_factor", default_attention_factor)?,
    })
}
