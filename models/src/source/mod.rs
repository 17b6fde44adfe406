//! Where the files of a model or an adapter come from: a folder, the Hub, or a GGUF file.

mod gguf;
mod hub;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{self, Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensorhal_files::note_input;

pub(crate) use gguf::GgufModel;

use crate::error::InFile;
use crate::files::Settings;
use crate::files::gguf::Metadata;
use crate::{Error, ErrorKind, Result};
use hub::Repository;

#[derive(Clone, Debug)]
pub(crate) struct Source {
    place: Place,
    /// The folder within the place where files are looked for. It is empty or ends in a slash.
    subfolder: String,
    /// The paths found so far. They are absolute, as the working directory may change.
    found: Arc<Mutex<BTreeSet<PathBuf>>>,
}

#[derive(Clone, Debug)]
enum Place {
    Folder(PathBuf),
    Hub(Arc<Repository>),
    /// A GGUF model is self-contained, so files beside it are ignored.
    Gguf {
        name: String,
        metadata: Arc<Metadata>,
    },
}

impl Source {
    pub(crate) fn open(name: &Path) -> Result<Self> {
        if name.is_dir() {
            Ok(Self::new(Place::Folder(name.to_owned()), &[name.to_owned()]))
        } else if name.exists() {
            Err(Error::in_file(name, "expected a model's folder, got a file"))
        } else {
            name.to_str().and_then(Self::on_hub).ok_or("there is no such folder").in_file(name)
        }
    }

    fn on_hub(name: &str) -> Option<Self> {
        Some(Self::new(Place::Hub(Arc::new(Repository::new(name)?)), &[]))
    }

    /// `paths` are those of its shards.
    pub(crate) fn of_gguf(name: String, metadata: Metadata, paths: Vec<PathBuf>) -> Self {
        Self::new(Place::Gguf { name, metadata: Arc::new(metadata) }, &paths)
    }

    fn new(place: Place, paths: &[PathBuf]) -> Self {
        let found = paths.iter().filter_map(|path| path::absolute(path).ok()).collect();
        Self { place, subfolder: String::new(), found: Arc::new(Mutex::new(found)) }
    }

    pub(crate) fn gguf(&self) -> Option<&Metadata> {
        if let Place::Gguf { metadata, .. } = &self.place { Some(metadata) } else { None }
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        if let Place::Folder(folder) = &self.place { Some(folder) } else { None }
    }

    /// The same place, with files looked for in `subfolder` of its root.
    pub(crate) fn within(&self, subfolder: String) -> Self {
        Self { subfolder, ..self.clone() }
    }

    pub(crate) fn root(&self) -> Self {
        self.within(String::new())
    }

    pub(crate) fn subfolder(&self) -> &str {
        &self.subfolder
    }

    /// Its folder, and every file that has been found in it so far.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.found().iter().cloned().collect()
    }

    fn found(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The names of the files at the top of a folder, or of all a repository's files, as far as
    /// they are known. The commit is resolved by asking the Hub for the `likely` file.
    fn file_names(&self, likely: &str) -> Result<BTreeSet<String>> {
        match &self.place {
            Place::Folder(folder) => Ok(names_in(folder)),
            Place::Hub(repository) => repository.file_names(likely),
            Place::Gguf { .. } => Ok(BTreeSet::new()),
        }
    }

    /// The file at `name` within the checkpoint, if there is one.
    pub(crate) fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        // Some names come from other files, such as a shard index, and must not leave the folder.
        let is_relative = |name: &str| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        if name.is_empty() || !is_relative(name) || !is_relative(&self.subfolder) {
            let name = format!("{}{name}", self.subfolder);
            return Err(self.error(format_args!("{name:?} is not the name of a file within it")));
        }
        let name = &format!("{}{name}", self.subfolder);
        let path = match &self.place {
            Place::Folder(folder) => Some(folder.join(name)),
            Place::Hub(repository) => repository.fetch(name)?,
            Place::Gguf { .. } => None,
        };
        let Some(path) = path else { return Ok(None) };
        // Even an absent file is an input: an output of its name would change the model.
        note_input(&path).in_file(&path)?;
        // A dangling link counts as found, so that opening it reports the problem.
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        self.found().extend(path::absolute(&path));
        Ok(Some(path))
    }

    /// As [`find`](Self::find), for a file that an export only copies. Running a model does not
    /// download these, so if one is missing from the cache while offline, that is only a warning.
    pub(crate) fn find_to_copy(&self, name: &str) -> Result<Option<PathBuf>> {
        match (self.find(name), &self.place) {
            (Err(error), Place::Hub(repository))
                if error.kind() == ErrorKind::Hub && repository.is_offline() =>
            {
                log::warn!("{error}; it is left out");
                Ok(None)
            }
            (found, _) => found,
        }
    }

    pub(crate) fn require(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| self.missing(name))
    }

    pub(crate) fn error(&self, problem: impl fmt::Display) -> Error {
        Error::file(format_args!("{self}: {problem}"))
    }

    pub(crate) fn missing(&self, what: &str) -> Error {
        let what = &match self.subfolder.strip_suffix('/') {
            Some(subfolder) => format!("{what} in {subfolder}"),
            None => what.to_owned(),
        };
        match &self.place {
            Place::Folder(_) | Place::Gguf { .. } => Error::file(format!("{self} has no {what}")),
            Place::Hub(repository) => repository.missing(what),
        }
    }

    pub(crate) fn settings(&self, name: &str) -> Result<Option<Settings>> {
        self.find(name)?.map(|path| Settings::read(&path)).transpose()
    }
}

fn names_in(folder: &Path) -> BTreeSet<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries.filter(|entry| !entry.path().is_dir());
    files.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Folder(folder) => folder.display().fmt(f),
            Place::Hub(repository) => f.write_str(&repository.name),
            Place::Gguf { name, .. } => f.write_str(name),
        }
    }
}
