//! Tokens without those that the tokenizer puts around a text, as a chat template adds its own.

use super::{Encoded, Side, Tokenizer, failed};
use crate::Result;
use crate::text::chat::Ending;
use crate::text::message::{Extras, Message};

impl Tokenizer {
    pub(in crate::text) fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(failed)?.get_ids().to_vec())
    }

    pub(in crate::text) fn encode_messages(
        &self,
        messages: &[Message],
        extras: &Extras,
        ending: Ending,
    ) -> Result<Vec<u32>> {
        self.encode_bare(&self.template()?.render(messages, extras, ending)?)
    }

    /// Bare tokens as a model's input, in `limit` tokens at most. Their offsets are left out.
    pub(in crate::text) fn cut(&self, mut ids: Vec<u32>, limit: usize) -> Encoded {
        let tokens_cut = ids.len().saturating_sub(limit);
        match self.truncation_side {
            Side::Left => drop(ids.drain(..tokens_cut)),
            Side::Right => ids.truncate(limit),
        }
        Encoded { type_ids: vec![0; ids.len()], offsets: Vec::new(), ids, tokens_cut }
    }
}
