//! A file's list of tokens, their types, and which of them are special.

use super::keys;
use crate::Result;
use crate::files::gguf::Metadata;

/// The discriminants are GGUF's token type codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::text::tokenizer) enum TokenType {
    Normal = 1,
    Unknown = 2,
    /// Found in a text before it is split into words, and left out in decoding.
    Control = 3,
    /// Found as a control token is, but decoded as its text.
    UserDefined = 4,
    /// Fills a row of the embedding.
    Unused = 5,
    Byte = 6,
}

/// Tokens that end a reply. Files seldom name all of theirs, so llama.cpp knows these by their
/// text.
const ENDS: [&str; 18] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<eos>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    "<｜end▁of▁sentence｜>",
];

/// More of them, which count only as control tokens: `</s>` is also HTML, in Gemma's vocabulary and
/// Qwen's. The others pad or end a file in the training of models for code.
const ENDS_IF_CONTROL: [&str; 12] = [
    "</s>",
    "<|fim_pad|>",
    "<fim-pad>",
    "<fim_pad>",
    "<PAD>",
    "[PAD]",
    "<|fim_repo|>",
    "<|repo_name|>",
    "<fim-repo>",
    "<REPO>",
    "<reponame>",
    "<|file_sep|>",
];

const ENDS_OF_CODE: [&str; 3] = [
    "tokenizer.ggml.fim_pad_token_id",
    "tokenizer.ggml.fim_rep_token_id",
    "tokenizer.ggml.fim_sep_token_id",
];

/// Both lists are empty for a file with no tokenizer.
pub(super) struct Tokens<'a> {
    metadata: &'a Metadata,
    pub(super) texts: Vec<&'a [u8]>,
    pub(super) kinds: Vec<TokenType>,
}

impl TokenType {
    pub(super) fn is_special(self) -> bool {
        matches!(self, Self::Unknown | Self::Control)
    }

    fn of_code(code: i32) -> Option<Self> {
        use TokenType::*;
        let all = [Normal, Unknown, Control, UserDefined, Unused, Byte];
        all.into_iter().find(|&kind| kind as i32 == code)
    }
}

fn is_among(text: &[u8], list: &[&str]) -> bool {
    matches!(text.last(), Some(b'>' | b']')) && list.iter().any(|each| each.as_bytes() == text)
}

impl<'a> Tokens<'a> {
    pub(super) fn read(metadata: &'a Metadata) -> Result<Self> {
        let texts: Vec<&[u8]> = metadata.optional_list(keys::TOKENS)?.unwrap_or_default();
        let codes = metadata.optional_list(keys::TYPES)?;
        let codes = codes.unwrap_or_else(|| vec![TokenType::Normal as i32; texts.len()]);
        let mut tokens = Self { metadata, kinds: Vec::with_capacity(texts.len()), texts };
        tokens.require_one_each(keys::TYPES, codes.len())?;
        for (id, (text, code)) in tokens.texts.iter().zip(codes).enumerate() {
            let kind = TokenType::of_code(code).ok_or_else(|| {
                metadata.error(format_args!("{}[{id}]: expected 1 to 6, got {code}", keys::TYPES))
            })?;
            tokens.kinds.push(if text.is_empty() {
                TokenType::Unused
            } else if is_among(text, &ENDS) {
                TokenType::Control
            } else {
                kind
            });
        }
        Ok(tokens)
    }

    pub(super) fn require_one_each(&self, key: &str, length: usize) -> Result<()> {
        let count = self.texts.len();
        if length == count {
            return Ok(());
        }
        Err(self.metadata.error(format_args!("{key} has {length} entries for {count} tokens")))
    }

    /// The id at `key`, or else the one that SentencePiece has by default.
    pub(super) fn id(&self, key: &str) -> Result<Option<u32>> {
        let count = self.texts.len();
        match self.metadata.optional::<u32>(key)? {
            // Early converters wrote -1 for none.
            Some(u32::MAX) => Ok(None),
            Some(id) if count > 0 && id as usize >= count => {
                Err(self.metadata.error(format_args!("{key} = {id}, but there are {count} tokens")))
            }
            None if self.metadata.optional(keys::MODEL)? == Some(keys::SENTENCE_PIECE) => {
                let usual = [keys::UNKNOWN, keys::BOS, keys::EOS].iter().position(|&k| k == key);
                Ok(usual.filter(|&id| id < count).map(|id| id as u32))
            }
            id => Ok(id),
        }
    }

    /// The ids of all the tokens that end a reply, with the EOS token first.
    pub(super) fn ends(&self) -> Result<Vec<u32>> {
        let mut ends = Vec::new();
        for key in keys::ENDS.into_iter().chain(ENDS_OF_CODE) {
            ends.extend(self.id(key)?.filter(|id| !ends.contains(id)));
        }
        let named = ends.clone();
        // Where a reply ends in <|return|>, <|end|> ends only one of its messages.
        let has_messages = self.texts.contains(&&b"<|return|>"[..]);
        for (id, (text, &kind)) in (0..).zip(self.texts.iter().zip(&self.kinds)) {
            if kind == TokenType::Control
                && (is_among(text, &ENDS) || is_among(text, &ENDS_IF_CONTROL))
                && !(has_messages && text == b"<|end|>")
                && !named.contains(&id)
            {
                ends.push(id);
            }
        }
        Ok(ends)
    }
}
