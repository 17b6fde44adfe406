//! Examples from padded rows of tokens and labels, as transformers takes them.

use std::path::Path;

use tensorhal::DType;

use super::examples::{DEFAULT_BATCH, Examples, check_trainable};
use crate::error::{InFile, require};
use crate::files::Stored;
use crate::transformer::{Sequence, check_length};
use crate::{Batch, Config, Error, Result, TensorFile};

/// Transformers' label for a token that is not to be learned.
const IGNORED: i64 = -100;
/// Up to this many rows of tensors are taken to be one batch.
const MAX_SINGLE_BATCH: usize = 64;

impl Examples {
    /// Reads a [file of tensors](TensorFile) named `input_ids`, `labels` and optionally
    /// `attention_mask`, as [`from_tokens`](Self::from_tokens) takes them.
    pub fn open(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        check_trainable(config)?;
        let path = path.as_ref();
        Self::from_file(TensorFile::open(path)?, config).in_file(path)
    }

    fn from_file(TensorFile(mut tensors): TensorFile, config: &Config) -> Result<Self> {
        let [ids, labels, mask] = ["input_ids", "labels", "attention_mask"].map(|name| {
            tensors.remove(name).ok_or_else(|| Error::input(format!("it has no {name}")))
        });
        let ids = ids?;
        let labels = labels?;
        // Booleans would pass for tokens 0 and 1.
        for (name, tokens) in [("input_ids", &ids), ("labels", &labels)] {
            require!(tokens.dtype()? != DType::Bool, "{name}: expected token ids, got bool");
        }
        for name in ["position_ids", "token_type_ids"] {
            require!(!tensors.contains_key(name), "training with {name} is not supported");
        }
        let shape = match *ids.shape() {
            [width] => [1, width],
            [rows, width] => [rows, width],
            ref other => {
                return Err(Error::input(format!(
                    "input_ids: expected [rows, length], got {other:?}"
                )));
            }
        };
        let read = |name: &str, stored: &Stored| {
            let [expected, actual] = [ids.shape(), stored.shape()];
            require!(actual == expected, "{name}: expected shape {expected:?}, got {actual:?}");
            let mut values = Vec::new();
            stored.for_each_value(|value| values.push(value))?;
            let whole = values.into_iter().map(|value| {
                require!(value.fract() == 0.0, "{name}: expected whole numbers, got {value}");
                Ok(value as i64)
            });
            whole.collect::<Result<Vec<_>>>()
        };
        let mask = mask.ok().map(|mask| read("attention_mask", &mask)).transpose()?;
        let ids = read("input_ids", &ids)?;
        let labels = read("labels", &labels)?;
        Self::from_tokens(shape, &ids, &labels, mask.as_deref(), config)
    }

    /// Makes one example from each row of row-major `[rows, width]` values. As in transformers, the
    /// labels are not yet shifted, and a label of -100 is ignored. Padding is [removed](Batch), so
    /// a label that would be predicted from it is left out with a warning, as is a row without
    /// labels.
    pub fn from_tokens(
        shape: [usize; 2],
        input_ids: &[i64],
        labels: &[i64],
        attention_mask: Option<&[i64]>,
        config: &Config,
    ) -> Result<Self> {
        check_trainable(config)?;
        let mut batch = Batch::padded(shape, input_ids)?;
        if let Some(mask) = attention_mask {
            batch = batch.with_attention_mask(mask)?;
        }
        let [rows, width] = shape;
        let count = labels.len();
        require!(count == input_ids.len(), "labels: expected {rows}×{width} values, got {count}");
        let mut each = Vec::new();
        let mut with_dropped_labels = Vec::new();
        let mut unlabelled = Vec::new();
        for (row, labels) in labels.chunks(width.max(1)).enumerate() {
            let sequence = sequence_of(batch.columns_and_ids(row), labels, config)
                .map_err(|error| Error::input(format!("row {row}: {error}")))?;
            let asked = labels[1..].iter().filter(|&&label| label != IGNORED).count();
            match sequence {
                Some(sequence) => {
                    with_dropped_labels.extend((sequence.labels.len() < asked).then_some(row));
                    each.push(vec![sequence]);
                }
                None => unlabelled.push(row),
            }
        }
        require!(
            !each.is_empty(),
            "there is nothing to learn from: no label but {IGNORED} comes after a real token"
        );
        warn_of(&with_dropped_labels, "labels that follow padding, which are left out");
        warn_of(&unlabelled, "no label after a real token, and is left out");
        let default_batch = if each.len() <= MAX_SINGLE_BATCH { each.len() } else { DEFAULT_BATCH };
        Ok(Self { each, default_batch, source: None })
    }
}

fn sequence_of(
    real: impl Iterator<Item = (usize, i64)>,
    row_labels: &[i64],
    config: &Config,
) -> Result<Option<Sequence>> {
    let vocabulary = config.vocab_size;
    let known = |kind: &str, column: usize, id: i64| {
        require!(
            (0..vocabulary as i64).contains(&id),
            "{kind} {id}, in column {column}, is outside the vocabulary of {vocabulary}"
        );
        Ok(id as u32)
    };
    let mut tokens = Vec::new();
    let mut labels = Vec::new();
    for (column, id) in real {
        if let Some(&label) = row_labels.get(column + 1).filter(|&&label| label != IGNORED) {
            labels.push((tokens.len(), known("label", column + 1, label)?));
        }
        tokens.push(known("token", column, id)?);
    }
    check_length(tokens.len(), config)?;
    Ok(Sequence::new(&tokens, labels))
}

fn warn_of(rows: &[usize], what: &str) {
    match rows {
        [] => {}
        [only] => log::warn!("row {only} has {what}"),
        [first, others @ ..] => log::warn!("row {first}, like {} more, has {what}", others.len()),
    }
}
