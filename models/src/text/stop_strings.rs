//! Finding stop strings in tokens, as transformers' `StopStringCriteria` does.
//!
//! A string counts if it ends within the newest token. It may begin in the prompt, and may spell a
//! special token. Bytes are compared, because a token may hold part of a character.

use serde_json::Value;
use tokenizers::Decoder;

use crate::error::require;
use crate::{Error, Result, Tokenizer};

#[derive(Debug)]
pub(super) struct StopStrings<'a> {
    strings: Vec<String>,
    longest: usize,
    tokenizer: &'a Tokenizer,
    encoding: ByteEncoding,
    /// The last bytes before the next token.
    tail: Vec<u8>,
}

/// How a vocabulary spells bytes that are not text.
#[derive(Clone, Copy, Debug)]
enum ByteEncoding {
    /// Each byte is a printable character, as in GPT-2.
    ByteLevel,
    /// As `<0x0A>`.
    ByteFallback,
    TextOnly,
}

impl<'a> StopStrings<'a> {
    pub(super) fn new(
        strings: &[String],
        tokenizer: &'a Tokenizer,
        prompt: &[u32],
    ) -> Result<Self> {
        require!(!strings.iter().any(String::is_empty), "a stop string cannot be empty");
        let decoder = serde_json::to_value(tokenizer.decoder()).map_err(Error::input)?;
        let longest = strings.iter().map(String::len).max().unwrap_or(0);
        let encoding = ByteEncoding::of(&decoder);
        let mut found =
            Self { strings: strings.to_vec(), longest, tokenizer, encoding, tail: Vec::new() };
        for &token in &prompt[prompt.len().saturating_sub(longest)..] {
            found.tail.extend(found.bytes_of(token)?);
        }
        Ok(found)
    }

    /// Takes the next token, and tells whether a string ends in it.
    pub(super) fn push_token(&mut self, token: u32) -> Result<bool> {
        if self.strings.is_empty() {
            return Ok(false);
        }
        self.tail.drain(..self.tail.len().saturating_sub(self.longest));
        let start = self.tail.len();
        self.tail.extend(self.bytes_of(token)?);
        let mut texts = (start..self.tail.len()).map(|last| &self.tail[..=last]);
        Ok(texts.any(|text| self.strings.iter().any(|string| text.ends_with(string.as_bytes()))))
    }

    fn bytes_of(&self, token: u32) -> Result<Vec<u8>> {
        // A model may have more rows than its tokenizer has tokens.
        let Some(piece) = self.tokenizer.token_text(token) else { return Ok(Vec::new()) };
        if let Some(bytes) = self.encoding.bytes_of(&piece) {
            return Ok(bytes);
        }
        let Some(decoder) = self.tokenizer.decoder() else { return Ok(format!(" {piece}").into()) };
        // A decoder drops the space before its first token, so another goes first.
        let text = decoder.decode(vec!["a".to_owned(), piece]).map_err(Error::input)?;
        Ok(text.strip_prefix('a').unwrap_or(&text).into())
    }
}

impl ByteEncoding {
    fn of(decoder: &Value) -> Self {
        if has_step(decoder, "ByteFallback") {
            Self::ByteFallback
        } else if has_step(decoder, "ByteLevel") {
            Self::ByteLevel
        } else {
            Self::TextOnly
        }
    }

    fn bytes_of(self, piece: &str) -> Option<Vec<u8>> {
        match self {
            Self::ByteLevel => piece.chars().map(byte_level).collect(),
            Self::ByteFallback => {
                let digits = piece.strip_prefix("<0x")?.strip_suffix('>')?;
                Some(vec![u8::from_str_radix(digits, 16).ok()?])
            }
            Self::TextOnly => None,
        }
    }
}

fn has_step(decoder: &Value, kind: &str) -> bool {
    let mut steps = decoder["decoders"].as_array().into_iter().flatten();
    decoder["type"] == kind || steps.any(|step| has_step(step, kind))
}

/// Printable bytes stand for themselves, and the others take the characters from U+0100 in order.
fn byte_level(character: char) -> Option<u8> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    match u8::try_from(character) {
        Ok(byte) => Some(byte).filter(is_printable),
        Err(_) => (0..=u8::MAX).filter(|byte| !is_printable(byte)).nth(character as usize - 0x100),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_stands_for_the_bytes_that_its_decoder_reads_in_it() {
        let steps = json!([{"type": "Replace"}, {"type": "ByteFallback"}, {"type": "Fuse"}]);
        let fallback = ByteEncoding::of(&json!({"type": "Sequence", "decoders": steps}));
        assert_eq!(fallback.bytes_of("<0xC3>"), Some(vec![0xc3]));
        assert_eq!(fallback.bytes_of("▁cat"), None);
        let level = ByteEncoding::of(&json!({"type": "ByteLevel"}));
        assert_eq!(level.bytes_of("ĠaĊÃŃ"), Some(b" a\n\xc3\xad".to_vec()));
        assert_eq!(level.bytes_of("<｜end｜>"), None);
        assert_eq!(ByteEncoding::of(&json!({"type": "Metaspace"})).bytes_of("<0xC3>"), None);
    }
}
