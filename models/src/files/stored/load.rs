//! Puts stored tensors on a device.

use std::ops::Range;

use tensorhal::hal::TensorDesc;
use tensorhal::{Context, DType, Quantization, Tensor};

use super::Stored;
use crate::error::InFile;
use crate::files::StoredType;
use crate::{Result, overflow};

/// The dtype and format that a stored tensor is loaded into.
#[derive(Clone, Copy)]
pub(crate) struct LoadTarget {
    /// A float type. A value that is too large for it is an error.
    pub(crate) dtype: DType,
    pub(crate) scheme: Option<Quantization>,
    pub(crate) is_packed: bool,
}

impl Stored {
    /// Whether it is rows of floats or quantised blocks that need no conversion or transposition on
    /// the host. Those take the fast path.
    pub(crate) fn is_plain_rows(&self) -> bool {
        let is_native = match self.stored_type {
            StoredType::Native(dtype) => dtype.is_float(),
            _ => self.quantization().is_some(),
        };
        is_native && !self.shape.is_empty() && !self.is_transposed()
    }

    fn is_transposed(&self) -> bool {
        matches!(self.strides[..], [1, across] if across > 1)
    }

    pub(crate) fn has_type_of(&self, other: &Self) -> bool {
        self.stored_type == other.stored_type
    }

    /// The rows of all `pieces`, which are [plain](Self::is_plain_rows) and of one type and width.
    pub(crate) fn load_rows(
        pieces: &[Self],
        context: &Context,
        form: LoadTarget,
    ) -> Result<Tensor> {
        let first = &pieces[0];
        let mut shape = pieces[0].shape.clone();
        shape[0] = pieces.iter().map(|piece| piece.shape[0]).sum();
        let describe = |dtype, scheme| match scheme {
            Some(scheme) => TensorDesc::quantized(dtype, &shape, scheme),
            None => TensorDesc::contiguous(dtype, &shape),
        };
        let stored = describe(first.dtype()?, first.quantization())?;
        let read = |rows: Range<usize>, mut buffer: &mut [u8]| {
            Self::rows_among(pieces, rows).try_for_each(|piece| {
                let own = buffer.split_off_mut(..piece.bytes()).expect("the buffer holds its rows");
                piece.read_into(own)?;
                piece.check_fits(form.dtype, own)
            })
        };
        context.load_rows(&stored, &describe(form.dtype, form.scheme)?, form.is_packed, read)
    }

    fn check_fits(&self, dtype: DType, bytes: &[u8]) -> Result<()> {
        let checked = match self.quantization() {
            Some(scheme) => overflow::check_blocks(&self.name, scheme, bytes, dtype),
            None => {
                let largest = self.stored_type.largest_beyond(dtype, bytes);
                overflow::check_magnitude(&self.name, largest, dtype)
            }
        };
        checked.in_file(self.path())
    }

    /// `destination` is ND and has this shape. A value that is too large for its dtype is an error.
    pub(crate) fn assign(&self, context: &Context, destination: &Tensor) -> Result<()> {
        let own_dtype = self.dtype()?;
        let dtype = destination.dtype();
        let mut buffer = Vec::new();
        let mut upload = |batch: Self| {
            if batch.is_plain_rows() {
                let floats = LoadTarget { dtype, scheme: None, is_packed: false };
                return Self::load_rows(&[batch], context, floats);
            }
            let stored = batch.read(&mut buffer)?;
            self.check_fits(dtype, stored)?;
            let bytes = self.stored_type.to_native(stored);
            Ok(context.tensor_from_bytes(&batch.shape, own_dtype, &bytes)?)
        };
        if self.shape.is_empty() {
            context.assign(destination, &upload(self.clone())?)?;
        } else if self.is_transposed() {
            // The device transposes faster than bytes can be picked out here.
            self.transposed().assign(context, &destination.transpose(0, 1)?)?;
        } else {
            for (rows, batch) in self.row_batches() {
                context.assign(&destination.slice(0, rows)?, &upload(batch)?)?;
            }
        }
        Ok(())
    }

    /// Loads it in its own [dtype](Self::dtype). A quantised tensor stays quantised.
    pub(crate) fn load(&self, context: &Context) -> Result<Tensor> {
        let dtype = self.dtype()?;
        if self.is_plain_rows() {
            let as_stored = LoadTarget { dtype, scheme: self.quantization(), is_packed: false };
            return Self::load_rows(std::slice::from_ref(self), context, as_stored);
        }
        let tensor = context.zeros(&self.shape, dtype)?;
        self.assign(context, &tensor)?;
        Ok(tensor)
    }
}
