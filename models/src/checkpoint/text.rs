//! What a checkpoint has for working with text.

use super::Checkpoint;
use crate::text::TokenizerFiles;
use crate::{Classifier, Embedder, GenerationOptions, Result, Tokenizer};

/// Settings that transformers would apply even to a greedy search, and that are not applied here.
const NOT_APPLIED: [&str; 9] = [
    "no_repeat_ngram_size",
    "min_length",
    "min_new_tokens",
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "sequence_bias",
];

impl Checkpoint {
    /// Its tokenizer, with its chat template if it has one.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer_files().open()
    }

    pub(super) fn tokenizer_files(&self) -> TokenizerFiles<'_> {
        TokenizerFiles { model: &self.source }
    }

    /// Its tokenizer and its task's labels.
    pub fn classifier(&self) -> Result<Classifier> {
        let (Some(head), Some(settings)) = (&self.config.task_head, &self.settings) else {
            return Err(self.source.error(
                "it has no head to classify with; its architecture would end in \
                 ForSequenceClassification or ForTokenClassification",
            ));
        };
        Classifier::open(&self.source, settings, &self.config, head, self.tokenizer()?)
    }

    /// Its tokenizer and pooling. A model without sentence-transformers' files is pooled as that
    /// library would pool it, with a warning.
    pub fn embedder(&self) -> Result<Embedder> {
        Embedder::open(&self.source, &self.config, self.tokenizer()?)
    }

    /// Greedy generation, with the model's own end tokens and repetition penalty.
    pub fn generation_options(&self) -> Result<GenerationOptions> {
        let own = self.source.settings("generation_config.json")?;
        let mut options = GenerationOptions::default();
        for settings in self.settings.iter().chain(&own) {
            options.end_tokens =
                settings.one_or_more("eos_token_id")?.unwrap_or(options.end_tokens);
            options.repetition_penalty =
                settings.get_or("repetition_penalty", options.repetition_penalty)?;
            for key in NOT_APPLIED.iter().filter(|key| settings.is_set(key)) {
                log::warn!("{}, and is left out", settings.unsupported(key));
            }
        }
        Ok(options)
    }
}
