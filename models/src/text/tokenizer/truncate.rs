//! Texts and pairs of texts, truncated to the length that a model takes.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use serde::Deserialize;
use tokenizers::{Encoding, PostProcessor, Token};

use super::{Tokenizer, tokenizer_error};
use crate::Result;
use crate::error::require;

/// The end of a text that is cut away.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Side {
    Left,
    Right,
}

/// A model's input for one text or pair.
#[derive(Clone, Debug)]
pub(crate) struct Encoded {
    pub(crate) ids: Vec<u32>,
    /// All zero if transformers would give the model none.
    pub(crate) type_ids: Vec<u32>,
    /// Each token's byte range in its own text. The special tokens that the post-processor adds
    /// have none.
    pub(crate) offsets: Vec<Option<Range<usize>>>,
    pub(crate) tokens_cut: usize,
}

/// The tokens that survive truncation, of a text that has `count` in all.
struct KeptTokens {
    tokens: VecDeque<Token>,
    count: usize,
}

impl KeptTokens {
    fn drop_beyond(&mut self, room: usize, side: Side) {
        match side {
            Side::Left => drop(self.tokens.drain(..self.tokens.len().saturating_sub(room))),
            Side::Right => self.tokens.truncate(room),
        }
    }

    fn truncate_to(mut self, room: usize, side: Side) -> Encoding {
        self.drop_beyond(room, side);
        Encoding::from_tokens(self.tokens.into(), 0)
    }
}

impl Tokenizer {
    /// As [`encode`](Self::encode), in `limit` tokens at most. The longer of a pair is cut first.
    pub(crate) fn encode_truncated(
        &self,
        text: &str,
        pair: Option<&str>,
        limit: usize,
    ) -> Result<Encoded> {
        let room = limit.saturating_sub(self.post_processor.added_tokens(pair.is_some()));
        let first = self.keep(text, room)?;
        let second = pair.map(|text| self.keep(text, room)).transpose()?;
        let second_count = second.as_ref().map_or(0, |second| second.count);
        let tokens_cut = (first.count + second_count).saturating_sub(room);
        // Every text would get the same result.
        require!(
            room > 0 || tokens_cut == 0,
            "a limit of {limit} tokens leaves no room for text beside the special tokens; check the \
             model's max_seq_length and the tokenizer's model_max_length"
        );

        // The shorter text may have up to half of the room, and the longer has the rest.
        let for_shorter = first.count.min(second_count).min(room / 2);
        let for_first = if first.count <= second_count { for_shorter } else { room - for_shorter };
        let first = first.truncate_to(for_first, self.truncation_side);
        let second =
            second.map(|second| second.truncate_to(room - for_first, self.truncation_side));
        let adds_special_tokens = true;
        let joined = self
            .post_processor
            .process(first, second, adds_special_tokens)
            .map_err(tokenizer_error)?;
        let spans = joined.get_offsets().iter().zip(joined.get_special_tokens_mask());
        Ok(Encoded {
            ids: joined.get_ids().to_vec(),
            type_ids: if self.gives_type_ids {
                joined.get_type_ids().to_vec()
            } else {
                vec![0; joined.len()]
            },
            offsets: spans
                .map(|(&(start, end), &added)| (added == 0).then_some(start..end))
                .collect(),
            tokens_cut,
        })
    }

    /// Holds no more than `room` tokens, however long the text is.
    fn keep(&self, text: &str, room: usize) -> Result<KeptTokens> {
        let mut kept = KeptTokens { tokens: VecDeque::new(), count: 0 };
        self.for_each_token(text, |token| {
            kept.tokens.push_back(token);
            kept.count += 1;
            kept.drop_beyond(room, self.truncation_side);
            ControlFlow::Continue(())
        })?;
        Ok(kept)
    }
}
