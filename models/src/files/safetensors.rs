//! Reading and writing safetensors files.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tensorhal::{DType, Tensor};
use tensorhal_files::safetensors::{
    HeaderFault, LENGTH_BYTES, from_stored, read_header, to_stored,
};
use tensorhal_files::{FileDraft, InputFile};

use super::{Stored, StoredTensors, StoredType};
use crate::error::{InFile, require};
use crate::{Result, progress};

/// transformers refuses a file whose metadata lacks the `format` key.
pub(crate) const PYTORCH_FORMAT: (&str, &str) = ("format", "pt");
const CUT_OR_PADDED: &str =
    "the file is cut short or padded, perhaps by a download that did not finish";
const DAMAGED: &str = "the safetensors header is damaged";
const OTHER_KIND: &str = "expected a safetensors, GGUF or PyTorch file, got another kind of file";

/// A tensor's entry in the header of a file that is being written.
pub(crate) struct HeaderEntry {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
}

fn describe(fault: HeaderFault, first_bytes: &[u8]) -> String {
    let starts_like_safetensors = first_bytes.get(LENGTH_BYTES) == Some(&b'{');
    match fault {
        HeaderFault::Unreadable(error) => error.to_string(),
        HeaderFault::DataSize { .. } => CUT_OR_PADDED.to_owned(),
        HeaderFault::Cut if starts_like_safetensors => CUT_OR_PADDED.to_owned(),
        HeaderFault::TooLong if starts_like_safetensors => format!("{DAMAGED}: it is too large"),
        HeaderFault::Damaged(error) if starts_like_safetensors => format!("{DAMAGED}: {error}"),
        _ => OTHER_KIND.to_owned(),
    }
}

pub(super) fn read(file: &Arc<InputFile>, first_bytes: &[u8]) -> Result<StoredTensors, String> {
    let header = read_header(file).map_err(|fault| describe(fault, first_bytes))?;
    let data_start = file.bytes() as usize - header.data_len();
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let stored_type = match (info.dtype, from_stored(info.dtype)) {
            (_, Some(dtype)) => StoredType::Native(dtype),
            (Dtype::F64, _) => StoredType::F64,
            (Dtype::I16, _) => StoredType::I16,
            (Dtype::I8, _) => StoredType::I8,
            (Dtype::U8, _) => StoredType::U8,
            (other, _) => StoredType::Other(other.to_string()),
        };
        let [start, end] = [info.data_offsets.0, info.data_offsets.1].map(|at| data_start + at);
        let stored = Stored::new(file, &name, start..end, stored_type, info.shape.clone(), None);
        stored.map_err(|problem| format!("{name}: {problem}")).map(|stored| (name, stored))
    });
    tensors.collect()
}

/// Writes a safetensors file atomically. Symbolic links are followed, a file that is replaced keeps
/// its permissions, and a FIFO or a device is written to directly.
pub fn save_tensors<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    let path = path.as_ref();
    let mut by_name = BTreeMap::new();
    for (name, tensor) in tensors {
        require!(name != "__metadata__", "no tensor can be called {name}, which the format keeps");
        require!(by_name.insert(name, tensor).is_none(), "two tensors are called {name}");
    }
    let mut draft = FileDraft::create(path).in_file(path)?;
    let entries = by_name.iter().map(|(&name, &tensor)| {
        let shape = tensor.shape().to_vec();
        (HeaderEntry { name: name.to_owned(), dtype: tensor.dtype(), shape }, tensor)
    });
    write_tensors(&mut draft, path, entries.collect(), |tensor| Ok(tensor.clone()))?;
    draft.commit().in_file(path)
}

/// Writes the header, and then the tensor that `fetch` gives for each key. Only one tensor is held
/// at a time. The `safetensors` crate's writer is not used, because it could not report an error
/// from `fetch`.
pub(crate) fn write_tensors<Key>(
    file: &mut impl Write,
    path: &Path,
    entries: Vec<(HeaderEntry, Key)>,
    fetch: impl Fn(Key) -> Result<Tensor>,
) -> Result<()> {
    let (descriptions, keys): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    let data_bytes = write_header(file, path, descriptions, PYTORCH_FORMAT)?;
    let bar = progress::bar("Writing", data_bytes as u64);
    for key in keys {
        bar.wrap_write(&mut *file).write_all(&fetch(key)?.to_bytes()?).in_file(path)?;
    }
    Ok(())
}

/// Gives the size of the data, which must follow in the same order. The metadata has one key, as
/// the order of several would vary from run to run.
pub(crate) fn write_header(
    file: &mut impl Write,
    path: &Path,
    tensors: impl IntoIterator<Item = HeaderEntry>,
    (key, value): (&str, &str),
) -> Result<usize> {
    let mut infos = Vec::new();
    let mut end = 0;
    for HeaderEntry { name, dtype, shape } in tensors {
        let stored = to_stored(dtype).ok_or("safetensors has no such type").in_file(path)?;
        let start = end;
        end += dtype.bytes_for(shape.iter().product());
        infos.push((name, TensorInfo { dtype: stored, shape, data_offsets: (start, end) }));
    }
    let metadata = HashMap::from([(key.to_owned(), value.to_owned())]);
    let mut header =
        serde_json::to_vec(&Metadata::new(Some(metadata), infos).in_file(path)?).in_file(path)?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    file.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat()).in_file(path)?;
    Ok(end)
}
