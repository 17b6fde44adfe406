//! Decoding tokens as they come.

use super::Tokenizer;
use crate::Result;

impl Tokenizer {
    /// Decodes tokens as they come.
    pub fn stream(&self) -> TextStream<'_> {
        self.stream_after(&[])
    }

    /// Decodes the tokens that continue `prompt` as they come. Their text is that of the prompt and
    /// them together, less that of the prompt, so a space between the two is kept.
    pub fn stream_after(&self, prompt: &[u32]) -> TextStream<'_> {
        TextStream { tokenizer: self, tokens: prompt.to_vec(), settled: prompt.len() }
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
