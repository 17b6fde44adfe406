//! Sequences of tokens, with their padding taken out.

use std::ops::Range;

use crate::Result;
use crate::error::require;

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Token {
    pub(super) id: i64,
    pub(super) token_type: i64,
    /// Its index in its padded row.
    pub(super) column: usize,
}

/// The input of a model: rows of one width, of which only the real tokens are computed.
///
/// Positions count real tokens, so each row gives what it would give alone, wherever its padding
/// is.
///
/// ```
/// use tensorhal_models::{Batch, Checkpoint};
///
/// let cpu = tensorhal::open("cpu")?;
/// let model = Checkpoint::open("tests/fixtures/bert")?.load(&cpu)?;
/// let pooled = |batch| model.forward(&cpu, &batch).map(|outputs| outputs.pooler_output.unwrap());
/// let uneven = Batch::new(&[vec![5, 6, 7], vec![8]]);
/// let padded = Batch::padded([2, 3], &[5, 6, 7, 0, 0, 8])?;
/// let padded = padded.with_attention_mask(&[1, 1, 1, 0, 0, 1])?;
/// assert_eq!(pooled(uneven)?.to_f32_vec()?, pooled(padded)?.to_f32_vec()?);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) rows: Vec<Vec<Token>>,
    pub(super) width: usize,
}

impl Batch {
    /// Sequences of any lengths, as if padded on the right to the longest.
    pub fn new(sequences: &[impl AsRef<[u32]>]) -> Self {
        let widened = |ids: &[u32]| row_of(ids.iter().map(|&id| id.into()));
        let rows: Vec<_> = sequences.iter().map(|ids| widened(ids.as_ref())).collect();
        Self { width: rows.iter().map(Vec::len).max().unwrap_or(0), rows }
    }

    /// Row-major `[rows, width]` tokens, as a tokenizer pads them. All are real until a
    /// [mask](Self::with_attention_mask) says otherwise.
    pub fn padded([rows, width]: [usize; 2], input_ids: &[i64]) -> Result<Self> {
        check_count("input_ids", input_ids, [rows, width])?;
        require!(
            width > 0 || rows == 0,
            "input_ids: expected rows of 1 token or more, got {rows} empty ones"
        );
        let rows = input_ids.chunks(width.max(1)).map(|ids| row_of(ids.iter().copied()));
        Ok(Self { rows: rows.collect(), width })
    }

    /// Takes out the padding. In the row-major `[rows, width]` mask, 1 is a real token and 0 is
    /// not.
    pub fn with_attention_mask(mut self, mask: &[i64]) -> Result<Self> {
        check_count("attention_mask", mask, [self.rows.len(), self.width])?;
        for &value in mask {
            require!(value == 0 || value == 1, "attention_mask: expected 0 or 1, got {value}");
        }
        for (row, tokens) in self.rows.iter_mut().enumerate() {
            tokens.retain(|token| mask[row * self.width + token.column] == 1);
        }
        Ok(self)
    }

    /// Sets each token's type from row-major `[rows, width]` values. The default type is 0.
    pub fn with_token_type_ids(mut self, types: &[i64]) -> Result<Self> {
        check_count("token_type_ids", types, [self.rows.len(), self.width])?;
        for (row, tokens) in self.rows.iter_mut().enumerate() {
            for token in tokens {
                token.token_type = types[row * self.width + token.column];
            }
        }
        Ok(self)
    }

    /// Gives each real token its type, row after row.
    pub(crate) fn set_types(&mut self, types: impl Iterator<Item = u32>) {
        for (token, token_type) in self.rows.iter_mut().flatten().zip(types) {
            token.token_type = token_type.into();
        }
    }

    pub(super) fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.rows.iter().flatten()
    }

    /// The column and id of each real token of a row.
    pub(crate) fn columns_and_ids(&self, row: usize) -> impl Iterator<Item = (usize, i64)> {
        self.rows[row].iter().map(|token| (token.column, token.id))
    }

    /// Where each row's tokens lie among all the real tokens.
    pub(crate) fn spans(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let spans = self.rows.iter().map(|row| {
            end += row.len();
            end - row.len()..end
        });
        spans.collect()
    }
}

fn row_of(ids: impl Iterator<Item = i64>) -> Vec<Token> {
    ids.enumerate().map(|(column, id)| Token { id, token_type: 0, column }).collect()
}

fn check_count(name: &str, values: &[i64], [rows, width]: [usize; 2]) -> Result<()> {
    let count = values.len();
    require!(
        Some(count) == rows.checked_mul(width),
        "{name}: expected {rows}×{width} values, got {count}"
    );
    Ok(())
}
