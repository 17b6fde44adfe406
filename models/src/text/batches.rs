//! Runs many texts through a model, a batch at a time.

use std::cmp::Reverse;

use super::tokenizer::Encoded;
use crate::error::require;
use crate::{Batch, Config, Result};

/// A batch has about this many tokens, which bounds the memory.
const BATCH_TOKENS: usize = 8192;

/// A result for each of `texts`, in order. `run` gives one for each row of a batch.
pub(super) fn run_in_batches<T>(
    config: &Config,
    texts: &[Encoded],
    mut run: impl FnMut(&Batch) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    for (index, text) in texts.iter().enumerate() {
        require!(!text.ids.is_empty(), "{} has no tokens", name_of(index, texts));
    }
    // Texts of similar length are batched together, so that attention takes few launches.
    let mut order: Vec<_> = (0..texts.len()).collect();
    order.sort_by_key(|&index| Reverse(texts[index].ids.len()));
    let mut results = Vec::new();
    while let Some(&longest) = order.get(results.len()) {
        let indices =
            order[results.len()..].iter().take((BATCH_TOKENS / texts[longest].ids.len()).max(1));
        let rows = indices.clone().map(|&index| &texts[index]);
        let mut batch = Batch::new(&rows.clone().map(|text| &text.ids).collect::<Vec<_>>());
        if config.token_types > 0 {
            batch.set_types(rows.flat_map(|text| &text.type_ids).copied());
        }
        results.extend(indices.zip(run(&batch)?));
    }
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// What an error calls one of `texts`.
pub(super) fn name_of(index: usize, texts: &[Encoded]) -> String {
    if texts.len() == 1 { "the text".to_owned() } else { format!("text {}", index + 1) }
}
