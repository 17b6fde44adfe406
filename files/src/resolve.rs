//! Where a path leads. Unlike `canonicalize`, this needs nothing to be there, and keeps the links.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

pub(crate) struct ResolvedPath {
    /// Has no link in it, unless it [is a descriptor](Self::ends_at_descriptor). It stays relative
    /// if it can, since the folders above the working one may be closed to this user.
    pub(crate) end: PathBuf,
    /// Where each link on the way lies.
    pub(crate) links: Vec<PathBuf>,
}

impl ResolvedPath {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        if path.as_os_str().is_empty() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the path is empty"));
        }
        let mut resolved = Self { end: PathBuf::from("."), links: Vec::new() };
        resolved.walk(path)?;
        Ok(resolved)
    }

    fn walk(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            // The path goes on, so the descriptor is a folder's.
            if self.ends_at_descriptor() {
                self.follow_link()?;
            }
            match component {
                Component::CurDir => {}
                Component::ParentDir if self.end.file_name().is_some() => _ = self.end.pop(),
                other => self.end.push(other),
            }
            if !self.ends_at_descriptor() {
                self.follow_link()?;
            }
        }
        Ok(())
    }

    fn follow_link(&mut self) -> io::Result<()> {
        let Ok(target) = fs::read_link(&self.end) else { return Ok(()) };
        if self.links.len() == MAX_LINKS {
            let problem = format!("it leads through a loop of links, or over {MAX_LINKS} of them");
            return Err(io::Error::new(ErrorKind::InvalidInput, problem));
        }
        self.links.push(self.end.clone());
        self.end.pop();
        self.walk(&target)
    }

    /// Whether it ends at a file that a process has open, as `/dev/stdout` does. Such a link's text
    /// need not be a path.
    pub(crate) fn ends_at_descriptor(&self) -> bool {
        let is_listing = |folder: &Path| {
            folder == Path::new("/dev/fd")
                || (folder.starts_with("/proc") && folder.ends_with("fd"))
        };
        self.end.parent().is_some_and(is_listing)
    }
}

/// What is at `path`, if anything is.
pub(crate) fn metadata_if_exists(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// The folder that holds the end of a route.
pub(crate) fn folder_of(end: &Path) -> &Path {
    end.parent().unwrap_or(end)
}
