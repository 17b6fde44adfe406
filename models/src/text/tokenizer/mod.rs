//! A checkpoint's `tokenizer.json`.

mod bare;
mod cut;
mod stream;

use std::panic;

use serde_json::{Map, Value};
use tokenizers::normalizers::{Lowercase, NormalizerWrapper, Sequence};

pub(crate) use cut::{Encoded, Side};
pub use stream::TextStream;

use super::chat::{Ending, Template};
use super::message::{Conversation, Extras, Message};
use crate::error::InFile;
use crate::files::{Settings, read_text};
use crate::source::Source;
use crate::{Error, Result};

/// Where a checkpoint's tokenizer is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenizerFiles<'a> {
    pub(crate) model: &'a Source,
}

/// Turns text into tokens and back, from [`Checkpoint::tokenizer`](crate::Checkpoint::tokenizer). It never pads or cuts, whatever
/// its file says.
///
/// ```
/// let tokenizer = tensorhal_models::Checkpoint::open("tests/fixtures/chat")?.tokenizer()?;
/// assert_eq!(tokenizer.decode(&tokenizer.encode("Hello, 世界")?)?, "Hello, 世界");
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    max_length: Option<usize>,
    truncation_side: Side,
    gives_type_ids: bool,
    template: Option<Template>,
}

fn failed(error: tokenizers::Error) -> Error {
    Error::input(format!("the tokenizer failed: {error}"))
}

impl TokenizerFiles<'_> {
    pub(crate) fn open(self) -> Result<Tokenizer> {
        self.open_with(&Map::new())
    }

    /// `overrides` are the keyword arguments of `AutoTokenizer.from_pretrained`.
    pub(crate) fn open_with(self, overrides: &Map<String, Value>) -> Result<Tokenizer> {
        let source = self.model;
        let path = source.require("tokenizer.json")?;
        let text = read_text(&path)?;
        // The tokenizers crate panics at some damaged files, in reading them or at their first use.
        let parsed =
            panic::catch_unwind(|| parse(&text)).unwrap_or_else(|_| Err("it is damaged".into()));
        let (inner, own_limit) = parsed.in_file(&path)?;
        let settings = source.settings("tokenizer_config.json")?;
        let mut settings = settings.unwrap_or(Settings { path, values: Map::new() });
        settings.values.extend(overrides.clone());
        let older = source.settings("special_tokens_map.json")?;
        let entries = older.iter().chain([&settings]).flat_map(|settings| &settings.values);
        let special_tokens =
            entries.filter(|(key, _)| key.ends_with("_token")).filter_map(|(key, value)| {
                Some((key.clone(), value.get("content").unwrap_or(value).clone()))
            });
        let special_tokens = special_tokens.filter(|(_, token)| token.is_string()).collect();
        // No limit is written as an enormous number.
        let max_length = settings.optional::<f64>("model_max_length")?;
        let inputs = settings.optional::<Vec<String>>("model_input_names")?;
        Ok(Tokenizer {
            inner,
            max_length: max_length.map(|length| length as usize).or(own_limit),
            truncation_side: settings.get_or("truncation_side", Side::Right)?,
            gives_type_ids: inputs.is_none_or(|names| names.contains(&"token_type_ids".into())),
            template: Template::find(source, special_tokens)?,
        })
    }
}

/// A tokenizer that has been used once, and the length at which its file would have cut texts.
fn parse(text: &str) -> tokenizers::Result<(tokenizers::Tokenizer, Option<usize>)> {
    let mut tokenizer: tokenizers::Tokenizer = text.parse()?;
    let own_limit = tokenizer.get_truncation().map(|truncation| truncation.max_length);
    tokenizer.with_padding(None).with_truncation(None)?.encode_fast("", true)?;
    Ok((tokenizer, own_limit))
}

impl Tokenizer {
    /// Transformers' `model_max_length`, if there is one.
    pub(crate) fn max_length(&self) -> Option<usize> {
        self.max_length
    }

    /// A token as the vocabulary spells it.
    pub(crate) fn token_text(&self, token: u32) -> Option<String> {
        self.inner.id_to_token(token)
    }

    pub(super) fn is_special(&self, token: u32) -> bool {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&token).is_some_and(|token| token.special)
    }

    /// The source of its default chat template.
    pub(super) fn chat_template(&self) -> Option<&str> {
        self.template.as_ref()?.default_text()
    }

    pub(super) fn decoder(&self) -> Option<&tokenizers::DecoderWrapper> {
        self.inner.get_decoder()
    }

    /// Lowers the case of texts as sentence-transformers does: once special tokens have been found.
    pub(crate) fn lower_case(&mut self) -> Result<()> {
        let own = self.inner.get_normalizer().cloned();
        let steps = [NormalizerWrapper::from(Lowercase)].into_iter().chain(own).collect();
        self.inner.with_normalizer(Some(Sequence::new(steps))).map(drop).map_err(failed)
    }

    /// The tokens of `text`, with those that the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, true).map_err(failed)?.get_ids().to_vec())
    }

    /// The prompt that asks for a reply to `messages`: their [transcript](Self::render_transcript),
    /// and the opening of the assistant's turn.
    pub fn render_chat(&self, messages: &[Message]) -> Result<String> {
        self.template()?.render(messages, &Extras::default(), Ending::Reply)
    }

    /// `messages` as the model's chat template sets them out. Their text is only ever data to it.
    pub fn render_transcript(&self, messages: &[Message]) -> Result<String> {
        self.template()?.render(messages, &Extras::default(), Ending::LastMessage)
    }

    fn template(&self) -> Result<&Template> {
        self.template.as_ref().ok_or_else(|| Error::input("this model has no chat template"))
    }

    /// The tokens of [`render_chat`](Self::render_chat).
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode_chat_with(messages, &Extras::default())
    }

    /// As [`encode_chat`](Self::encode_chat), with the conversation's tools, documents and other
    /// variables for the template.
    pub fn encode_conversation(&self, conversation: &Conversation) -> Result<Vec<u32>> {
        self.encode_chat_with(&conversation.messages, &conversation.extras)
    }

    pub(super) fn encode_chat_with(
        &self,
        messages: &[Message],
        extras: &Extras,
    ) -> Result<Vec<u32>> {
        self.encode_messages(messages, extras, Ending::Reply)
    }

    /// The text of `tokens`, without special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failed)
    }
}
