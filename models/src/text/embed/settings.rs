//! The settings of the Transformer module and of the embedder as a whole.
//!
//! A key that sentence-transformers' `encode` passes on is used, known to change nothing, or
//! refused.

use std::num::NonZeroUsize;

use serde_json::{Map, Value, json};
use tensorhal::DType;

use super::modules::transformer_settings;
use super::processing::Processing;
use crate::Result;
use crate::files::{Settings, torch_dtype};
use crate::source::Source;

const USED: [&str; 5] = [
    "transformer_task",
    "modality_config",
    "module_output_name",
    "max_seq_length",
    "do_lower_case",
];
/// Each of these holds arguments for the tokenizer, the model or its configuration.
pub(super) const ARGUMENTS: [&str; 7] = [
    "processing_kwargs",
    "processor_kwargs",
    "tokenizer_args",
    "model_kwargs",
    "model_args",
    "config_kwargs",
    "config_args",
];
/// These are for speed, or for `encode_query` and `encode_document` alone.
const IGNORED_KEYS: [&str; 6] =
    ["unpad_inputs", "backend", "cache_dir", "query_length", "document_length", "query_expansion"];
/// Arguments of `from_pretrained` that sentence-transformers replaces with its own.
const HUB_ARGUMENTS: [&str; 6] =
    ["subfolder", "token", "cache_dir", "revision", "local_files_only", "trust_remote_code"];
/// Arguments of a model or its configuration that leave its last hidden state as it is.
const EXECUTION_ARGUMENTS: [&str; 9] = [
    "attn_implementation",
    "_attn_implementation",
    "device_map",
    "low_cpu_mem_usage",
    "use_safetensors",
    "add_pooling_layer",
    "use_cache",
    "output_hidden_states",
    "output_attentions",
];
const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];

/// `sentence_bert_config.json`
#[derive(Default)]
pub(super) struct TransformerSettings {
    /// They take the place of keys in `tokenizer_config.json`.
    pub(super) tokenizer_arguments: Map<String, Value>,
    pub(super) lowers_case: bool,
    pub(super) modality: Modality,
    pub(super) processing: Processing,
    pub(super) dtype: Option<DType>,
}

/// Whether texts go through the chat template.
#[derive(Clone, Copy, Default)]
pub(super) enum Modality {
    /// Only if the tokenizer has a template.
    #[default]
    Unstated,
    Text,
    /// Always, in the given form, or else in the one that the template suggests.
    Message(Option<ContentForm>),
}

/// How a chat template is given a message's content.
#[derive(Clone, Copy, Debug)]
pub(super) enum ContentForm {
    Text,
    Parts,
}

impl TransformerSettings {
    /// `model_settings` is the checkpoint's `config.json`.
    pub(super) fn read(source: &Source, model_settings: Option<&Settings>) -> Result<Self> {
        let Some((_, settings)) = transformer_settings(source)? else {
            return Ok(Self { modality: Modality::Text, ..Self::default() });
        };
        settings.refuse_all_but(&[&USED[..], &ARGUMENTS, &IGNORED_KEYS].concat())?;
        settings.refuse_unless::<String>("transformer_task", "feature-extraction")?;

        let mut tokenizer_arguments = arguments(&settings, "tokenizer_args", "processor_kwargs")?;
        if let Some(length) = settings.optional::<f64>("max_seq_length")? {
            if length < 1.0 {
                return Err(settings.unsupported("max_seq_length"));
            }
            tokenizer_arguments.values.entry("model_max_length").or_insert(json!(length));
        }
        let model_arguments = arguments(&settings, "model_args", "model_kwargs")?;
        let config_arguments = arguments(&settings, "config_args", "config_kwargs")?;
        refuse_model_overrides(&model_arguments, model_settings)?;
        refuse_model_overrides(&config_arguments, model_settings)?;
        let modality = modality(&settings)?;
        let processing = settings.section("processing_kwargs")?;
        Ok(Self {
            tokenizer_arguments: tokenizer_arguments.values,
            lowers_case: settings.is_set("do_lower_case"),
            modality,
            processing: match modality {
                Modality::Message(_) => Processing::of_messages(&processing)?,
                _ => Processing::of_texts(&processing)?,
            },
            dtype: dtype(&model_arguments)?.or(dtype(&config_arguments)?),
        })
    }
}

/// The arguments under a key that has two names, of which the older wins.
fn arguments(settings: &Settings, older: &str, newer: &str) -> Result<Settings> {
    let key = if settings.values.contains_key(older) { older } else { newer };
    let mut arguments = settings.section(key)?;
    arguments.values.retain(|key, _| !HUB_ARGUMENTS.contains(&key.as_str()));
    Ok(arguments)
}

/// The model is loaded from `config.json` alone, so an argument that would change it is refused.
fn refuse_model_overrides(arguments: &Settings, model_settings: Option<&Settings>) -> Result<()> {
    let changes_model = |&(key, value): &(&String, &Value)| {
        let stated = model_settings.and_then(|settings| settings.values.get(key));
        let is_for_training = key.contains("dropout") || key.ends_with("_pdrop");
        let is_known = EXECUTION_ARGUMENTS.iter().chain(&DTYPE_KEYS).any(|known| known == key);
        stated.unwrap_or(&Value::Null) != value && !is_for_training && !is_known
    };
    let refused = arguments.values.iter().find(changes_model);
    refused.map_or(Ok(()), |(key, _)| Err(arguments.unsupported(key)))
}

fn dtype(arguments: &Settings) -> Result<Option<DType>> {
    let Some(key) = DTYPE_KEYS.into_iter().find(|key| arguments.is_set(key)) else {
        return Ok(None);
    };
    match &*arguments.get::<String>(key)? {
        "auto" => Ok(None),
        "float" | "double" => Ok(Some(DType::F32)),
        "half" => Ok(Some(DType::F16)),
        name => torch_dtype::parse(name).map(Some).ok_or_else(|| arguments.unsupported(key)),
    }
}

/// Also checks that the module gives the last hidden state of each token.
fn modality(settings: &Settings) -> Result<Modality> {
    if !settings.values.contains_key("modality_config") {
        return Ok(Modality::Text);
    }
    settings.refuse_unless::<String>("module_output_name", "token_embeddings")?;
    let modalities = settings.section("modality_config")?;
    let is_message = modalities.is_set("message");
    if !is_message && !modalities.is_set("text") {
        return Err(settings.unsupported("modality_config"));
    }
    let entry = modalities.section(if is_message { "message" } else { "text" })?;
    entry.refuse_unless::<String>("method", "forward")?;
    let output = entry.one_or_more::<Value>("method_output_name")?;
    if output != Some(vec![json!("last_hidden_state")]) {
        return Err(entry.unsupported("method_output_name"));
    }
    if !is_message {
        return Ok(Modality::Text);
    }
    match entry.optional::<String>("format")?.as_deref() {
        None | Some("auto") => Ok(Modality::Message(None)),
        Some("flat") => Ok(Modality::Message(Some(ContentForm::Text))),
        Some("structured") => Ok(Modality::Message(Some(ContentForm::Parts))),
        Some(_) => Err(entry.unsupported("format")),
    }
}

/// `config_sentence_transformers.json`
#[derive(Default)]
pub(super) struct EmbedderSettings {
    /// It comes before each text.
    pub(super) prompt: String,
    pub(super) truncate_dim: Option<NonZeroUsize>,
}

impl EmbedderSettings {
    pub(super) fn read(settings: &Settings) -> Result<Self> {
        Ok(Self {
            prompt: default_prompt(settings)?,
            truncate_dim: settings.optional("truncate_dim")?,
        })
    }
}

fn default_prompt(settings: &Settings) -> Result<String> {
    let Some(name) = settings.optional::<String>("default_prompt_name")? else {
        return Ok(String::new());
    };
    let prompts = settings.section("prompts")?;
    // Every embedder has these two, which are empty unless it says otherwise.
    if !prompts.values.contains_key(&name) && !matches!(&*name, "query" | "document") {
        return Err(settings.error(format_args!("default_prompt_name {name:?} is not in prompts")));
    }
    prompts.get_or(&name, String::new())
}
