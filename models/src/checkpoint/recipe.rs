//! How one parameter is put together from stored tensors.

use std::ops::Range;

use tensorhal::{Context, DType, Quantization, Tensor};

use crate::Result;
use crate::files::Stored;
use crate::spans::overlaps;

#[derive(Debug, Default)]
pub(crate) struct Recipe {
    /// Joined along `axis`.
    pub(crate) pieces: Vec<Stored>,
    pub(super) axis: usize,
    /// Added to the stored values. It is 1 where Megatron stores `gamma - 1`, and -1 for Gemma's
    /// norms, which GGUF stores as `weight + 1`.
    pub(super) offset: f64,
}

impl Recipe {
    /// Its size in its files.
    pub(super) fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.bytes() as u64).sum()
    }

    /// The scheme of its first quantised piece.
    pub(super) fn quantization(&self) -> Option<Quantization> {
        self.pieces.iter().find_map(Stored::quantization)
    }

    /// Whether it is just the [plain rows](Stored::is_plain_rows) of its pieces.
    pub(super) fn is_plain_rows(&self) -> bool {
        (self.axis == 0 || self.pieces.len() == 1)
            && self.offset == 0.0
            && self.pieces.iter().all(Stored::is_plain_rows)
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        let mut shape = self.pieces[0].shape().to_vec();
        shape[self.axis] = self.pieces.iter().map(|piece| piece.shape()[self.axis]).sum();
        shape
    }

    /// Selects `rows`, in the order given, and optionally `columns`. The pieces may then form a
    /// grid, so each range of rows gets its own recipe.
    pub(super) fn narrowed(
        &self,
        rows: &[Range<usize>],
        columns: Option<Range<usize>>,
    ) -> Vec<Self> {
        let pieces: Vec<_> = match (columns, self.axis) {
            (None, _) => self.pieces.clone(),
            (Some(columns), 0) => {
                self.pieces.iter().map(|it| it.columns(columns.clone())).collect()
            }
            (Some(columns), _) => {
                let overlap = overlaps(self.pieces.iter().map(|piece| piece.shape()[1]), columns);
                overlap.map(|(number, own)| self.pieces[number].columns(own)).collect()
            }
        };
        let run_of = |rows: &Range<usize>| match self.axis {
            0 => Stored::rows_among(&pieces, rows.clone()).collect(),
            _ => pieces.iter().map(|piece| piece.rows(rows.clone())).collect(),
        };
        rows.iter().map(|rows| Self { pieces: run_of(rows), ..*self }).collect()
    }

    pub(super) fn assemble(&self, context: &Context, dtype: DType) -> Result<Tensor> {
        Self::assemble_runs(std::slice::from_ref(self), context, dtype)
    }

    /// The rows of all `runs`, which are of one width and offset, one after another.
    pub(super) fn assemble_runs(runs: &[Self], context: &Context, dtype: DType) -> Result<Tensor> {
        let offset = runs[0].offset;
        let mut shape = runs[0].shape();
        shape[0] = runs.iter().map(|run| run.shape()[0]).sum();
        let dtype = if offset == 0.0 { dtype } else { DType::F32 };
        let tensor = context.zeros(&shape, dtype)?;
        let mut top = 0;
        for run in runs {
            let rows = tensor.slice(0, top..top + run.shape()[0])?;
            let mut start = 0;
            top += rows.shape()[0];
            for piece in &run.pieces {
                let end = start + piece.shape()[run.axis];
                piece.assign(context, &rows.slice(run.axis as isize, start..end)?)?;
                start = end;
            }
        }
        Ok(if offset == 0.0 { tensor } else { context.add_scalar(&tensor, offset)? })
    }
}
