//! What sentence-transformers adds to a classifier that it saves as a `CrossEncoder`.

use super::modules::{Class, MODEL_SETTINGS, Module, transformer_settings};
use super::settings::ARGUMENTS;
use crate::source::Source;
use crate::{Result, Tokenizer};

/// Applies a cross-encoder's settings to `tokenizer`, and gives its limit on tokens if it has one.
/// Any other module or setting that would change the logits is refused.
pub(crate) fn apply_cross_encoder(
    source: &Source,
    tokenizer: &mut Tokenizer,
) -> Result<Option<usize>> {
    let root = &source.root();
    let (Some(modules), Some(whole)) = (Module::list(root)?, root.settings(MODEL_SETTINGS)?) else {
        return Ok(None);
    };
    if whole.optional::<String>("model_type")?.as_deref() != Some("CrossEncoder") {
        return Ok(None);
    }
    whole.refuse_any_of(&["default_prompt_name"])?;
    for module in modules {
        if module.class(source)? != Class::Transformer {
            return Err(module.error(source, "is not supported in a classifier"));
        }
    }
    let Some((_, settings)) = transformer_settings(source)? else { return Ok(None) };
    settings.refuse_any_of(&ARGUMENTS)?;
    settings.section("modality_config")?.refuse_any_of(&["message"])?;
    if settings.is_set("do_lower_case") {
        tokenizer.lower_case()?;
    }
    settings.optional("max_seq_length")
}
