//! The functions of `unix.rs` on Windows, where files are told apart by their resolved paths alone.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

pub(crate) fn identity(_metadata: &Metadata) -> Option<(u64, u64)> {
    None
}

pub(crate) fn is_character_device(metadata: &Metadata) -> bool {
    !metadata.is_file() && !metadata.is_dir()
}

pub(crate) fn is_fifo(_metadata: &Metadata) -> bool {
    false
}

pub(crate) fn is_mount_point(_path: &Path) -> bool {
    false
}

pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
    File::options().write(true).open(path).map(drop)
}

pub(crate) fn standard_streams() -> [Option<File>; 2] {
    [None, None]
}

pub(crate) fn unnamed_file(_folder: &Path) -> Option<File> {
    None
}

pub(crate) fn link(_unnamed: &File, _path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn copy_owner(_old: &Metadata, _new: &File) {}

pub(crate) fn sync_folder(_folder: &Path) {}

pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}

pub(crate) fn are_descriptors_scarce(_newest: &File) -> bool {
    false
}
