//! The architectures of transformers: their `config.json`, and their names for each parameter.
//!
//! An absent key has the default that transformers gives it.

mod decoders;
mod encoders;
pub(crate) mod gguf;
mod heads;
mod keys;
mod modules;
mod names;
mod rope;
mod write;

pub(crate) use decoders::warn_of_ignored_keys;
pub(crate) use heads::find_heads;
pub(crate) use names::{Family, Piece};
pub(crate) use write::settings_for;

use crate::files::Settings;
use crate::{Config, Result};

type Reader = fn(&Settings) -> Result<Config>;

/// By `model_type`.
const ARCHITECTURES: [(&str, Family, Reader); 10] = [
    ("bert", Family::Bert, encoders::bert),
    ("distilbert", Family::DistilBert, encoders::distilbert),
    ("roberta", Family::Roberta, encoders::roberta),
    ("xlm-roberta", Family::Roberta, encoders::roberta),
    ("gpt2", Family::Gpt2, decoders::gpt2),
    ("llama", Family::Llama, decoders::llama),
    ("mistral", Family::Llama, decoders::mistral),
    ("qwen2", Family::Llama, decoders::qwen2),
    ("qwen3", Family::Llama, decoders::qwen3),
    ("gemma3_text", Family::Gemma, decoders::gemma3),
];

/// Keys that would change any architecture's results, or redirect to other settings.
const UNSUPPORTED: [&str; 8] = [
    "add_cross_attention",
    "attention_chunk_size",
    "configuration_files",
    "is_encoder_decoder",
    "kv_sharing_modes",
    "per_layer_config",
    "pruned_heads",
    "quantization_config",
];

/// Heads are left to [`find_heads`], because they also depend on which tensors are present.
pub(crate) fn parse(settings: &Settings) -> Result<(Family, Config)> {
    let model_type: String = settings.get("model_type")?;
    let Some(&(_, family, read)) = ARCHITECTURES.iter().find(|(name, ..)| *name == model_type)
    else {
        let known = ARCHITECTURES.map(|(name, ..)| name).join(", ");
        return Err(settings.error(format_args!(
            "the architecture {model_type:?} is not supported; model_type must be one of {known}"
        )));
    };
    settings.refuse_any_of(&UNSUPPORTED)?;
    let config = read(settings)?;
    settings.refuse_unless::<bool>("is_causal", config.is_causal)?;
    config.validate().map_err(|error| settings.error(error))?;
    Ok((family, config))
}
