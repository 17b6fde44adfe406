//! A temporary file that becomes the output once it is complete.
//!
//! Where the file system allows (`O_TMPFILE`), it has no name, so nothing is left behind however
//! the process ends. Elsewhere it has a hidden name, which is recorded for [`abandon_drafts`].

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use crate::system;

/// The prefix of every temporary file and folder.
pub(crate) const PREFIX: &str = ".tensorhal-draft-";

static NAMED_DRAFTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
/// Each commit in progress holds a read lock.
static COMMITS: RwLock<()> = RwLock::new(());

/// For a program that is about to exit on a signal: waits for the commits in progress, and removes
/// every other draft. A thread that then tries to commit blocks forever.
pub fn abandon_drafts() {
    std::mem::forget(COMMITS.write());
    let named = named_drafts();
    for path in named.iter() {
        _ = fs::remove_file(path);
    }
    std::mem::forget(named);
}

/// Blocks [`abandon_drafts`] while the guard lives, so that a commit is not interrupted halfway.
pub(crate) fn begin_commit() -> RwLockReadGuard<'static, ()> {
    COMMITS.read().unwrap_or_else(PoisonError::into_inner)
}

fn named_drafts() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    NAMED_DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn draft_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX);
    builder
}

#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) file: File,
    name: Option<PathBuf>,
}

impl Draft {
    pub(crate) fn new_in(folder: &Path) -> io::Result<Self> {
        match system::unnamed_file(folder) {
            Some(file) => Ok(Self { file, name: None }),
            None => Self::named_in(folder),
        }
    }

    fn named_in(folder: &Path) -> io::Result<Self> {
        let mut named = named_drafts();
        // Opened here so that it gets the usual permissions, not a temporary file's private ones.
        let (file, name) = draft_name().make_in(folder, |name| File::create_new(name))?.keep()?;
        named.insert(name.clone());
        Ok(Self { file, name: Some(name) })
    }

    /// Gives the draft the name `path`, which must be free and on the draft's file system.
    pub(crate) fn link_at(&self, path: &Path) -> io::Result<()> {
        match &self.name {
            Some(name) => fs::rename(name, path),
            None => system::link(&self.file, path),
        }
    }

    /// Atomically replaces the file at `path`, whose folder is `folder`.
    pub(crate) fn replace_at(&self, path: &Path, folder: &Path) -> io::Result<()> {
        if self.name.is_some() {
            return self.link_at(path);
        }
        match self.link_at(path) {
            // A link cannot replace a file, so link under a temporary name and rename that.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(draft_name().make_in(folder, |name| self.link_at(name))?.persist(path)?)
            }
            linked => linked,
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let mut named = named_drafts();
            _ = fs::remove_file(name);
            named.remove(name);
        }
    }
}

/// Gives `new` the owner and permissions of the file that it replaces.
pub(crate) fn copy_permissions(old: &Metadata, new: &File) -> io::Result<()> {
    // A file system without permissions shows the same for every file, and refuses to set them.
    if new.metadata()?.permissions() != old.permissions() {
        new.set_permissions(old.permissions())?;
    }
    system::copy_owner(old, new);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// One test, since no draft can be made after they have been abandoned.
    #[test]
    fn a_named_draft_is_put_in_place_or_removed() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("target");
        let count = || fs::read_dir(&folder).unwrap().count();
        fs::write(&target, "old").unwrap();

        let mut kept = Draft::named_in(folder.path()).unwrap();
        kept.file.write_all(b"new").unwrap();
        kept.replace_at(&target, folder.path()).unwrap();
        drop([kept, Draft::named_in(folder.path()).unwrap()]);
        assert_eq!((count(), fs::read(&target).unwrap()), (1, b"new".to_vec()));

        std::mem::forget(Draft::named_in(folder.path()).unwrap());
        assert_eq!(count(), 2);
        abandon_drafts();
        assert_eq!(count(), 1);
    }
}
