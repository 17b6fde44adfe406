//! Encoding without the post-processor's special tokens, since a chat template adds its own.

use std::ops::ControlFlow;

use super::pieces::PIECE_BYTES;
use super::{Encoded, Side, Tokenizer};
use crate::Result;
use crate::error::require;
use crate::text::chat::Ending;
use crate::text::message::{Extras, Message};

impl Tokenizer {
    pub(in crate::text) fn encode_without_special_tokens(&self, text: &str) -> Result<Vec<u32>> {
        let limit = self.context_length.filter(|_| text.len() > PIECE_BYTES).unwrap_or(usize::MAX);
        let mut ids = Vec::new();
        self.for_each_token(text, |token| {
            ids.push(token.id);
            if ids.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        require!(
            ids.len() <= limit,
            "the prompt is too long: its {} bytes have more tokens than the model's context of \
             {limit}",
            text.len()
        );
        Ok(ids)
    }

    pub(in crate::text) fn encode_messages(
        &self,
        messages: &[Message],
        extras: &Extras,
        ending: Ending,
    ) -> Result<Vec<u32>> {
        self.encode_without_special_tokens(&self.render_to_encode(messages, extras, ending)?)
    }

    pub(in crate::text) fn render_to_encode(
        &self,
        messages: &[Message],
        extras: &Extras,
        ending: Ending,
    ) -> Result<String> {
        if self.sanitizes_messages {
            self.refuse_control_tokens(messages)?;
        }
        self.template()?.render(messages, extras, ending)
    }

    /// transformers would encode such a token as plain text, which is not implemented here.
    fn refuse_control_tokens(&self, messages: &[Message]) -> Result<()> {
        let added = self.inner.get_added_vocabulary().get_vocab().keys();
        for token in added.filter(|token| !token.trim().is_empty()) {
            require!(
                !messages.iter().any(|message| message.content.contains(token)),
                "a message has the token {token:?}, and sanitize_control_tokens is not supported"
            );
        }
        Ok(())
    }

    /// Truncates `ids` to `limit` tokens, as a model's input without offsets.
    pub(in crate::text) fn truncate_ids(&self, mut ids: Vec<u32>, limit: usize) -> Encoded {
        let tokens_cut = ids.len().saturating_sub(limit);
        match self.truncation_side {
            Side::Left => drop(ids.drain(..tokens_cut)),
            Side::Right => ids.truncate(limit),
        }
        Encoded { type_ids: vec![0; ids.len()], offsets: Vec::new(), ids, tokens_cut }
    }
}
