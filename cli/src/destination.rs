//! Keeps a command's outputs apart from its inputs, and checks them before its work starts.
//!
//! An output is refused if it has nowhere to go, is another output, or is something that the
//! command reads. The libraries note the files that they open, and [`open_input`] notes those that
//! the command opens itself.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, Result};
use tensorhal_files::{FileDraft, FolderDraft, InputStream, note_input};

/// Where `check` and `compare` save cases, unless told otherwise.
pub(crate) const FAILURES: &str = "tensorhal-failures";

fn describe(flag: &str, path: &Path) -> String {
    format!("{flag} {}", path.display())
}

/// Claims an output file, whose folder must exist.
pub(crate) fn claim_file(flag: &str, path: &Path) -> Result<()> {
    let name = describe(flag, path);
    tensorhal_files::claim_file(&name, path).and_then(|()| FileDraft::check(path)).context(name)
}

/// Claims output files in a folder that need not exist yet. The folder may hold other files, even
/// inputs.
pub(crate) fn claim_files_in(flag: &str, folder: &Path, files: &[impl AsRef<Path>]) -> Result<()> {
    let name = describe(flag, folder);
    tensorhal_files::claim_place(&name, folder).with_context(|| name.clone())?;
    if folder.is_dir() && !files.is_empty() {
        return files.iter().try_for_each(|file| claim_file(flag, file.as_ref()));
    }
    FolderDraft::create(folder).context(name)?;
    files.iter().try_for_each(|file| {
        let name = describe(flag, file.as_ref());
        tensorhal_files::claim_file(&name, file.as_ref()).context(name)
    })
}

/// Claims the `--out` folder for cases that fail on `device`. Their names are not known yet, so
/// each file there that one might replace is claimed.
pub(crate) fn claim_failures(folder: &Path, device: &str) -> Result<()> {
    let prefix = format!("{}-", device.replace(':', "-"));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let earlier = entries.filter(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with(&prefix) && name.ends_with(".safetensors")
    });
    for path in earlier.map(|entry| entry.path()) {
        let name = describe("--out", &path);
        tensorhal_files::claim_file(&name, &path).context(name)?;
    }
    let name = describe("--out", folder);
    tensorhal_files::claim_place(&name, folder).with_context(|| name.clone())?;
    // A run that passes writes nothing, so a folder that nobody asked for need not be writable.
    if folder != Path::new(FAILURES) {
        FolderDraft::create(folder).context(name)?;
    }
    Ok(())
}

/// Opens a file of text, or standard input for `-`, so that no output replaces it.
pub(crate) fn open_input(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        // The shell may have opened a file for it.
        note_input(Path::new("/dev/stdin")).context("standard input")?;
        return Ok(Box::new(io::stdin()));
    }
    let file = InputStream::open(path);
    Ok(Box::new(file.with_context(|| path.display().to_string())?))
}
