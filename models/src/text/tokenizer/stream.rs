//! Decoding tokens as they come.

use std::mem;

use super::steps::is_byte_token;
use super::{SPACES_TO_CLEAN_UP, Tokenizer};
use crate::Result;

/// Enough tokens for the bytes of one character, and for the spacing of what follows.
const TOKENS_KEPT: usize = 4;

impl Tokenizer {
    /// Decodes tokens as they come.
    pub fn stream(&self) -> TextStream<'_> {
        self.stream_after(&[])
    }

    /// Decodes the tokens that continue `prompt` as they come. The result is the text of the prompt
    /// and the new tokens together, minus the prompt's own text, so a space between the two is
    /// kept.
    pub fn stream_after(&self, prompt: &[u32]) -> TextStream<'_> {
        TextStream {
            tokenizer: self,
            tokens: prompt.to_vec(),
            settled: prompt.len(),
            ends_mid_character: false,
            uncleaned: String::new(),
        }
    }
}

/// Text that is decoded a token at a time, from [`Tokenizer::stream`].
#[derive(Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The last tokens whose text was given, and then those that are held back.
    tokens: Vec<u32>,
    settled: usize,
    /// If so, the last character of the settled tokens is still to be given.
    ends_mid_character: bool,
    /// Text from which a space may yet be cleaned up.
    uncleaned: String,
}

impl TextStream<'_> {
    /// The text that `token` completes. Whatever the next token could change is held back, such as
    /// a character whose bytes are still to come.
    pub fn push(&mut self, token: u32) -> Result<String> {
        let Some(spelling) = self.tokenizer.spelling(token) else { return Ok(String::new()) };
        self.tokens.push(token);
        // A run of tokens such as <0xE4> is decoded as a whole: one stray byte spoils all of it.
        if is_byte_token(&spelling) {
            return Ok(String::new());
        }
        let mut text = self.pending()?;
        self.ends_mid_character = text.ends_with(char::REPLACEMENT_CHARACTER);
        if self.ends_mid_character {
            text.pop();
        }
        self.tokens.drain(..self.tokens.len().saturating_sub(TOKENS_KEPT));
        self.settled = self.tokens.len();
        Ok(if self.tokenizer.cleans_up_spaces { self.clean_up(&text) } else { text })
    }

    /// Whatever has been held back.
    pub fn finish(self) -> Result<String> {
        let pending = self.pending()?;
        Ok(self.tokenizer.cleaned(self.uncleaned + &pending))
    }

    fn pending(&self) -> Result<String> {
        let before = self.tokenizer.decode_raw(&self.tokens[..self.settled])?;
        let given = before.chars().count().saturating_sub(self.ends_mid_character.into());
        Ok(self.tokenizer.decode_raw(&self.tokens)?.chars().skip(given).collect())
    }

    /// Applies `clean_up_tokenization_spaces` to the text that is final. No pattern can match
    /// across a character that is in none of the patterns, so text is final up to the last such
    /// character.
    fn clean_up(&mut self, text: &str) -> String {
        let settled =
            text.trim_end_matches(|each| SPACES_TO_CLEAN_UP.iter().any(|rule| rule.contains(each)));
        if settled.is_empty() {
            self.uncleaned += text;
            return String::new();
        }
        let earlier = mem::replace(&mut self.uncleaned, text[settled.len()..].to_owned());
        self.tokenizer.cleaned(earlier + settled)
    }
}
