//! Writes a GGUF file of version 3, one tensor at a time.

use std::io::Write;

use super::table::{TYPES, bytes_of};
use super::value::{ARRAY, Writable};
use super::{ALIGNMENT, DEFAULT_ALIGNMENT, MAGIC, Metadata};
use crate::error::InFile;
use crate::files::StoredType;
use crate::{Result, progress};

const VERSION: u32 = 3;

/// The description of a tensor to write. `key` tells the caller where to get its bytes.
pub(crate) struct OutputTensor<Key> {
    pub(crate) name: String,
    pub(crate) stored_type: StoredType,
    /// Row-major.
    pub(crate) shape: Vec<usize>,
    pub(crate) key: Key,
}

/// `fetch` gives a tensor's bytes, in the type that was planned.
pub(crate) fn write<Key>(
    file: &mut impl Write,
    metadata: &Metadata,
    tensors: &[OutputTensor<Key>],
    mut fetch: impl FnMut(&OutputTensor<Key>) -> Result<Vec<u8>>,
) -> Result<()> {
    assert!(!metadata.has(ALIGNMENT), "files are written with the usual alignment");
    let mut header = MAGIC.to_vec();
    VERSION.append_to(&mut header);
    (tensors.len() as u64).append_to(&mut header);
    append_metadata(metadata, &mut header);
    let mut offset = 0;
    for OutputTensor { name, stored_type, shape, .. } in tensors {
        let known = TYPES.into_iter().find(|(_, known)| known == stored_type);
        let (code, _) =
            known.ok_or_else(|| metadata.error(format!("GGUF has no type for {name}")))?;
        name.append_to(&mut header);
        (shape.len() as u32).append_to(&mut header);
        shape.iter().rev().for_each(|&size| (size as u64).append_to(&mut header));
        code.append_to(&mut header);
        offset.append_to(&mut header);
        offset += bytes_of(stored_type, shape).next_multiple_of(DEFAULT_ALIGNMENT) as u64;
    }
    write_padded(file, &header).in_file(metadata.path())?;

    let bar = progress::bar("Writing", offset);
    for output in tensors {
        let bytes = fetch(output)?;
        assert_eq!(bytes.len(), bytes_of(&output.stored_type, &output.shape), "{}", output.name);
        write_padded(&mut bar.wrap_write(&mut *file), &bytes).in_file(metadata.path())?;
    }
    Ok(())
}

fn append_metadata(metadata: &Metadata, header: &mut Vec<u8>) {
    (metadata.entries.len() as u64).append_to(header);
    // The Hub and other viewers look for the architecture at the start.
    let mut entries: Vec<_> = metadata.entries.iter().collect();
    entries.sort_by_key(|(key, _)| !key.starts_with("general."));
    for (key, entry) in entries {
        key.append_to(header);
        if let Some(length) = entry.length {
            ARRAY.append_to(header);
            (entry.kind as u32).append_to(header);
            (length as u64).append_to(header);
        } else {
            (entry.kind as u32).append_to(header);
        }
        header.extend_from_slice(&metadata.bytes[entry.range.clone()]);
    }
}

fn write_padded(file: &mut impl Write, bytes: &[u8]) -> std::io::Result<()> {
    file.write_all(bytes)?;
    let padding = bytes.len().next_multiple_of(DEFAULT_ALIGNMENT) - bytes.len();
    file.write_all(&[0; DEFAULT_ALIGNMENT][..padding])
}
