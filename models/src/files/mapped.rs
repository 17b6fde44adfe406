//! A file mapped into memory.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;

use crate::error::InFile;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Mapped {
    pub(crate) path: PathBuf,
    mapping: Mmap,
}

impl Mapped {
    /// Refuses, by name, the things that are commonly found in place of weights.
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        if !std::fs::metadata(path).in_file(path)?.is_file() {
            return Err("expected a file of tensors, got a folder or a device").in_file(path);
        }
        // SAFETY: The mapping is read-only, and this crate replaces a file by renaming, never by
        // writing into it. That nobody else does is a stated condition of opening one.
        let mapping = unsafe { Mmap::map(&File::open(path).in_file(path)?) }.in_file(path)?;
        let impostor = match mapping.trim_ascii_start() {
            _ if mapping.is_empty() => "an empty file, perhaps from a download that did not finish",
            text if text.starts_with(b"version https://git-lfs") => {
                "a Git LFS pointer; run `git lfs pull`"
            }
            text if is_web_page(text) => "a web page, perhaps from a download that failed",
            _ => return Ok(Arc::new(Self { path: path.to_owned(), mapping })),
        };
        Err(Error::in_file(path, format_args!("expected tensors, got {impostor}")))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.mapping
    }

    /// Lets go of pages that have been read, which would otherwise count as the process's memory
    /// beside the copy that was made of them.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub(crate) fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        // SAFETY: Every caller's range lies within the mapping, which is of a file and is never
        // written, so its pages come back the same. Only memory is at stake if this fails.
        let _ = unsafe {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            self.mapping.unchecked_advise_range(advice, range.start, range.len())
        };
    }
}

fn is_web_page(text: &[u8]) -> bool {
    let opening =
        text.first_chunk().map(|opening: &[u8; 5]| opening.map(|byte| byte.to_ascii_lowercase()));
    matches!(opening.as_ref(), Some(b"<!doc" | b"<html"))
}
