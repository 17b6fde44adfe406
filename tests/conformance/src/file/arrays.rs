//! Reads and writes named arrays in the safetensors format.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensorError};
use tensorhal::DType;
use tensorhal_files::{InputFile, write_whole};

use crate::array::check_host_room;
use crate::encoding::Encoding;
use crate::{Array, Error, Result};

const DTYPES: [(Dtype, DType); 6] = [
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::BOOL, DType::Bool),
];
/// A file starts with its header's length, in this many bytes.
const LENGTH_BYTES: u64 = 8;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// An open file whose header has been read, and agrees with the file's size.
pub(super) struct ArrayFile {
    file: InputFile,
    header: Metadata,
}

impl ArrayFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = InputFile::open(path)?;
        let refuse = |actual: &str| {
            Err(Error::Invalid(format!("expected a safetensors file, got {actual}")))
        };
        let mut start = Vec::new();
        file.read(|reader| reader.take(LENGTH_BYTES).read_to_end(&mut start))??;
        if start.is_empty() {
            return refuse("an empty file");
        }
        if start == b"version " {
            return refuse("a Git LFS pointer; run `git lfs pull`");
        }
        let header_bytes = match start[..].try_into().map(u64::from_le_bytes) {
            Ok(bytes) if bytes <= MAX_HEADER_BYTES => bytes,
            Ok(_) => return refuse("another kind of file"),
            Err(_) => return refuse(&format!("only {} bytes", start.len())),
        };
        let Some(found) = file.bytes().checked_sub(LENGTH_BYTES + header_bytes) else {
            return refuse("one that is cut within its header");
        };
        let mut text = vec![0; header_bytes as usize];
        file.read(|reader| reader.read_exact_at(&mut text, LENGTH_BYTES))??;
        let header: Metadata = match serde_json::from_slice(&text) {
            Ok(header) => header,
            Err(error) => return refuse(&format!("one with a damaged header ({error})")),
        };
        let described = header.data_len() as u64;
        if described != found {
            let sizes =
                format!("its header describes {described} bytes of data, and it has {found}");
            return refuse(&format!("one that is cut or padded: {sizes}"));
        }
        Ok(Self { file, header })
    }

    /// The metadata entry called `key`.
    pub(super) fn entry(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// `quantized` says what each tensor of bytes holds.
    pub(super) fn read_arrays(
        &self,
        mut quantized: BTreeMap<String, Encoding>,
    ) -> Result<Vec<(String, Array)>> {
        check_host_room(self.header.data_len())?;
        let mut data = vec![0; self.header.data_len()];
        let start = self.file.bytes() - data.len() as u64;
        self.file.read(|reader| reader.read_exact_at(&mut data, start))??;
        let data = Arc::new(data);
        let mut arrays = Vec::new();
        for (name, info) in self.header.tensors() {
            let range = info.data_offsets.0..info.data_offsets.1;
            if info.dtype == Dtype::U8
                && let Some(encoding) = quantized.remove(&name)
            {
                let weight = encoding.read(&name, &info.shape, &data[range])?;
                arrays.push((name, weight));
                continue;
            }
            let Some(&(_, dtype)) = DTYPES.iter().find(|(stored, _)| *stored == info.dtype) else {
                let known = DTYPES.map(|(stored, _)| stored.to_string()).join(", ");
                let got = info.dtype;
                return Err(Error::Invalid(format!("{name}: expected one of {known}, got {got}")));
            };
            arrays.push((name, Array::within(dtype, info.shape.clone(), data.clone(), range)));
        }
        match quantized.keys().next() {
            Some(name) => Err(Error::Invalid(format!("setup: {name:?} is not a tensor of U8"))),
            None => Ok(arrays),
        }
    }
}

/// Writes a file, whole or not at all.
pub(super) fn write<'a>(
    path: &Path,
    arrays: impl IntoIterator<Item = (&'a str, &'a Array)>,
    metadata: Option<HashMap<String, String>>,
) -> Result<()> {
    let refuse = |error: SafeTensorError| Error::Invalid(error.to_string());
    let mut views = Vec::new();
    for (name, array) in arrays {
        let dtype = array.dtype();
        let Some(&(stored, _)) = DTYPES.iter().find(|(_, ours)| *ours == dtype) else {
            return Err(Error::Invalid(format!("{name}: a case file cannot hold {dtype}")));
        };
        let view = match Encoding::of(array) {
            Some(it) => TensorView::new(Dtype::U8, it.stored_shape(array.shape()), array.bytes()),
            None => TensorView::new(stored, array.shape().to_vec(), array.bytes()),
        };
        views.push((name, view.map_err(refuse)?));
    }
    Ok(write_whole(path, &safetensors::serialize(views, metadata).map_err(refuse)?)?)
}
