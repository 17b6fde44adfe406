//! Reads and writes named arrays in the safetensors format.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensorError};
use tensorhal_files::safetensors::{DTYPES, HeaderFault, from_stored, read_header, to_stored};
use tensorhal_files::{InputFile, write_whole};

use crate::array::check_host_room;
use crate::encoding::Encoding;
use crate::{Array, Error, Result};

/// An open file whose header has been read, and agrees with the file's size.
pub(super) struct ArrayFile {
    file: InputFile,
    header: Metadata,
}

impl ArrayFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = InputFile::open(path)?;
        let actual = match read_header(&file) {
            Ok(header) => return Ok(Self { file, header }),
            Err(HeaderFault::Unreadable(error)) => return Err(error.into()),
            Err(HeaderFault::NoLength) if file.bytes() == 0 => "an empty file".to_owned(),
            Err(HeaderFault::NoLength) => format!("only {} bytes", file.bytes()),
            Err(HeaderFault::TooLong) if is_git_lfs_pointer(&file)? => {
                "a Git LFS pointer; run `git lfs pull`".to_owned()
            }
            Err(HeaderFault::TooLong) => "another kind of file".to_owned(),
            Err(HeaderFault::Cut) => "one that is cut within its header".to_owned(),
            Err(HeaderFault::Damaged(error)) => format!("one with a damaged header ({error})"),
            Err(HeaderFault::DataSize { described, found }) => format!(
                "one that is cut or padded: its header describes {described} bytes of data, and \
                 it has {found}"
            ),
        };
        Err(Error::Invalid(format!("expected a safetensors file, got {actual}")))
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
            let Some(dtype) = from_stored(info.dtype) else {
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

fn is_git_lfs_pointer(file: &InputFile) -> Result<bool> {
    let mut start = [0; 8];
    file.read(|reader| reader.read_exact(&mut start))??;
    Ok(start == *b"version ")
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
        let Some(stored) = to_stored(dtype) else {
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
