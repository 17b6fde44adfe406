//! The first bytes of a file, which tell its format.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use tensorhal_files::InputFile;

use crate::error::InFile;
use crate::{Error, Result};

const SIGNATURE_BYTES: u64 = 1024;
pub(super) const GGML_MAGICS: [&[u8]; 4] = [b"lmgg", b"fmgg", b"tjgg", b"algg"];

/// Opens a file of tensors, and gives its first bytes. Common wrong files, such as Git LFS
/// pointers, get a specific error.
pub(super) fn open(path: &Path) -> Result<(Arc<InputFile>, Vec<u8>)> {
    let file = InputFile::open(path).in_file(path)?;
    let mut first_bytes = Vec::new();
    let read = file.read(|reader| reader.take(SIGNATURE_BYTES).read_to_end(&mut first_bytes));
    read.flatten().in_file(path)?;
    match known_wrong_file(&first_bytes) {
        Some(kind) => Err(Error::in_file(path, format_args!("expected tensors, got {kind}"))),
        None => Ok((Arc::new(file), first_bytes)),
    }
}

fn known_wrong_file(first_bytes: &[u8]) -> Option<&'static str> {
    let text = first_bytes.trim_ascii_start().to_ascii_lowercase();
    if first_bytes.is_empty() {
        Some("an empty file, perhaps from a download that did not finish")
    } else if text.starts_with(b"version https://git-lfs") {
        Some("a Git LFS pointer; run `git lfs pull`")
    } else if text.starts_with(b"<!doc") || text.starts_with(b"<html") {
        Some("a web page, perhaps from a download that failed")
    } else if GGML_MAGICS.iter().any(|magic| first_bytes.starts_with(magic)) {
        Some("a file in GGML's format from before GGUF; convert the model again")
    } else {
        None
    }
}
