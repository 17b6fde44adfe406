//! The GGUF container: metadata, a table of tensors, and then their bytes.

mod header;
mod metadata;
mod table;
#[cfg(test)]
mod tests;
mod value;
mod write;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use tensorhal_files::InputFile;

pub(crate) use metadata::Metadata;
pub(crate) use value::{Readable, Writable};
pub(crate) use write::{OutputTensor, write};

use super::{StoredTensors, signature};
use crate::Result;
use crate::error::InFile;
use header::Header;

const MAGIC: &[u8] = b"GGUF";
const ALIGNMENT: &str = "general.alignment";
const DEFAULT_ALIGNMENT: usize = 32;

/// One file, which may be a shard of a model. Opening it reads only its header.
#[derive(Debug)]
pub(crate) struct GgufFile {
    pub(crate) metadata: Metadata,
    pub(crate) tensors: StoredTensors,
}

pub(super) fn matches_format(first_bytes: &[u8]) -> bool {
    first_bytes.starts_with(MAGIC)
}

pub(crate) fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"))
}

/// Whether a file starts with the magic number of GGUF or of an older GGML format. The file is not
/// recorded as an input, so an export may still replace it.
pub(crate) fn is_gguf_file(path: &Path) -> bool {
    let mut magic = [0; MAGIC.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && (matches_format(&magic) || signature::GGML_MAGICS.contains(&&magic[..]))
}

impl GgufFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (file, first_bytes) = signature::open(path)?;
        if !matches_format(&first_bytes) {
            return Err("expected a GGUF file, got another kind of file").in_file(path);
        }
        Self::read(&file)
    }

    pub(super) fn read(file: &Arc<InputFile>) -> Result<Self> {
        let path = file.path();
        let header = file.read(|reader| Header::read(reader, file.bytes())).in_file(path)?;
        let Header { bytes, entries, tensors } = header.in_file(path)?;
        let header_bytes = bytes.len();
        let metadata = Metadata { path: path.to_owned(), bytes, entries };
        let alignment = metadata.get_or(ALIGNMENT, DEFAULT_ALIGNMENT as u32)? as usize;
        if !alignment.is_power_of_two() {
            let problem = format!("{ALIGNMENT}: expected a power of two, got {alignment}");
            return Err(metadata.error(problem));
        }
        let data_start = header_bytes.next_multiple_of(alignment);
        let tensors = table::locate(file, tensors, data_start, alignment).in_file(path)?;
        Ok(Self { metadata, tensors })
    }
}
