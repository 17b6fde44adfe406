//! The rotary embedding in a GGUF file. Llama 3's scaling has no keys: it is stored as a tensor
//! with a divisor for each frequency.

use super::keys::Keys;
use crate::files::Stored;
use crate::{Config, Result, Rope, RopeScaling};

pub(crate) const DIVISORS: &str = "rope_freqs.weight";

pub(super) fn read(keys: &mut Keys<'_>, config: &Config, divisors: Option<Stored>) -> Result<Rope> {
    keys.refuse_unless("rope.dimension_count", config.head_size)?;
    let ollama_base = keys.get_or("rope.global.freq_base", 1e4)?;
    let plain = Rope::new(keys.get_or("rope.freq_base", ollama_base)?, config.head_size);
    let older_factor = keys.nonzero("rope.scale_linear")?;
    let factor = keys.nonzero("rope.scaling.factor")?.or(older_factor).unwrap_or(1.0);
    let original_context_length = keys.optional("rope.scaling.original_context_length")?;
    let scaling = match keys.get_or("rope.scaling.type", "linear")? {
        "linear" if factor != 1.0 => RopeScaling::Linear(factor),
        "linear" | "none" => RopeScaling::None,
        "yarn" => {
            let stated = original_context_length.filter(|&length| length > 0);
            yarn(keys, factor, stated.unwrap_or(config.context_length))?
        }
        _ => return Err(keys.unsupported("rope.scaling.type")),
    };
    if !matches!(scaling, RopeScaling::Yarn { .. }) {
        keys.refuse_unless("rope.scaling.attn_factor", 1.0f64)?;
    }
    let Some(stored) = divisors else { return Ok(Rope { scaling, ..plain }) };
    if scaling != RopeScaling::None {
        let problem = format!("{DIVISORS} is not supported together with another rotary scaling");
        return Err(keys.metadata.error(problem));
    }
    stored.check_float_shape(&[config.head_size / 2])?;
    let mut divisors = Vec::new();
    stored.for_each_value(|divisor| divisors.push(divisor))?;
    Ok(as_llama3(&plain, &divisors)
        .unwrap_or(Rope { scaling: RopeScaling::PerFrequency(divisors), ..plain }))
}

/// The converter writes the `yarn_` keys of a model that has such settings, so they are used,
/// though llama.cpp ignores them in these architectures.
fn yarn(keys: &mut Keys<'_>, factor: f64, original_context_length: usize) -> Result<RopeScaling> {
    keys.refuse_unless("rope.scaling.yarn_ext_factor", 1.0f64)?;
    let amplitude = stated_amplitude(keys.optional("rope.scaling.yarn_attn_factor")?, factor);
    Ok(RopeScaling::Yarn {
        factor,
        beta_slow: keys.nonzero("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
        beta_fast: keys.nonzero("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
        original_context_length,
        truncate: keys.get_or("rope.scaling.yarn_truncate", true)?,
        attention_factor: amplitude * keys.get_or("rope.scaling.attn_factor", 1.0)?,
    })
}

/// llama.cpp's converter writes two settings under one key: `attention_factor`, which is the
/// amplitude, and `attn_factor`, which transformers ignores. In published models the second is the
/// reciprocal of the default amplitude, which tells them apart.
fn stated_amplitude(stated: Option<f64>, factor: f64) -> f64 {
    let usual = yarn_amplitude(factor);
    stated.filter(|stated| (stated * usual - 1.0).abs() > 1e-4).unwrap_or(usual)
}

pub(super) fn yarn_amplitude(factor: f64) -> f64 {
    1.0 + 0.1 * factor.max(1.0).ln()
}

/// What `rope`'s scaling divides each frequency by.
pub(super) fn divisors(rope: &Rope) -> Vec<f32> {
    let plain = Rope::new(rope.base, rope.size);
    plain.frequencies().zip(rope.frequencies()).map(|(plain, scaled)| plain / scaled).collect()
}

/// Recognises `stored` divisors as Llama 3's scaling, so that the model can be exported to
/// transformers, which has no setting for raw divisors.
fn as_llama3(plain: &Rope, stored: &[f64]) -> Option<Rope> {
    let scaling = RopeScaling::llama3(*stored.last()?);
    let rope = Rope { scaling, ..plain.clone() };
    let is_near = |(own, stored): (f32, &f64)| (f64::from(own) / stored - 1.0).abs() < 1e-5;
    divisors(&rope).into_iter().zip(stored).all(is_near).then_some(rope)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_factor_that_would_cancel_the_amplitude_is_not_taken_for_it() {
        let usual = yarn_amplitude(4.0);
        let stated = [None, Some(0.878_248_856), Some(1.25)];
        assert_eq!(stated.map(|stated| stated_amplitude(stated, 4.0)), [usual, usual, 1.25]);
    }
}
