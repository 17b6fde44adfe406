//! Builds a tokenizer from its files as transformers' `AutoTokenizer.from_pretrained` does.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use serde_json::{Map, Value};
use tokenizers::{Encoding, PostProcessor, PostProcessorWrapper, TruncationDirection};

use super::class::Class;
use super::files::{SETTINGS, TokenizerFiles, TokenizerFolder};
use super::model::{Model, Pipeline};
use super::special::{NumberedToken, SpecialTokens};
use super::steps::{Steps, fix_mistral_regex};
use super::vocabulary::{self, TokenizerJson};
use super::{Side, Tokenizer, gguf, post_processor, tokenizer_error};
use crate::error::InFile;
use crate::files::{Settings, read_text};
use crate::text::chat::Template;
use crate::{Error, Result};

/// Arguments with which a caller would have something other than the usual files read.
const FILE_OVERRIDES: [&str; 8] = [
    "chat_template",
    "subfolder",
    "tokenizer_type",
    "tokenizer_file",
    "vocab_file",
    "merges_file",
    "gguf_file",
    "mistral_format",
];

/// Transformers writes a larger number than this for no limit.
const MAX_FINITE_LENGTH: f64 = 1e18;

impl TokenizerFiles<'_> {
    pub(crate) fn open(self) -> Result<Tokenizer> {
        self.open_with(&Map::new())
    }

    /// `overrides` are the keyword arguments of `AutoTokenizer.from_pretrained`.
    pub(crate) fn open_with(self, overrides: &Map<String, Value>) -> Result<Tokenizer> {
        let folder = self.folder()?;
        let path = folder.find(&folder.json_name()?)?;
        let blamed = path.clone().unwrap_or_else(|| folder.source.to_string().into());
        // The tokenizers crate panics at some damaged files, in reading them or at their first use.
        let build = AssertUnwindSafe(|| self.build(folder, path.as_deref(), overrides));
        panic::catch_unwind(build).unwrap_or_else(|_| Err(Error::in_file(&blamed, "it is damaged")))
    }

    fn build(
        self,
        mut folder: TokenizerFolder<'_>,
        path: Option<&Path>,
        overrides: &Map<String, Value>,
    ) -> Result<Tokenizer> {
        let text = path.map(read_text).transpose()?;
        let (embedded, described) = folder.source.gguf().map(gguf::read).transpose()?.unzip();
        let described = match path.zip(text.as_deref()) {
            Some((path, text)) => serde_json::from_str(text).in_file(path)?,
            None => described.unwrap_or_default(),
        };
        let config = folder.source.settings("config.json")?;
        let class = match embedded {
            Some(_) => Class::Generic,
            None => Class::choose(&folder.settings, config.as_ref(), text.as_deref())?,
        };

        let overrides = Settings { path: self.model.to_string().into(), values: overrides.clone() };
        overrides.refuse_any_of(&FILE_OVERRIDES)?;
        folder.settings.refuse_any_of(&["init_inputs"])?;
        if path.is_some() {
            folder
                .settings
                .values
                .retain(|key, _| !post_processor::BOS_EOS_KEYS.contains(&key.as_str()));
        }
        folder.settings.values.extend(overrides.values.clone());
        let settings = &folder.settings;

        let mut defaults = class.special_tokens();
        if let Some(padding) = described.padding {
            defaults.entry("pad_token").or_insert(padding.pad_token.into());
        }
        let special = SpecialTokens::read(&folder, defaults, &described.added_tokens, &overrides)?;
        let unknown = special.text_of("unk_token").unwrap_or_default();
        let model = match (embedded, path) {
            (Some(vocabulary), _) => Model::Gguf(vocabulary),
            (None, Some(path)) => {
                let model = described.model.ok_or("model is missing").in_file(path)?;
                vocabulary::from_tokenizer_json(class, model, unknown).in_file(path)?.into()
            }
            (None, None) => vocabulary::from_older_files(class, &folder, unknown)?.into(),
        };
        let TokenizerJson { normalizer, pre_tokenizer, decoder, .. } = described;
        let steps = Steps { normalizer, pre_tokenizer, decoder }.rebuilt_by(class, settings)?;
        let inner = assemble(class, model, steps, &described.added_tokens, &special);
        let mut inner = inner.in_file(path.unwrap_or(&settings.path))?;
        inner.set_encode_special_tokens(settings.get_or("split_special_tokens", false)?);
        if settings.get_or("fix_mistral_regex", false)? {
            fix_mistral_regex(&mut inner, config.as_ref())?;
        }
        let post_processor =
            post_processor::build(class, settings, &special, &inner, described.post_processor)?;
        trigger_panics(&inner, &post_processor)?;
        let described_side = match described.truncation.map(|truncation| truncation.direction) {
            Some(TruncationDirection::Left) => Side::Left,
            Some(TruncationDirection::Right) | None => Side::Right,
        };
        let inputs = settings.optional::<Vec<String>>("model_input_names")?;
        let infilling_marker = special.text_of("fill_token").filter(|_| class == Class::CodeLlama);
        Ok(Tokenizer {
            max_length: max_length(settings)?,
            context_length: None,
            special_ids: special.ids_in(&inner),
            named_ids: special.named_ids_in(&inner),
            truncation_side: settings.get_or("truncation_side", described_side)?,
            gives_type_ids: inputs.map_or(class == Class::Bert, |names| {
                names.iter().any(|name| name == "token_type_ids")
            }),
            cleans_up_spaces: cleans_up_spaces(settings, inner.get_model())?,
            sanitizes_messages: settings.get_or("sanitize_control_tokens", false)?,
            infilling_marker: infilling_marker.map(str::to_owned),
            template: self.template(special.variables())?,
            inner,
            post_processor,
        })
    }

    pub(super) fn template(self, variables: BTreeMap<String, Value>) -> Result<Option<Template>> {
        let source = self.template_source()?;
        let settings = || match source.gguf() {
            Some(metadata) => gguf::template_settings(metadata).map(Some),
            None => source.settings(SETTINGS),
        };
        Template::find(source, settings, variables)
    }
}

fn assemble(
    class: Class,
    model: Model,
    steps: Steps,
    described: &[NumberedToken],
    special: &SpecialTokens,
) -> tokenizers::Result<Pipeline> {
    let mut tokenizer = Pipeline::new(model);
    tokenizer.with_normalizer(steps.normalizer)?;
    tokenizer.with_pre_tokenizer(steps.pre_tokenizer).with_decoder(steps.decoder);
    if class == Class::Generic {
        tokenizer.add_tokens(described.iter().map(NumberedToken::to_added))?;
    }
    special.add_to(&mut tokenizer)?;
    if class == Class::Qwen2 {
        special.add_plainly_to(&mut tokenizer)?;
    }
    Ok(tokenizer)
}

/// Uses the tokenizer once, so that a damaged file panics while opening can still catch it.
fn trigger_panics(pipeline: &Pipeline, post_processor: &PostProcessorWrapper) -> Result<()> {
    let adds_special_tokens = false;
    pipeline.encode_fast("", adds_special_tokens).map_err(tokenizer_error)?;
    for second in [None, Some(Encoding::default())] {
        let adds_special_tokens = true;
        post_processor
            .process(Encoding::default(), second, adds_special_tokens)
            .map_err(tokenizer_error)?;
    }
    Ok(())
}

fn max_length(settings: &Settings) -> Result<Option<usize>> {
    let is_current = settings.values.contains_key("model_max_length");
    let length =
        settings.optional::<f64>(if is_current { "model_max_length" } else { "max_len" })?;
    Ok(length.filter(|&length| length <= MAX_FINITE_LENGTH).map(|length| length as usize))
}

/// BPE preserves a text's spaces, so transformers needs a second key before it removes any.
fn cleans_up_spaces(settings: &Settings, model: &Model) -> Result<bool> {
    const INSISTS: &str = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    Ok(settings.get_or("clean_up_tokenization_spaces", false)?
        && (!model.merges_pairs() || settings.get_or(INSISTS, false)?))
}
