//! Texts and pairs of texts, cut to the length that a model takes.

use std::ops::Range;

use serde::Deserialize;
use tokenizers::utils::truncation::truncate_encodings;
use tokenizers::{Encoding, PostProcessor, TruncationDirection, TruncationParams};

use super::{Tokenizer, failed};
use crate::Result;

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
    /// The bytes of its own text that each token stands for. Those put around the texts have none.
    pub(crate) offsets: Vec<Option<Range<usize>>>,
    pub(crate) tokens_cut: usize,
}

impl Tokenizer {
    pub(crate) fn set_truncation_side(&mut self, side: Side) {
        self.truncation_side = side;
    }

    /// As [`encode`](Self::encode), in `limit` tokens at most. The longer of a pair is cut first.
    pub(crate) fn encode_within(
        &self,
        text: &str,
        pair: Option<&str>,
        limit: usize,
    ) -> Result<Encoded> {
        let encode = |text| self.inner.encode(text, false).map_err(failed);
        let (first, mut second) = (encode(text)?, pair.map(encode).transpose()?);
        second.iter_mut().for_each(|second| second.set_type_ids(vec![1; second.len()]));
        let whole = first.len() + second.as_ref().map_or(0, Encoding::len);
        let processor = self.inner.get_post_processor();
        let added = processor.map_or(0, |processor| processor.added_tokens(pair.is_some()));
        let direction = match self.truncation_side {
            Side::Left => TruncationDirection::Left,
            Side::Right => TruncationDirection::Right,
        };
        let max_length = limit.saturating_sub(added);
        let rule = TruncationParams { max_length, direction, ..TruncationParams::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &rule).map_err(failed)?;
        second.iter_mut().chain([&mut first]).for_each(|kept| drop(kept.take_overflowing()));
        let joined = self.inner.post_process(first, second, true).map_err(failed)?;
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
            tokens_cut: whole.saturating_sub(max_length),
        })
    }
}
