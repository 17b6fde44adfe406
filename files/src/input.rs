//! Reads files, and detects changes to them meanwhile. Nothing is memory-mapped, since reading a
//! mapping of a truncated file kills the process with SIGBUS.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{self, Path, PathBuf};
use std::time::SystemTime;

use crate::{note_input, system};

/// A regular file as it was when it was opened. Once it has been written into, reading it fails.
/// It may be renamed, replaced or removed.
///
/// If half of the process's file descriptors are in use when it is opened, it keeps none. It is
/// then reopened for each read, and so must stay at its path.
#[derive(Debug)]
pub struct InputFile {
    path: PathBuf,
    version: Version,
    access: Access,
}

#[derive(Debug)]
enum Access {
    Open(File),
    ByAbsolutePath(PathBuf),
}

/// Leaves out `ctime`, which renaming or removing a file also changes.
#[derive(Debug, PartialEq)]
struct Version {
    identity: Option<(u64, u64)>,
    bytes: u64,
    modified: Option<SystemTime>,
}

impl From<Metadata> for Version {
    fn from(found: Metadata) -> Self {
        Self {
            identity: system::identity(&found),
            bytes: found.len(),
            modified: found.modified().ok(),
        }
    }
}

impl Version {
    /// Call this after reading: a write updates the modification time before it changes the bytes.
    fn check(&self, file: &File) -> io::Result<()> {
        let now = Self::from(file.metadata()?);
        if now == *self {
            return Ok(());
        }
        let change = if now.bytes < self.bytes { "truncated" } else { "changed" };
        Err(io::Error::other(format!("the file was {change} while it was being read")))
    }
}

impl InputFile {
    /// Opens it, and [notes](note_input) it as an input.
    pub fn open(path: &Path) -> io::Result<Self> {
        note_input(path)?;
        // Checked before opening, because opening a FIFO blocks until it has a writer.
        if !path.metadata()?.is_file() {
            let problem = "expected a file, got a folder, a pipe or a device";
            return Err(io::Error::new(ErrorKind::InvalidInput, problem));
        }
        let file = File::open(path)?;
        let version = file.metadata()?.into();
        let access = if system::are_descriptors_scarce(&file) {
            Access::ByAbsolutePath(path::absolute(path)?)
        } else {
            Access::Open(file)
        };
        Ok(Self { path: path.to_owned(), version, access })
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its size when it was opened.
    pub fn bytes(&self) -> u64 {
        self.version.bytes
    }

    /// Calls `read` with a reader at the file's start. If the file has changed by the time `read`
    /// returns, that error replaces its result.
    pub fn read<T>(&self, read: impl FnOnce(&mut Reader<'_>) -> T) -> io::Result<T> {
        let reopened;
        let file = match &self.access {
            Access::Open(file) => file,
            Access::ByAbsolutePath(path) => {
                reopened = File::open(path)?;
                &reopened
            }
        };
        let result = read(&mut Reader { file, position: 0, end: self.bytes() });
        self.version.check(file).map(|()| result)
    }
}

/// A reader of an [`InputFile`] with its own position, so that threads can read at once.
#[derive(Debug)]
pub struct Reader<'a> {
    file: &'a File,
    position: u64,
    end: u64,
}

impl Reader<'_> {
    /// Fills `buffer` from `offset` on.
    pub fn read_exact_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.position = offset;
        self.read_exact(buffer)
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = system::read_at(self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.end.checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A file or a pipe that is read from start to end. Once a file has been written into, reading
/// fails, so that a truncated one does not pass for a short one.
#[derive(Debug)]
pub struct InputStream {
    file: File,
    version: Option<Version>,
}

impl InputStream {
    /// Opens it, and [notes](note_input) it as an input.
    pub fn open(path: &Path) -> io::Result<Self> {
        note_input(path)?;
        let file = File::open(path)?;
        let version = Some(file.metadata()?).filter(Metadata::is_file).map(Version::from);
        Ok(Self { file, version })
    }
}

impl Read for InputStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.version.iter().try_for_each(|version| version.check(&self.file))?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_whose_file_is_truncated_does_not_just_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(8).unwrap();
        let mut stream = InputStream::open(file.path()).unwrap();
        stream.read_exact(&mut [0; 4]).unwrap();
        file.as_file().set_len(4).unwrap();
        assert!(stream.read(&mut [0; 4]).unwrap_err().to_string().contains("truncated"));
    }
}
