//! The files that an export has beside its weights.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tensorhal_files::{FolderDraft, InputStream};

use crate::Result;
use crate::error::InFile;
use crate::source::Source;

/// Files by their names in the export.
#[derive(Debug, Default)]
pub(crate) struct SideFiles {
    pub(crate) copied: BTreeMap<String, PathBuf>,
    pub(crate) rewritten: BTreeMap<&'static str, Value>,
}

impl SideFiles {
    /// Adds the file if `source` has it, replacing any earlier one of that name.
    pub(crate) fn copy(&mut self, source: &Source, name: &str) -> Result<()> {
        self.copied.extend(source.find_to_copy(name)?.map(|path| (name.to_owned(), path)));
        Ok(())
    }

    /// Adds every file to `draft`, which errors call `folder`.
    pub(crate) fn write_to(&self, draft: &mut FolderDraft, folder: &Path) -> Result<()> {
        for (name, json) in &self.rewritten {
            let json = format!("{json:#}\n");
            draft.add(name).and_then(|file| file.write_all(json.as_bytes())).in_file(folder)?;
        }
        for (name, original) in &self.copied {
            let mut input = InputStream::open(original).in_file(original)?;
            let copied = draft.add(name).and_then(|copy| io::copy(&mut input, copy));
            copied
                .map_err(|error| format!("copying {}: {error}", original.display()))
                .in_file(folder)?;
        }
        Ok(())
    }
}
