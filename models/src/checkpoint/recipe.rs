//! How one parameter is put together from stored tensors.

use tensorhal::{Context, DType, Quantization, Tensor};

use crate::Result;
use crate::files::Stored;

#[derive(Debug, Default)]
pub(crate) struct Recipe {
    /// Joined along `axis`.
    pub(crate) pieces: Vec<Stored>,
    pub(super) axis: usize,
    /// Added to what is stored. Megatron may store a gamma less one, and GGUF has Gemma's with one more.
    pub(super) offset: f64,
}

impl Recipe {
    /// Its size in its files.
    pub(super) fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.bytes() as u64).sum()
    }

    /// That of its first piece that is quantised.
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

    pub(super) fn assemble(&self, context: &Context, dtype: DType) -> Result<Tensor> {
        let dtype = if self.offset == 0.0 { dtype } else { DType::F32 };
        let (tensor, mut start) = (context.zeros(&self.shape(), dtype)?, 0);
        for piece in &self.pieces {
            let end = start + piece.shape()[self.axis];
            piece.assign(context, &tensor.slice(self.axis as isize, start..end)?)?;
            start = end;
        }
        Ok(if self.offset == 0.0 { tensor } else { context.add_scalar(&tensor, self.offset)? })
    }
}
