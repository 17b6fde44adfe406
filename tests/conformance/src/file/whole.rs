//! Writes a file so that an interrupted run leaves no half of one.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

/// Writes a file under another name and then renames it, so that it is there whole or not at all.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    // Opened here so that it gets the usual permissions, not a temporary file's private ones.
    let mut draft = tempfile::Builder::new()
        .make_in(folder.unwrap_or(Path::new(".")), |draft| fs::File::create_new(draft))?;
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}
