//! A checkpoint's tokenizer.

mod class;
mod encode;
mod export;
mod files;
mod gguf;
mod model;
mod open;
mod pieces;
mod post_processor;
mod special;
mod steps;
mod stream;
#[cfg(test)]
mod tests;
mod truncate;
mod vocabulary;

use std::collections::BTreeMap;

use tokenizers::{Decoder, Encoding, PostProcessor, PostProcessorWrapper, Token};

pub(crate) use files::TokenizerFiles;
pub(crate) use gguf::generation_settings;
pub use stream::TextStream;
pub(crate) use truncate::{Encoded, Side};

use super::chat::{Ending, Template};
use super::message::{Conversation, Extras, Message};
use crate::{Error, Result};
use model::{Model, Pipeline};

/// Marks the position of the text among the post-processor's special tokens.
const TEXT_PLACEHOLDER: u32 = u32::MAX;

/// Turns text into tokens and back as transformers' `AutoTokenizer` does, from
/// [`Checkpoint::tokenizer`](crate::Checkpoint::tokenizer). It never pads or truncates, whatever
/// its files say.
///
/// ```
/// let tokenizer = tensorhal_models::Checkpoint::open("tests/fixtures/chat")?.tokenizer()?;
/// assert_eq!(tokenizer.decode(&tokenizer.encode("Hello, 世界")?)?, "Hello, 世界");
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Tokenizer {
    /// All but the post-processor, which would otherwise run on each piece of a text.
    inner: Pipeline,
    post_processor: PostProcessorWrapper,
    max_length: Option<usize>,
    context_length: Option<usize>,
    /// Transformers' `all_special_ids`, which leaves out added tokens that no setting names.
    special_ids: Vec<u32>,
    /// By names such as `bos_token`.
    named_ids: BTreeMap<String, u32>,
    truncation_side: Side,
    gives_type_ids: bool,
    cleans_up_spaces: bool,
    sanitizes_messages: bool,
    /// Code Llama's `fill_token`. Transformers rearranges a text that contains it for infilling,
    /// and here such a text is refused.
    infilling_marker: Option<String>,
    template: Option<Template>,
}

fn tokenizer_error(error: tokenizers::Error) -> Error {
    Error::input(format!("the tokenizer failed: {error}"))
}

impl Tokenizer {
    /// Makes encoding fail early on a huge input: a text or a rendered chat of over 64 KiB is
    /// refused as soon as it has more than `tokens` tokens. A shorter one is always encoded in
    /// full, however many tokens it has.
    #[must_use]
    pub fn with_context_length(self, tokens: usize) -> Self {
        Self { context_length: Some(tokens), ..self }
    }

    /// Transformers' `model_max_length`, if there is one.
    pub(crate) fn max_length(&self) -> Option<usize> {
        self.max_length
    }

    /// A token as the vocabulary spells it.
    pub(crate) fn token_text(&self, token: u32) -> Option<String> {
        let own = match self.inner.get_model() {
            Model::Gguf(vocabulary) => vocabulary.spelling(token),
            Model::HuggingFace(_) => None,
        };
        own.or_else(|| self.inner.id_to_token(token))
    }

    pub(super) fn is_special(&self, token: u32) -> bool {
        self.special_ids.contains(&token)
    }

    /// Whether a token is one that [`decode`](Self::decode) leaves out, or that a setting names.
    pub(super) fn is_control(&self, token: u32) -> bool {
        self.is_special(token) || self.spelling(token).is_none()
    }

    /// The source of its default chat template.
    pub(super) fn chat_template(&self) -> Option<&str> {
        self.template.as_ref()?.default_text()
    }

    pub(super) fn decoder(&self) -> Option<&tokenizers::DecoderWrapper> {
        self.inner.get_decoder()
    }

    /// The tokens of `text`, with those that the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let framed = self.post_processor_ids()?;
        let bare = self.encode_without_special_tokens(text)?;
        let parts = framed.chunks(1).map(|id| if id == [TEXT_PLACEHOLDER] { &bare } else { id });
        Ok(parts.flatten().copied().collect())
    }

    /// The post-processor's tokens around [`TEXT_PLACEHOLDER`]. Running it on the real text would
    /// need an `Encoding`, which is large.
    fn post_processor_ids(&self) -> Result<Vec<u32>> {
        let placeholder =
            Encoding::from_tokens(vec![Token::new(TEXT_PLACEHOLDER, String::new(), (0, 0))], 0);
        let adds_special_tokens = true;
        Ok(self
            .post_processor
            .process(placeholder, None, adds_special_tokens)
            .map_err(tokenizer_error)?
            .get_ids()
            .to_vec())
    }

    /// The prompt that asks for a reply to `messages`: their [transcript](Self::render_transcript),
    /// and the opening of the assistant's turn.
    pub fn render_chat(&self, messages: &[Message]) -> Result<String> {
        self.template()?.render(messages, &Extras::default(), Ending::Reply)
    }

    /// Renders `messages` with the model's chat template. Their text is never run as template code.
    pub fn render_transcript(&self, messages: &[Message]) -> Result<String> {
        self.template()?.render(messages, &Extras::default(), Ending::LastMessage)
    }

    pub(super) fn template(&self) -> Result<&Template> {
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
        Ok(self.cleaned(self.decode_raw(tokens)?))
    }

    fn decode_raw(&self, tokens: &[u32]) -> Result<String> {
        let spellings: Vec<_> = tokens.iter().filter_map(|&token| self.spelling(token)).collect();
        match self.decoder() {
            Some(decoder) => decoder.decode(spellings).map_err(tokenizer_error),
            None => Ok(spellings.join(" ")),
        }
    }

    /// A token as the decoder gets it, unless it is left out.
    fn spelling(&self, token: u32) -> Option<String> {
        let added = self.inner.get_added_vocabulary();
        self.token_text(token).filter(|spelling| !added.is_special_token(spelling))
    }

    /// Applies `clean_up_tokenization_spaces`.
    fn cleaned(&self, text: String) -> String {
        let rules = SPACES_TO_CLEAN_UP.iter().filter(|_| self.cleans_up_spaces);
        rules.fold(text, |text, spaced| text.replace(spaced, spaced.trim()))
    }
}

const SPACES_TO_CLEAN_UP: [&str; 10] =
    [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];
