//! `processing_kwargs`, the arguments with which sentence-transformers calls the tokenizer.

use std::num::NonZeroUsize;

use serde_json::json;

use crate::Result;
use crate::files::Settings;
use crate::text::chat::Ending;

const LENGTH_KEYS: [&str; 2] = ["max_length", "truncation"];
/// Padding is never computed, and the others only add to what the tokenizer returns.
const IGNORED_KEYS: [&str; 7] = [
    "padding",
    "padding_side",
    "pad_to_multiple_of",
    "return_tensors",
    "return_offsets_mapping",
    "return_special_tokens_mask",
    "verbose",
];

pub(super) struct Processing {
    pub(super) truncates: bool,
    /// It takes the place of the tokenizer's own limit.
    pub(super) max_length: Option<NonZeroUsize>,
    pub(super) adds_special_tokens: bool,
    pub(super) ending: Ending,
    /// Whether a message that is cut keeps the tokens that its template ends with.
    pub(super) keeps_suffix: bool,
}

impl Default for Processing {
    fn default() -> Self {
        Self {
            truncates: true,
            max_length: None,
            adds_special_tokens: true,
            ending: Ending::LastMessage,
            keeps_suffix: true,
        }
    }
}

impl Processing {
    pub(super) fn of_texts(settings: &Settings) -> Result<Self> {
        Self::read(settings, &["text", "common"], &["add_special_tokens"])
    }

    pub(super) fn of_messages(settings: &Settings) -> Result<Self> {
        let own_keys = ["add_generation_prompt", "restore_suffix"];
        Self::read(settings, &["common", "text", "chat_template"], &own_keys)
    }

    /// Each of the `sections` overrides those before it. Any other section is for images or audio,
    /// and is ignored.
    fn read(settings: &Settings, sections: &[&str], own_keys: &[&str]) -> Result<Self> {
        let mut merged = Settings { path: settings.path.clone(), values: Default::default() };
        for &name in sections {
            if name == "text" {
                merged.values.insert("truncation".to_owned(), json!(true));
            }
            merged.values.extend(settings.section(name)?.values);
        }
        merged.refuse_all_but(&[&LENGTH_KEYS[..], &IGNORED_KEYS, own_keys].concat())?;
        let truncates = match merged.values["truncation"].as_str() {
            None => merged.is_set("truncation"),
            Some("longest_first" | "only_first") => true,
            Some("do_not_truncate") => false,
            Some(_) => return Err(merged.unsupported("truncation")),
        };
        Ok(Self {
            truncates,
            max_length: merged.optional("max_length")?,
            adds_special_tokens: merged.get_or("add_special_tokens", true)?,
            ending: if merged.is_set("add_generation_prompt") {
                Ending::Reply
            } else {
                Ending::LastMessage
            },
            keeps_suffix: merged.is_set_or("restore_suffix", true),
        })
    }
}
