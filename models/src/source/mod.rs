//! Where the files of a model or an adapter come from: a folder, or the Hub.

mod hub;

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::error::InFile;
use crate::files::Settings;
use crate::{Error, Result};
use hub::Repository;

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Folder(PathBuf),
    Hub(Arc<Repository>),
}

impl Source {
    pub(crate) fn open(name: &Path) -> Result<Self> {
        if name.is_dir() {
            Ok(Self::Folder(name.to_owned()))
        } else if name.exists() {
            Err(Error::in_file(name, "expected a model's folder, got a file"))
        } else {
            let repository = name.to_str().and_then(Repository::new);
            let repository = repository.ok_or("there is no such folder").in_file(name)?;
            Ok(Self::Hub(Arc::new(repository)))
        }
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    /// The file at `name` within the checkpoint, if there is one.
    pub(crate) fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        // Some names come from other files.
        let mut parts = Path::new(name).components();
        if name.is_empty() || !parts.all(|part| matches!(part, Component::Normal(_))) {
            return Err(self.error(format_args!("{name:?} is not the name of a file within it")));
        }
        match self {
            // A link that leads nowhere is found, so that opening it says what is wrong.
            Self::Folder(folder) => {
                Ok(Some(folder.join(name)).filter(|path| path.symlink_metadata().is_ok()))
            }
            Self::Hub(repository) => repository.fetch(name),
        }
    }

    pub(crate) fn require(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| self.lacks(name))
    }

    pub(crate) fn error(&self, problem: impl fmt::Display) -> Error {
        Error::file(format_args!("{self}: {problem}"))
    }

    pub(crate) fn lacks(&self, what: &str) -> Error {
        match self {
            Self::Folder(_) => Error::file(format!("{self} has no {what}")),
            Self::Hub(repository) => repository.lacks(what),
        }
    }

    pub(crate) fn settings(&self, name: &str) -> Result<Option<Settings>> {
        self.find(name)?.map(|path| Settings::read(&path)).transpose()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Hub(repository) => f.write_str(&repository.name),
        }
    }
}
