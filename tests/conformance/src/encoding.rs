//! Quantised inputs in a file: rows of bytes, and a note in the setup of what they hold.

use serde::{Deserialize, Serialize};
use tensorhal::hal::TensorDesc;
use tensorhal::{DType, Quantization};

use crate::block_format::BlockFormat;
use crate::{Array, Error, Result, by_name};

/// What a tensor of bytes holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Encoding {
    #[serde(with = "by_name")]
    scheme: Quantization,
    /// The type that it decodes to.
    #[serde(with = "by_name")]
    dtype: DType,
}

impl Encoding {
    pub(crate) fn of(array: &Array) -> Option<Self> {
        Some(Self { scheme: array.quantization()?, dtype: array.dtype() })
    }

    /// The shape in a file of a weight that has `shape`.
    pub(crate) fn stored_shape(self, shape: &[usize]) -> Vec<usize> {
        vec![shape[0], self.scheme.bytes_for(shape[1])]
    }

    /// The weight in the `bytes` of the tensor `name`, which has the shape `stored`.
    pub(crate) fn read(self, name: &str, stored: &[usize], bytes: &[u8]) -> Result<Array> {
        let scheme = self.scheme;
        let blocks = BlockFormat::of(self.scheme)?;
        let refuse = |problem: String| Error::Invalid(format!("{name}: {problem}"));
        let shape = match *stored {
            [rows, row_bytes] if row_bytes.is_multiple_of(blocks.bytes) => {
                [rows, (row_bytes / blocks.bytes).saturating_mul(blocks.elements)]
            }
            _ => {
                let expected = format!("rows of {scheme} blocks, of {} bytes each", blocks.bytes);
                return Err(refuse(format!("expected {expected}, got shape {stored:?}")));
            }
        };
        TensorDesc::quantized(self.dtype, &shape, scheme).map_err(|it| refuse(it.to_string()))?;
        Ok(Array::of_blocks(self.dtype, &shape, blocks, bytes.to_vec()))
    }
}
