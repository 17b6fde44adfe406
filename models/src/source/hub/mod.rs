//! Files from the Hugging Face Hub, through the cache that its Python libraries keep.
//!
//! The `hf-hub` crate is not used. Its light releases ignore the system's certificates and most of
//! the standard variables, and its current one takes longer to build than all the rest.

mod client;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, io};

use crate::error::InFile;
use crate::variables::{is_switched_on, path_variable};
use crate::{Error, Result};
use client::{Client, Failure, Remote};

/// Every model has it.
const MODEL_FILE: &str = "config.json";

#[derive(Debug)]
pub(crate) struct Repository {
    pub(super) name: String,
    revision: String,
    /// Its folder in the cache.
    folder: PathBuf,
    client: Client,
    /// Settled by the first request, so that all files come from one commit.
    snapshot: OnceLock<Snapshot>,
}

#[derive(Debug)]
struct Snapshot {
    commit: String,
    is_offline: bool,
}

fn home() -> PathBuf {
    let caches = || {
        path_variable(&["XDG_CACHE_HOME"])
            .unwrap_or(env::home_dir().unwrap_or_default().join(".cache"))
    };
    path_variable(&["HF_HOME"]).unwrap_or_else(|| caches().join("huggingface"))
}

/// Safe as a part of a path and of an address.
fn is_plain(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with(['.', '-'])
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Repository {
    /// `None` unless `text` has the form `[owner/]name[@revision]`.
    pub(super) fn new(text: &str) -> Option<Self> {
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        if name.split('/').count() > 2 || !name.split('/').chain(revision.split('/')).all(is_plain)
        {
            return None;
        }
        let cache = path_variable(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
            .unwrap_or_else(|| home().join("hub"));
        Some(Self {
            name: name.to_owned(),
            revision: revision.to_owned(),
            folder: cache.join(format!("models--{}", name.replace('/', "--"))),
            client: Client::new(),
            snapshot: OnceLock::new(),
        })
    }

    pub(super) fn lacks(&self, what: &str) -> Error {
        let is_offline = self.snapshot.get().is_some_and(|snapshot| snapshot.is_offline);
        let place = if is_offline { "in the cache" } else { "on the Hub" };
        Error::hub(format_args!("{} has no {what} {place}", self.name))
    }

    /// The file's place in the cache, after downloading it if need be.
    pub(super) fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let snapshot = match self.snapshot.get() {
            Some(snapshot) => snapshot,
            None => {
                self.choose_snapshot(file).map(|snapshot| self.snapshot.get_or_init(|| snapshot))?
            }
        };
        let [path, absence] = ["snapshots", ".no_exist"]
            .map(|kind| self.folder.join(kind).join(&snapshot.commit).join(file));
        if path.exists() || absence.exists() || snapshot.is_offline {
            return Ok(Some(path).filter(|path| path.exists()));
        }
        match self.client.inspect(&self.name, &snapshot.commit, file) {
            Ok(remote) => self.store(&remote, file, &path).map(|()| Some(path)),
            Err(Failure::NotFound) => {
                // This only saves asking again, so a cache that cannot be written is no obstacle.
                _ = write_whole(&absence, |_| Ok(()));
                Ok(None)
            }
            Err(failure) => Err(Error::hub(format!("{}: {file}: {failure}", self.name))),
        }
    }

    /// Asks which commit the revision is at. Without a network, the cache's last answer serves.
    fn choose_snapshot(&self, file: &str) -> Result<Snapshot> {
        let (name, reference) = (&self.name, self.folder.join("refs").join(&self.revision));
        let recorded = fs::read_to_string(&reference).ok().map(|text| text.trim().to_owned());
        let cached = recorded
            .iter()
            .chain([&self.revision])
            .find(|commit| is_plain(commit) && self.folder.join("snapshots").join(commit).is_dir());
        let cached = cached.map(|commit| Snapshot { commit: commit.clone(), is_offline: true });
        let switches = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
        if let Some(switch) = switches.into_iter().find(|name| is_switched_on(name)) {
            let problem =
                format!("{name} is not a folder and is not in the cache, and {switch} is set");
            return cached.ok_or_else(|| Error::hub(problem));
        }
        let inspect = |file| self.client.inspect(name, &self.revision, file);
        let remote = match inspect(file) {
            // The first file that is asked for may be one that a model need not have.
            Err(Failure::NotFound) if file != MODEL_FILE => inspect(MODEL_FILE),
            remote => remote,
        };
        match (remote, cached) {
            (Ok(Remote { commit, .. }), _) => {
                if commit != self.revision && recorded.as_ref() != Some(&commit) {
                    write_whole(&reference, |file| io::Write::write_all(file, commit.as_bytes()))
                        .in_file(&reference)?;
                }
                Ok(Snapshot { commit, is_offline: false })
            }
            (Err(failure), Some(cached)) => {
                log::warn!("{name}: {failure}, so the copy in the cache is used");
                Ok(cached)
            }
            (Err(failure), None) => Err(Error::hub(format!(
                "{name} is not a folder, and asking the Hub for its {file} failed: {failure}"
            ))),
        }
    }

    fn store(&self, remote: &Remote, file: &str, path: &Path) -> Result<()> {
        let blob = self.folder.join("blobs").join(&remote.etag);
        if !blob.exists() {
            let written = write_whole(&blob, |output| self.client.download(remote, file, output));
            written.map_err(|error| {
                let (name, folder) = (&self.name, self.folder.display());
                Error::hub(format_args!("{name}: downloading {file} to {folder} failed: {error}"))
            })?;
        }
        fs::create_dir_all(path.parent().unwrap_or(path)).in_file(path)?;
        // A link to a blob that has since been removed would be in the way.
        _ = fs::remove_file(path);
        #[cfg(unix)]
        let linked = {
            let top = "../".repeat(file.split('/').count() + 1);
            std::os::unix::fs::symlink(format!("{top}blobs/{}", remote.etag), path)
        };
        #[cfg(not(unix))]
        let linked = fs::hard_link(&blob, path);
        // Another process may have made it first.
        if path.exists() { Ok(()) } else { linked.in_file(path) }
    }
}

/// The file appears only once `write` has succeeded.
fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new()
        .suffix(".incomplete")
        .make_in(folder, |draft| File::create_new(draft))?;
    write(draft.as_file_mut())?;
    Ok(draft.persist(path).map(drop)?)
}
