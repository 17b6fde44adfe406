//! A view of a tensor in a file.

mod chunked;
mod load;
mod read;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tensorhal::hal::MAX_RANK;
use tensorhal::{DType, Quantization};
use tensorhal_files::InputFile;

pub(super) use chunked::{Chunk, Region};
pub(crate) use load::LoadTarget;

use super::StoredType;
use crate::spans::overlaps;
use crate::{Error, Result};

/// A tensor is scanned or rearranged this many bytes at a time, so that it is never in memory
/// twice.
const BATCH_BYTES: usize = 1 << 20;

/// Every element lies within the file, or a chunk. Strides count [units](StoredType::bytes).
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    file: Arc<InputFile>,
    /// As its file spells it.
    name: Arc<str>,
    stored_type: StoredType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    first_byte: usize,
    interleaving: Option<Interleaving>,
    chunked: Option<Arc<chunked::Chunked>>,
}

/// In the file, the rows of the two halves of each head alternate.
#[derive(Clone, Copy, Debug)]
struct Interleaving {
    head_size: usize,
    /// The view starts this many rows into the head that is at its first byte.
    skipped_rows: usize,
}

impl Stored {
    /// A view of the bytes `within` the file, or why it is not one. Without strides it is
    /// row-major.
    pub(crate) fn new(
        file: &Arc<InputFile>,
        name: &str,
        within: Range<usize>,
        stored_type: StoredType,
        shape: Vec<usize>,
        strides: Option<Vec<usize>>,
    ) -> Result<Self, String> {
        if shape.len() > MAX_RANK || has_too_many_elements(&shape) {
            return Err(format!("its shape has over {MAX_RANK} axes or too many elements"));
        }
        if let StoredType::Quantized(scheme) = stored_type {
            let block = scheme.block_elements();
            if !matches!(shape[..], [_, columns] if columns.is_multiple_of(block)) {
                return Err(format!(
                    "{scheme} needs a matrix whose rows are whole blocks of {block}, \
                     but it has shape {shape:?}"
                ));
            }
        }
        let strides = strides.unwrap_or_else(|| row_major(&stored_type.in_units(&shape)));
        let stored = Self {
            file: file.clone(),
            name: name.into(),
            stored_type,
            shape,
            strides,
            first_byte: within.start,
            interleaving: None,
            chunked: None,
        };
        let fits = stored.strides.len() == stored.shape.len()
            && within.start <= within.end
            && within.end as u64 <= file.bytes()
            && stored.span_bytes() <= within.len();
        if fits { Ok(stored) } else { Err("it reaches beyond its storage".to_owned()) }
    }

    /// A view of this whole tensor in transformers' row order, for queries and keys from
    /// llama.cpp's converter, which interleaves the two halves of each head.
    pub(crate) fn with_interleaved_halves(self, head_size: usize) -> Result<Self> {
        let is_whole_heads = |&rows: &usize| rows.is_multiple_of(head_size);
        if head_size == 0 || head_size % 2 == 1 || !self.shape.first().is_some_and(is_whole_heads) {
            let Self { name, shape, .. } = &self;
            let problem =
                format!("{name}, of shape {shape:?}, is not heads of {head_size} rows in pairs");
            return Err(Error::in_file(self.path(), problem));
        }
        Ok(Self { interleaving: Some(Interleaving { head_size, skipped_rows: 0 }), ..self })
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of its elements in the file.
    pub(crate) fn bytes(&self) -> usize {
        self.stored_type.bytes_for(self.elements())
    }

    pub(crate) fn quantization(&self) -> Option<Quantization> {
        if let StoredType::Quantized(scheme) = self.stored_type { Some(scheme) } else { None }
    }

    /// Whether `f32` holds each value exactly.
    pub(crate) fn fits_f32(&self) -> bool {
        self.quantization().is_some()
            || self.stored_type.bytes() < 4
            || self.stored_type == StoredType::Native(DType::F32)
    }

    /// The type that it is read as.
    pub(crate) fn dtype(&self) -> Result<DType> {
        match &self.stored_type {
            StoredType::Native(dtype) => Ok(*dtype),
            StoredType::F64 | StoredType::Quantized(_) => Ok(DType::F32),
            StoredType::Other(name) => Err(Error::in_file(
                self.path(),
                format_args!("tensors of type {name} are not supported"),
            )),
            _ => Ok(DType::I32),
        }
    }

    /// Fails unless this tensor is floats, or blocks of them, of the `expected` shape.
    pub(crate) fn check_float_shape(&self, expected: &[usize]) -> Result<()> {
        let name = &self.name;
        let problem = match (self.dtype(), self.shape()) {
            (Err(error), _) => return Err(Error::file(format!("{error}, and {name} is one"))),
            (Ok(dtype), _) if !dtype.is_float() => {
                format!("{name} holds integers; quantised weights are not supported")
            }
            (_, actual) if actual != expected => {
                format!("{name}: the settings call for shape {expected:?}, but it has {actual:?}")
            }
            _ => return Ok(()),
        };
        Err(Error::in_file(self.path(), problem))
    }

    fn span_bytes(&self) -> usize {
        if self.elements() == 0 {
            return 0;
        }
        let axes = self.stored_type.in_units(&self.shape).into_iter().zip(&self.strides);
        let reaches = axes.map(|(size, &stride)| (size - 1).saturating_mul(stride));
        reaches.fold(1, usize::saturating_add).saturating_mul(self.stored_type.bytes())
    }

    /// The rows in `range`, clamped to the first axis.
    pub(crate) fn rows(&self, range: Range<usize>) -> Self {
        let mut view = self.clone();
        view.shape[0] = range.end.min(self.shape[0]).saturating_sub(range.start);
        if view.elements() > 0 {
            let mut passed_rows = range.start;
            if let Some(Interleaving { head_size, skipped_rows }) = &mut view.interleaving {
                passed_rows += *skipped_rows;
                *skipped_rows = passed_rows % *head_size;
                passed_rows -= *skipped_rows;
            }
            view.first_byte += passed_rows * self.strides[0] * self.stored_type.bytes();
        }
        view
    }

    /// Some of a matrix's columns, which are whole blocks if it has any.
    pub(crate) fn columns(&self, range: Range<usize>) -> Self {
        let block = self.quantization().map_or(1, Quantization::block_elements);
        let mut view = self.clone();
        view.shape[1] = range.len();
        view.first_byte += range.start / block * self.strides[1] * self.stored_type.bytes();
        view
    }

    /// `range` of the rows of `pieces`, which lie end to end.
    pub(crate) fn rows_among(pieces: &[Self], range: Range<usize>) -> impl Iterator<Item = Self> {
        let overlap = overlaps(pieces.iter().map(|piece| piece.shape[0]), range);
        overlap.map(|(number, rows)| pieces[number].rows(rows))
    }

    /// Not for quantised or interleaved tensors.
    pub(crate) fn transposed(&self) -> Self {
        debug_assert!(self.quantization().is_none() && self.interleaving.is_none());
        let mut view = self.clone();
        view.shape.reverse();
        view.strides.reverse();
        view
    }

    /// Splits it into batches of whole rows, of about [`BATCH_BYTES`] each. It needs at least one
    /// axis.
    pub(crate) fn row_batches(&self) -> Vec<(Range<usize>, Self)> {
        let rows = self.shape[0];
        let row_bytes = self.bytes() / rows.max(1);
        let step = (BATCH_BYTES / row_bytes.max(1)).max(1);
        let starts = (0..if self.elements() == 0 { 0 } else { rows }).step_by(step);
        starts
            .map(|start| (start..rows.min(start + step), self.rows(start..start + step)))
            .collect()
    }
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}

/// The limit leaves room to multiply by the size of an element or a block without overflow.
fn has_too_many_elements(shape: &[usize]) -> bool {
    let elements = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    elements.is_none_or(|count| count > usize::MAX >> 8)
}
