//! What a checkpoint has for working with text.

use serde_json::Value;

use super::Checkpoint;
use crate::files::Settings;
use crate::files::gguf::Metadata;
use crate::source::Source;
use crate::text::{TokenizerFiles, generation_settings, lists_modules};
use crate::{Adapter, Classifier, Embedder, GenerationOptions, Result, Tokenizer};

const END: &str = "eos_token_id";

impl Checkpoint {
    /// Its tokenizer, with its chat template if it has one.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer_files().open()
    }

    /// Prefers the tokenizer and chat template that were saved with `adapter`, for all work with
    /// text and in an export, and likewise any modules of sentence-transformers. Whichever of these
    /// it lacks stays the checkpoint's.
    #[must_use]
    pub fn with_tokenizer_of(self, adapter: &Adapter) -> Self {
        Self { adapter_source: Some(adapter.source.clone()), ..self }
    }

    pub(super) fn tokenizer_files(&self) -> TokenizerFiles<'_> {
        TokenizerFiles { model: &self.source, adapter: self.adapter_source.as_ref() }
    }

    /// Where sentence-transformers' files are.
    pub(super) fn modules_source(&self) -> Result<&Source> {
        Ok(match &self.adapter_source {
            Some(adapter) if lists_modules(adapter)? => adapter,
            _ => &self.source,
        })
    }

    /// Its tokenizer and its task's labels.
    pub fn classifier(&self) -> Result<Classifier> {
        let (Some(head), Some(settings)) = (&self.config.task_head, &self.settings) else {
            return Err(self.source.error(
                "it has no head to classify with; its architecture would end in \
                 ForSequenceClassification or ForTokenClassification",
            ));
        };
        Classifier::open(self.modules_source()?, settings, &self.config, head, self.tokenizer()?)
    }

    /// Its tokenizer and pooling. A model without sentence-transformers' files is pooled as that
    /// library would pool it, with a warning.
    pub fn embedder(&self) -> Result<Embedder> {
        Embedder::open(
            self.modules_source()?,
            &self.config,
            self.settings.as_ref(),
            self.tokenizer_files(),
        )
    }

    /// Options for greedy generation, with the model's own settings: its end tokens, stop strings,
    /// length and penalties, and the top-k, top-p and min-p that apply once a temperature is set.
    /// Any other setting that would change tokens logs a warning, here or when it first matters.
    pub fn generation_options(&self) -> Result<GenerationOptions> {
        let settings = self.generation_settings()?;
        Ok(settings.as_ref().map(GenerationOptions::read).transpose()?.unwrap_or_default())
    }

    /// Writes a GGUF export's text metadata: the tokenizer, the chat templates and the generation
    /// settings.
    pub(super) fn describe_text(&self, metadata: &mut Metadata) -> Result<()> {
        let generation =
            if self.source.gguf().is_some() { None } else { self.generation_settings()? };
        self.tokenizer_files().describe(self.config.vocab_size, generation.as_ref(), metadata)
    }

    fn generation_settings(&self) -> Result<Option<Settings>> {
        if let Some(metadata) = self.source.gguf() {
            return generation_settings(metadata).map(Some);
        }
        // As in transformers, `config.json` counts only when there is no other file.
        let own = self.source.settings("generation_config.json")?;
        if let (Some(own), Some(config)) = (&own, &self.settings)
            && own.optional::<Value>(END)?.is_none()
            && config.optional::<Value>(END)?.is_some()
        {
            let problem =
                format!("it has no {END}, and as in transformers that of config.json is left out");
            log::warn!("{}", own.error(problem));
        }
        Ok(own.or_else(|| self.settings.clone()))
    }
}
