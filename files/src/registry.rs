//! The process's inputs and outputs, which must not overlap.
//!
//! Each reader registers its file here and each draft is checked here, so nobody keeps a list of a
//! model's files. When an input and an output collide, the one that comes second is refused.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::Inputs;
use crate::overlap::{Key, keys, keys_with_ancestors, overlap_error};
use crate::resolve::{ResolvedPath, folder_of};

/// `None` until [`protect_inputs`] is called, since other programs may want to read a file and then
/// replace it.
static REGISTRY: Mutex<Option<Registry>> = Mutex::new(None);

#[derive(Default)]
struct Registry {
    inputs: Inputs,
    /// The name of the output that each key belongs to.
    files: HashMap<Key, String>,
    places: HashMap<Key, String>,
    /// The name of each claimed file, with the canonical path of each folder that it needs.
    folders: Vec<(String, PathBuf)>,
}

impl Registry {
    fn check_not_claimed(&self, name: &str, keys: &[Key]) -> io::Result<()> {
        let claims = keys.iter().flat_map(|key| [self.files.get(key), self.places.get(key)]);
        match claims.flatten().find(|other| *other != name) {
            Some(other) => Err(overlap_error(format!(
                "it is the same as {other}, and one would overwrite the other"
            ))),
            None => Ok(()),
        }
    }
}

fn with_registry(action: impl FnOnce(&mut Registry) -> io::Result<()>) -> io::Result<()> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map_or(Ok(()), action)
}

/// From now on, the process replaces nothing that it reads. Until this is called, noting an input
/// and claiming an output do nothing.
pub fn protect_inputs() {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default();
}

/// Records that `path` is read, or would be if it were there. Fails if an output has claimed it.
pub fn note_input(path: &Path) -> io::Result<()> {
    with_registry(|registry| {
        registry.inputs.add(path);
        match keys_with_ancestors(path).iter().find_map(|key| registry.files.get(key)) {
            Some(output) => {
                Err(overlap_error(format!("it is an input, and {output} would overwrite it")))
            }
            None => Ok(()),
        }
    })
}

/// Records that the file at `path` will be written, as the output that messages call `name`. Fails
/// if it is an input, or an output of another name.
pub fn claim_file(name: &str, path: &Path) -> io::Result<()> {
    with_registry(|registry| {
        let keys = keys(path);
        registry.inputs.check_not_input(path)?;
        registry.check_not_claimed(name, &keys)?;
        registry.files.extend(keys.into_iter().map(|key| (key, name.to_owned())));
        // Writing needs the folder that the path names, and the one that its links lead to. The
        // `.` gives a bare file name a folder.
        let given = Path::new(".").join(path);
        let resolved = ResolvedPath::of(path).ok().map(|resolved| resolved.end);
        for file in resolved.into_iter().chain([given]) {
            if let Ok(folder) = folder_of(&file).canonicalize() {
                registry.folders.push((name.to_owned(), folder));
            }
        }
        Ok(())
    })
}

/// As [`claim_file`], but only against other outputs. It suits a folder that files will be put in,
/// which may hold inputs.
pub fn claim_place(name: &str, path: &Path) -> io::Result<()> {
    with_registry(|registry| {
        let keys = keys(path);
        registry.check_not_claimed(name, &keys)?;
        registry.places.extend(keys.into_iter().map(|key| (key, name.to_owned())));
        Ok(())
    })
}

pub(crate) fn check_not_input(output: &Path) -> io::Result<()> {
    with_registry(|registry| registry.inputs.check_not_input(output))
}

/// `folder` is a canonical path.
pub(crate) fn check_holds_no_input(folder: &Path) -> io::Result<()> {
    with_registry(|registry| {
        let is_within = |(_, other): &&(_, PathBuf)| other.starts_with(folder) && other != folder;
        if let Some((name, _)) = registry.folders.iter().find(is_within) {
            return Err(overlap_error(format!(
                "it holds the folder of {name}, which would be removed"
            )));
        }
        registry.inputs.check_holds_no_input(folder)
    })
}
