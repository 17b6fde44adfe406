//! A checkpoint's `tokenizer.json`.

use std::panic;

use tokenizers::{Encoding, PostProcessor, TruncationParams};

use super::chat::{Message, Template};
use crate::error::InFile;
use crate::files::read_text;
use crate::source::Source;
use crate::{Error, Result};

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
    /// The length at which its file would have cut texts.
    pub(super) own_limit: Option<usize>,
    template: Option<Template>,
}

fn failed(error: tokenizers::Error) -> Error {
    Error::input(format!("the tokenizer failed: {error}"))
}

impl Tokenizer {
    pub(crate) fn open(source: &Source) -> Result<Self> {
        let path = source.require("tokenizer.json")?;
        let text = read_text(&path)?;
        // The tokenizers crate panics at some damaged files, in reading them or at their first use.
        let parsed =
            panic::catch_unwind(|| parse(&text)).unwrap_or_else(|_| Err("it is damaged".into()));
        let (inner, own_limit) = parsed.in_file(&path)?;
        Ok(Tokenizer { inner, own_limit, template: Template::find(source)? })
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
    /// The tokens of `text`, with those that the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, true).map_err(failed)?.get_ids().to_vec())
    }

    /// As [`encode`](Self::encode), with the text cut so that there are `limit` tokens at most, and
    /// the number that were cut.
    pub(super) fn encode_within(&self, text: &str, limit: usize) -> Result<(Vec<u32>, usize)> {
        let mut encoding: Encoding = self.inner.encode_fast(text, false).map_err(failed)?;
        let added = self.inner.get_post_processor().map_or(0, |added| added.added_tokens(false));
        let room = limit.saturating_sub(added);
        let cut = encoding.len().saturating_sub(room);
        encoding.truncate(room, 0, TruncationParams::default().direction);
        encoding.take_overflowing();
        Ok((self.inner.post_process(encoding, None, true).map_err(failed)?.get_ids().to_vec(), cut))
    }

    /// The prompt that asks for a reply to `messages`: their [transcript](Self::render_transcript),
    /// and the opening of the assistant's turn.
    pub fn render_chat(&self, messages: &[Message]) -> Result<String> {
        self.template()?.render(messages, true)
    }

    /// `messages` as the model's chat template sets them out. Their text is only ever data to it.
    pub fn render_transcript(&self, messages: &[Message]) -> Result<String> {
        self.template()?.render(messages, false)
    }

    fn template(&self) -> Result<&Template> {
        self.template.as_ref().ok_or_else(|| Error::input("this model has no chat template"))
    }

    /// The tokens of [`render_chat`](Self::render_chat).
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        // The template adds the special tokens itself.
        let encoding = self.inner.encode_fast(self.render_chat(messages)?, false);
        Ok(encoding.map_err(failed)?.get_ids().to_vec())
    }

    /// The text of `tokens`, without special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failed)
    }

    /// Decodes tokens as they come.
    pub fn stream(&self) -> TextStream<'_> {
        TextStream { tokenizer: self, tokens: Vec::new(), settled: 0 }
    }
}

/// Text that is decoded a token at a time, from [`Tokenizer::stream`].
#[derive(Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens whose text was given last, which the spacing of what follows depends on, and then
    /// those that are held back.
    tokens: Vec<u32>,
    settled: usize,
}

impl TextStream<'_> {
    /// The text that `token` completes. It is empty while a character's bytes are still to come.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.tokens.push(token);
        let text = self.pending()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.tokens.drain(..self.settled);
        self.settled = self.tokens.len();
        Ok(text)
    }

    /// Whatever has been held back.
    pub fn finish(self) -> Result<String> {
        self.pending()
    }

    fn pending(&self) -> Result<String> {
        let before = self.tokenizer.decode(&self.tokens[..self.settled])?;
        let after = self.tokenizer.decode(&self.tokens)?;
        Ok(after.chars().skip(before.chars().count()).collect())
    }
}
