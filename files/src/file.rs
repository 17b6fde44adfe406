//! Writes a file atomically.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{self, Path, PathBuf};

use crate::draft::{Draft, begin_commit, copy_permissions, draft_name};
use crate::resolve::{ResolvedPath, folder_of, metadata_if_exists};
use crate::{registry, system};

/// Writes `bytes` through a [`FileDraft`].
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = FileDraft::create(path)?;
    draft.write_all(bytes)?;
    draft.commit()
}

/// Whether writing to `path` is writing to this process's standard output.
pub fn is_standard_output(path: &Path) -> bool {
    let [output, _] = system::standard_streams();
    path.metadata().is_ok_and(|found| {
        !system::is_character_device(&found)
            && output.is_some_and(|file| is_same_file(&found, &file))
    })
}

/// A writer whose contents replace a file at [`commit`](Self::commit). If it is dropped first, the
/// file is unchanged.
///
/// Symbolic links are followed, even dangling ones. A FIFO, a device or a descriptor such as
/// `/dev/stdout` is written to directly.
#[derive(Debug)]
pub struct FileDraft {
    target: PathBuf,
    strategy: Strategy,
}

#[derive(Debug)]
enum Strategy {
    /// A draft in the target's folder, which is renamed over the target.
    Rename(Draft),
    /// A draft in the temporary folder, which is copied into the target because no file can be
    /// created beside it.
    CopyInto(File),
    Stream(File),
}

impl FileDraft {
    /// The file's folder must exist.
    pub fn create(path: &Path) -> io::Result<Self> {
        registry::check_not_input(path)?;
        let resolved = ResolvedPath::of(path)?;
        let found = metadata_if_exists(&resolved.end)?;
        let text = path.to_string_lossy();
        // `Path` ignores a final `/` or `/.`, though either asks for a folder.
        let is_named_as_folder =
            text.strip_suffix('.').unwrap_or(&text).ends_with(path::is_separator);
        if is_named_as_folder || found.as_ref().is_some_and(Metadata::is_dir) {
            return Err(io::Error::new(ErrorKind::IsADirectory, "expected a file, got a folder"));
        }
        let strategy = match found {
            None => Strategy::Rename(draft_for_new(&resolved.end)?),
            Some(old) if old.is_file() && !resolved.ends_at_descriptor() => {
                strategy_for_existing(&resolved.end, &old)?
            }
            Some(stream) => Strategy::Stream(open_stream(&resolved.end, &stream)?),
        };
        Ok(Self { target: resolved.end, strategy })
    }

    /// Fails if [`create`](Self::create) would, and changes nothing.
    pub fn check(path: &Path) -> io::Result<()> {
        // Opening a FIFO blocks until it has a reader, and closing it gives that reader end of
        // file.
        if path.metadata().is_ok_and(|found| system::is_fifo(&found)) {
            return system::check_writable(path);
        }
        Self::create(path).map(drop)
    }

    /// Syncs what was written and puts it in place.
    pub fn commit(mut self) -> io::Result<()> {
        let folder = folder_of(&self.target);
        match &mut self.strategy {
            Strategy::Stream(_) => Ok(()),
            Strategy::CopyInto(draft) => {
                let _commit = begin_commit();
                overwrite(&self.target, draft)
            }
            Strategy::Rename(draft) => {
                draft.file.sync_all()?;
                let _commit = begin_commit();
                match draft.replace_at(&self.target, folder) {
                    // It is a mount point, or another user's file in a folder such as /tmp.
                    Err(error) if forbids_rename(&error) => {
                        overwrite(&self.target, &mut draft.file)
                    }
                    renamed => renamed.map(|()| system::sync_folder(folder)),
                }
            }
        }
    }
}

impl Write for FileDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.strategy {
            Strategy::Rename(Draft { file, .. })
            | Strategy::CopyInto(file)
            | Strategy::Stream(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn draft_for_new(target: &Path) -> io::Result<Draft> {
    let folder = folder_of(target);
    if !folder.exists() {
        let problem = format!("there is no folder {}", folder.display());
        return Err(io::Error::new(ErrorKind::NotFound, problem));
    }
    Draft::new_in(folder)
}

fn strategy_for_existing(target: &Path, old: &Metadata) -> io::Result<Strategy> {
    // A rename would replace a file that its owner has protected.
    system::check_writable(target)?;
    match Draft::new_in(folder_of(target)) {
        Ok(draft) => copy_permissions(old, &draft.file).map(|()| Strategy::Rename(draft)),
        Err(error) if forbids_rename(&error) => tempfile::tempfile().map(Strategy::CopyInto),
        Err(error) => Err(error),
    }
}

/// Whether `error` says that the folder's entries cannot be changed. The file itself may still be
/// writable.
fn forbids_rename(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}

fn is_same_file(found: &Metadata, file: &File) -> bool {
    file.metadata().is_ok_and(|open| system::identity(&open) == system::identity(found))
}

/// A standard stream is duplicated, not reopened, so that it shares its file position.
fn open_stream(path: &Path, found: &Metadata) -> io::Result<File> {
    let mut standard = system::standard_streams().into_iter().flatten();
    let standard = standard.find(|file| is_same_file(found, file));
    standard.map_or_else(|| File::options().write(true).append(found.is_file()).open(path), Ok)
}

/// Copies `draft` into a file that cannot be replaced, and restores the file if that fails.
fn overwrite(path: &Path, draft: &mut File) -> io::Result<()> {
    let mut target = File::options().read(true).write(true).open(path)?;
    let mut backup = draft_name().tempfile()?;
    io::copy(&mut target, backup.as_file_mut())?;
    let Err(error) = copy_over(draft, &mut target) else { return Ok(()) };
    if copy_over(backup.as_file_mut(), &mut target).is_err() {
        let (_, kept) = backup.keep()?;
        let problem = format!("{error}; its old contents are in {}", kept.display());
        return Err(io::Error::new(error.kind(), problem));
    }
    Err(error)
}

/// Truncates `to` last, so that its old contents can still be restored on a full disk.
fn copy_over(from: &mut File, to: &mut File) -> io::Result<()> {
    from.rewind()?;
    to.rewind()?;
    let bytes = io::copy(from, to)?;
    to.set_len(bytes)?;
    to.sync_all()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_replaced_is_overwritten_or_restored() {
        let folder = tempfile::tempdir().unwrap();
        let [target, draft] = ["target", "draft"].map(|name| folder.path().join(name));
        fs::write(&target, "old and long").unwrap();
        fs::write(&draft, "new").unwrap();

        let mut unreadable = File::options().write(true).open(&draft).unwrap();
        assert!(overwrite(&target, &mut unreadable).is_err());
        assert_eq!(fs::read(&target).unwrap(), b"old and long");
        overwrite(&target, &mut File::open(&draft).unwrap()).unwrap();
        assert_eq!(fs::read(&target).unwrap(), b"new");
    }
}
