//! Runs many texts through a model, a batch at a time.

use std::cmp::Reverse;

use super::tokenizer::Encoded;
use crate::error::require;
use crate::{Batch, Result};

/// A batch has about this many tokens, which bounds the memory.
const BATCH_TOKENS: usize = 8192;

/// A result for each of `texts`, in order. `run` gives one for each row of a batch.
pub(super) fn run_in_batches<T>(
    texts: &[Encoded],
    mut run: impl FnMut(&Batch) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    for (number, text) in (1..).zip(texts) {
        let name = if texts.len() == 1 { "the text".to_owned() } else { format!("text {number}") };
        require!(!text.ids.is_empty(), "{name} has no tokens");
    }
    // Texts of like length go together, so that attention takes few launches.
    let mut order: Vec<_> = (0..texts.len()).collect();
    order.sort_by_key(|&index| Reverse(texts[index].ids.len()));
    let mut results = Vec::new();
    while let Some(&longest) = order.get(results.len()) {
        let indices =
            order[results.len()..].iter().take((BATCH_TOKENS / texts[longest].ids.len()).max(1));
        let rows =
            indices.clone().map(|&index| (&texts[index].ids[..], &texts[index].type_ids[..]));
        results.extend(indices.zip(run(&Batch::with_types(rows))?));
    }
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
