//! Resolves a path's symbolic links. Unlike `canonicalize`, it works on paths that do not exist,
//! and records the links that it follows.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

pub(crate) struct ResolvedPath {
    /// Contains no link, unless it [is a descriptor](Self::ends_at_descriptor). It stays relative
    /// if it can, since this user may have no access to the working folder's ancestors.
    pub(crate) end: PathBuf,
    /// The path of each link that was followed.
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
            // More components follow, so the descriptor refers to a folder.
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

/// The metadata of `path`, or `None` if nothing is there.
pub(crate) fn metadata_if_exists(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// The folder that holds a resolved path.
pub(crate) fn folder_of(end: &Path) -> &Path {
    end.parent().unwrap_or(end)
}
