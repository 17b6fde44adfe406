//! The file that a GGUF export goes to, and what may be replaced there.

use std::path::{Path, PathBuf};

use tensorhal_files::Inputs;

use crate::Result;
use crate::error::InFile;
use crate::files::gguf;

/// Fails if writing to `path` would lose what must be kept.
pub(super) fn check_replaceable(path: &Path, overwrites: bool, sources: &[PathBuf]) -> Result<()> {
    let mut inputs = Inputs::default();
    sources.iter().filter(|source| source.exists()).for_each(|source| inputs.add(source));
    inputs.check_spared(path).in_file(path)?;
    if !path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
        Ok(())
    } else if !overwrites {
        Err("it exists already, and overwriting it was not asked for").in_file(path)
    } else if !gguf::is_at(path) {
        Err("it exists and is not a GGUF file, so it is not overwritten").in_file(path)
    } else {
        Ok(())
    }
}
