//! What a checkpoint's files say of its embedder, and what stands in for them when it has none.

use super::head::Head;
use super::modules::{Class, MODEL_SETTINGS, MODULES, Module};
use super::pooling::Mode;
use super::settings::{EmbedderSettings, TransformerSettings};
use crate::files::Settings;
use crate::source::Source;
use crate::{Config, Result};

pub(super) struct EmbedderParts {
    pub(super) transformer: TransformerSettings,
    pub(super) head: Head,
    pub(super) whole: EmbedderSettings,
}

impl EmbedderParts {
    /// `source` is the Transformer's, and `model_settings` is its `config.json`.
    pub(super) fn read(
        source: &Source,
        config: &Config,
        model_settings: Option<&Settings>,
    ) -> Result<Self> {
        let root = &source.root();
        let by_default = |reason| Self::by_default(source, config, model_settings, reason);
        let Some(modules) = Module::list(root)? else {
            return by_default(format!("has no {MODULES}"));
        };
        let mut whole = EmbedderSettings::default();
        if let Some(settings) = root.settings(MODEL_SETTINGS)? {
            let model_type = settings.optional::<String>("model_type")?;
            if let Some(other) = model_type.filter(|name| name != "SentenceTransformer") {
                return by_default(format!("has the model_type {other:?} in {MODEL_SETTINGS}"));
            }
            whole = EmbedderSettings::read(&settings)?;
        }
        let (first, rest) = modules.split_first().ok_or_else(|| root.missing("modules"))?;
        if first.class(source)? != Class::Transformer {
            return Err(first.error(source, "comes first, where a Transformer is needed"));
        }
        if first.folder() != source.subfolder() {
            return Err(
                first.error(source, "has its own folder, but there is another model beside it")
            );
        }
        let transformer = TransformerSettings::read(source, model_settings)?;
        Ok(Self { transformer, head: Head::read(root, rest, config.hidden_size)?, whole })
    }

    /// What sentence-transformers makes of a model that is not one of its embedders.
    fn by_default(
        source: &Source,
        config: &Config,
        model_settings: Option<&Settings>,
        reason: String,
    ) -> Result<Self> {
        let predicts_next_token = match model_settings {
            Some(settings) => {
                let names: Vec<String> = settings.get_or("architectures", Vec::new())?;
                names.first().is_some_and(|name| name.ends_with("ForCausalLM"))
                    && settings.is_set_or("is_causal", true)
            }
            None => config.is_causal,
        };
        let (mode, name) = if predicts_next_token {
            (Mode::Last, "last token")
        } else {
            (Mode::Mean, "mean of its tokens")
        };
        log::warn!("{source} {reason}, so a text's embedding is the {name}, not normalised");
        Ok(Self {
            transformer: TransformerSettings::default(),
            head: Head::only(mode),
            whole: EmbedderSettings::default(),
        })
    }
}
