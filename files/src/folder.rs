//! Writes a folder, all or nothing.
//!
//! An existing folder is kept, and only its contents are swapped. So it keeps its permissions, and
//! may be a mount point, the working folder, or inside a read-only folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::draft::{Draft, PREFIX, begin_commit, copy_permissions, draft_name};
use crate::resolve::{ResolvedPath, folder_of, metadata_if_exists};
use crate::{registry, system};

/// Creates a folder and its ancestors, if they do not exist. Symbolic links are followed, even
/// dangling ones.
pub fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(ResolvedPath::of(path)?.end)
}

/// A set of [added](Self::add) files that replaces a folder's contents at [`commit`](Self::commit).
/// If it is dropped first, the folder is unchanged, or is not created.
#[derive(Debug)]
pub struct FolderDraft {
    target: PathBuf,
    /// The target, or else the nearest folder above it that exists.
    base: PathBuf,
    files: Vec<(PathBuf, Draft)>,
}

impl FolderDraft {
    /// Fails unless files can be created at `path`, and changes nothing. Symbolic links are
    /// followed, even dangling ones.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut target = ResolvedPath::of(path)?.end;
        if let Some(found) = metadata_if_exists(&target)? {
            if !found.is_dir() {
                return Err(io::Error::new(
                    ErrorKind::NotADirectory,
                    "expected a folder, got a file",
                ));
            }
            // A path such as `..` may lead through a folder that the commit moves.
            target = target.canonicalize()?;
        }
        let base = target.ancestors().find(|folder| folder.exists()).unwrap_or(&target).to_owned();
        Draft::new_in(&base)?;
        Ok(Self { target, base, files: Vec::new() })
    }

    /// Where the folder is or will be, after any links.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Whether the folder is empty or absent, so that a commit would remove nothing.
    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(!self.target.exists() || contents(&self.target)?.is_empty())
    }

    /// Fails if a commit would remove a [protected](crate::protect_inputs) input or another
    /// output's folder, or would empty a volume mounted inside the folder. It walks the whole
    /// folder.
    pub fn check_removable(&self) -> io::Result<()> {
        registry::check_holds_no_input(&self.target)?;
        let mut entries = WalkDir::new(&self.target).min_depth(1).into_iter().flatten();
        let Some(mount) = entries.find(|entry| system::is_mount_point(entry.path())) else {
            return Ok(());
        };
        let problem = format!("it holds the mount point {}", mount.path().display());
        Err(io::Error::new(ErrorKind::ResourceBusy, problem))
    }

    /// A new file, whose `name` is relative and may have folders in it.
    pub fn add(&mut self, name: impl AsRef<Path>) -> io::Result<&mut File> {
        let draft = Draft::new_in(&self.base)?;
        if let Ok(old) = self.target.join(&name).metadata()
            && old.is_file()
        {
            copy_permissions(&old, &draft.file)?;
        }
        let index = self.files.len();
        self.files.push((name.as_ref().to_owned(), draft));
        Ok(&mut self.files[index].1.file)
    }

    /// Syncs the files and puts them in place.
    pub fn commit(self) -> io::Result<()> {
        self.check_removable()?;
        self.files.iter().try_for_each(|(_, draft)| draft.file.sync_all())?;
        let _commit = begin_commit();
        let staging = draft_name().tempdir_in(&self.base)?;
        let new = staging.path().join("new");
        self.assemble(&new)?;
        if self.target.exists() {
            return exchange_contents(&self.target, &new, staging);
        }
        let parent = folder_of(&self.target);
        fs::create_dir_all(parent)?;
        fs::rename(&new, &self.target)?;
        system::sync_folder(parent);
        Ok(())
    }

    fn assemble(&self, new: &Path) -> io::Result<()> {
        fs::create_dir(new)?;
        let mut folders = BTreeSet::new();
        for (name, draft) in &self.files {
            fs::create_dir_all(new.join(folder_of(name)))?;
            draft.link_at(&new.join(name))?;
            folders.extend(name.ancestors().skip(1));
        }
        for folder in folders {
            if let Ok(old) = self.target.join(folder).metadata()
                && let Ok(opened) = File::open(new.join(folder))
                && old.is_dir()
            {
                copy_permissions(&old, &opened)?;
            }
            system::sync_folder(&new.join(folder));
        }
        Ok(())
    }
}

/// The names in `folder`, without drafts and the `lost+found` that a new volume has.
fn contents(folder: &Path) -> io::Result<Vec<OsString>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != "lost+found" && !name.to_string_lossy().starts_with(PREFIX));
    Ok(names)
}

/// Moves every old entry out before any new one in, so that the two are never mixed.
fn exchange_contents(target: &Path, new: &Path, staging: TempDir) -> io::Result<()> {
    let old = staging.path().join("old");
    fs::create_dir(&old)?;
    let mut moves = Vec::new();
    for (from, to) in [(target, &*old), (new, target)] {
        moves.extend(contents(from)?.iter().map(|name| (from.join(name), to.join(name))));
    }
    for (done, (from, to)) in moves.iter().enumerate() {
        let Err(error) = fs::rename(from, to) else { continue };
        let mut problem = format!("{} could not be moved: {error}", from.display());
        if moves[..done].iter().rev().try_for_each(|(from, to)| fs::rename(to, from)).is_err() {
            problem += &format!("; the old contents are in {}", staging.keep().display());
        }
        return Err(io::Error::new(error.kind(), problem));
    }
    system::sync_folder(target);
    staging.close().map_err(|error| {
        let problem = format!("it was written, but its old contents could not be removed: {error}");
        io::Error::new(error.kind(), problem)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exchange_that_fails_part_way_puts_the_old_contents_back() {
        let target = tempfile::tempdir().unwrap();
        fs::write(target.path().join("weights"), "old").unwrap();
        let staging = draft_name().tempdir_in(&target).unwrap();
        // The new entries lie within an old one, so they are gone when their turn comes.
        let new = target.path().join("new");
        fs::create_dir_all(new.join("weights")).unwrap();

        assert!(exchange_contents(target.path(), &new, staging).is_err());
        assert_eq!(fs::read(target.path().join("weights")).unwrap(), b"old");
        assert_eq!(fs::read_dir(&target).unwrap().count(), 2);
    }
}
