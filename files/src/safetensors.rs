//! The header and the element types of the safetensors format, which models and case files share.
//!
//! The `safetensors` crate reads a header only from a slice that holds the whole file.

use std::io::{self, Read};

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use tensorhal_hal::DType;

use crate::InputFile;

/// A file starts with its header's length, in this many bytes.
pub const LENGTH_BYTES: usize = 8;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The format's types that tensorhal has, each with its counterpart.
pub const DTYPES: [(Dtype, DType); 6] = [
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::BOOL, DType::Bool),
];

/// tensorhal's type for one of the format's, if it has one.
pub fn from_stored(stored: Dtype) -> Option<DType> {
    DTYPES.iter().find(|pair| pair.0 == stored).map(|pair| pair.1)
}

/// The format's type for one of tensorhal's, if it has one.
pub fn to_stored(dtype: DType) -> Option<Dtype> {
    DTYPES.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0)
}

/// Why a file has no usable header. The caller words it, since it knows what else the file might
/// have been.
#[derive(Debug)]
pub enum HeaderFault {
    /// The file could not be read.
    Unreadable(io::Error),
    /// The file ends within the header's length.
    NoLength,
    /// The header would be longer than the format allows.
    TooLong,
    /// The file ends within the header.
    Cut,
    /// The header is not the JSON that the format defines.
    Damaged(serde_json::Error),
    /// The data after the header is of another size than the header says.
    DataSize {
        /// The bytes that the header describes.
        described: u64,
        /// The bytes that follow it.
        found: u64,
    },
}

/// Reads the header, and checks it against the file's size. The data is then the last
/// [`data_len`](Metadata::data_len) bytes of the file.
pub fn read_header(file: &InputFile) -> Result<Metadata, HeaderFault> {
    let after_length =
        file.bytes().checked_sub(LENGTH_BYTES as u64).ok_or(HeaderFault::NoLength)?;
    let mut length = [0; LENGTH_BYTES];
    let read = file.read(|reader| reader.read_exact(&mut length));
    read.flatten().map_err(HeaderFault::Unreadable)?;
    let header_bytes = u64::from_le_bytes(length);
    if header_bytes > MAX_HEADER_BYTES {
        return Err(HeaderFault::TooLong);
    }
    let found = after_length.checked_sub(header_bytes).ok_or(HeaderFault::Cut)?;

    let mut text = vec![0; header_bytes as usize];
    let read = file.read(|reader| reader.read_exact_at(&mut text, LENGTH_BYTES as u64));
    read.flatten().map_err(HeaderFault::Unreadable)?;
    let header: Metadata = serde_json::from_slice(&text).map_err(HeaderFault::Damaged)?;
    let described = header.data_len() as u64;
    if described != found {
        return Err(HeaderFault::DataSize { described, found });
    }
    Ok(header)
}
