//! Detects that an output is an input, or contains one, through any links.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use crate::resolve::ResolvedPath;
use crate::system;

/// Two paths that share a key lead to the same thing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// An absolute path without links, which also identifies a file that does not exist yet.
    Path(PathBuf),
    /// The device and inode numbers, which hard links and bind mounts share.
    Identity((u64, u64)),
}

fn identity(found: &Metadata) -> Option<Key> {
    system::identity(found).map(Key::Identity)
}

fn resolve_absolute(path: &Path) -> Option<ResolvedPath> {
    ResolvedPath::of(&path::absolute(path).ok()?).ok()
}

/// The keys of what `path` resolves to. A terminal or `/dev/null` has none, as it holds no data to
/// lose.
pub(crate) fn keys(path: &Path) -> Vec<Key> {
    let found = ResolvedPath::of(path).and_then(|resolved| resolved.end.metadata()).ok();
    if found.as_ref().is_some_and(system::is_character_device) {
        return Vec::new();
    }
    let by_path = resolve_absolute(path).map(|resolved| Key::Path(resolved.end));
    by_path.into_iter().chain(found.as_ref().and_then(identity)).collect()
}

/// The keys of everything that reading `path` depends on: the file, its ancestors, and the
/// ancestors of each link on the way to it.
pub(crate) fn keys_with_ancestors(path: &Path) -> Vec<Key> {
    let mut all = keys(path);
    let Some(ResolvedPath { end, links }) = resolve_absolute(path) else { return all };
    for folder in links.iter().chain([&end]).flat_map(|step| step.ancestors().skip(1)) {
        all.push(Key::Path(folder.to_owned()));
        all.extend(folder.metadata().ok().as_ref().and_then(identity));
    }
    all
}

/// Files that are read, and so must not be replaced.
#[derive(Debug, Default)]
pub struct Inputs(HashMap<Key, Arc<Path>>);

impl Inputs {
    /// Adds a file or a folder, which need not be there. What a folder holds is not added with it.
    pub fn add(&mut self, input: &Path) {
        let shared = Arc::<Path>::from(input);
        self.0.extend(keys_with_ancestors(input).into_iter().map(|key| (key, shared.clone())));
    }

    /// Fails if `output` is an input, or an ancestor of one.
    pub fn check_not_input(&self, output: &Path) -> io::Result<()> {
        self.check(keys(output))
    }

    /// As [`check_not_input`](Self::check_not_input), and also walks `folder` for an input under
    /// another name: a hard link or a mount.
    pub fn check_holds_no_input(&self, folder: &Path) -> io::Result<()> {
        self.check_not_input(folder)?;
        let entries = WalkDir::new(folder).min_depth(1).into_iter().flatten();
        self.check(entries.filter_map(|entry| identity(&entry.path().symlink_metadata().ok()?)))
    }

    fn check(&self, keys: impl IntoIterator<Item = Key>) -> io::Result<()> {
        let Some(input) = keys.into_iter().find_map(|key| self.0.get(&key)) else { return Ok(()) };
        Err(overlap_error(format!("it would overwrite {}, which is an input", input.display())))
    }
}

pub(crate) fn overlap_error(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, problem)
}
