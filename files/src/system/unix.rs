//! What only Unix can do. `windows.rs` has the same functions.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD};
use rustix::process::{Resource, getrlimit};

const OWN_DESCRIPTORS: &str = "/proc/self/fd";

/// The device and the inode, which all the names of a file share.
pub(crate) fn identity(metadata: &Metadata) -> Option<(u64, u64)> {
    Some((metadata.dev(), metadata.ino()))
}

/// Whether it is a device such as a terminal or `/dev/null`, which keeps nothing.
pub(crate) fn is_character_device(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device()
}

pub(crate) fn is_fifo(metadata: &Metadata) -> bool {
    metadata.file_type().is_fifo()
}

#[cfg(target_os = "linux")]
pub(crate) fn is_mount_point(path: &Path) -> bool {
    use rustix::fs::{StatxAttributes, StatxFlags, statx};

    let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_mount_point(_path: &Path) -> bool {
    false
}

/// Checks without opening the file, which a FIFO's reader or a file watcher would notice.
pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::WRITE_OK)?)
}

/// Copies of the descriptors of standard output and standard error.
pub(crate) fn standard_streams() -> [Option<File>; 2] {
    [io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|descriptor| descriptor.try_clone_to_owned().ok().map(File::from))
}

/// A file in `folder` that has no name until [`link`] gives it one, if the file system has those.
#[cfg(target_os = "linux")]
pub(crate) fn unnamed_file(folder: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags};

    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let descriptor = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?;
    Path::new(OWN_DESCRIPTORS).is_dir().then(|| descriptor.into())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn unnamed_file(_folder: &Path) -> Option<File> {
    None
}

pub(crate) fn link(unnamed: &File, path: &Path) -> io::Result<()> {
    let own = format!("{OWN_DESCRIPTORS}/{}", unnamed.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Best effort: only root can change the owner, and only a member of a group can set it.
pub(crate) fn copy_owner(old: &Metadata, new: &File) {
    _ = fchown(new, None, Some(old.gid()));
    _ = fchown(new, Some(old.uid()), None);
}

/// Makes changes to the folder's entries durable.
pub(crate) fn sync_folder(folder: &Path) {
    // Errors are ignored: the change has been made, and some file systems cannot sync a folder.
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}

pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

/// Whether half of the process's descriptors are taken. A new one gets the lowest free number.
pub(crate) fn are_descriptors_scarce(newest: &File) -> bool {
    let limit = getrlimit(Resource::Nofile).current;
    limit.is_some_and(|limit| u64::from(newest.as_raw_fd().cast_unsigned()) >= limit / 2)
}
