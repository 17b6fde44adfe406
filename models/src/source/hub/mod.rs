//! Files from the Hugging Face Hub, through the cache that its Python libraries keep.
//!
//! This module decides when to ask the Hub, and what to assume when it does not answer. Many of the
//! files that are looked for are optional, and wrongly taking one to be absent changes a model's
//! results. `docs/hub.md` has the rules, and why the `hf-hub` crate is not used.

mod address;
mod cache;
mod client;
mod download;
mod failure;
mod options;
mod response;
mod retry;
mod snapshot;
mod verify;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

use crate::{Error, Result};
use cache::Cache;
use client::Client;
use download::Download;
use failure::Failure;
use response::RemoteFile;
use retry::{Retries, RetryBudget};
use snapshot::Snapshot;

#[derive(Debug)]
pub(crate) struct Repository {
    pub(super) name: String,
    revision: String,
    cache: Cache,
    client: Client,
    retries: u32,
    offline_variable: Option<&'static str>,
    /// Fixed by the first request, so that all files come from one commit.
    snapshot: OnceLock<Snapshot>,
    /// The Hub has failed, or offline mode is on, so the cache is used wherever possible.
    is_offline: AtomicBool,
    absence_warning: Once,
}

/// Whether `part` can be used unescaped as one segment of a file path or a URL.
pub(super) fn is_safe_segment(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with(['.', '-'])
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Repository {
    /// `None` unless `text` has the form `[owner/]name[@revision]`.
    pub(super) fn new(text: &str) -> Option<Self> {
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        if name.split('/').count() > 2
            || !name.split('/').chain(revision.split('/')).all(is_safe_segment)
        {
            return None;
        }
        let offline_variable = options::offline_variable();
        Some(Self {
            name: name.to_owned(),
            revision: revision.to_owned(),
            cache: Cache::new(&options::cache_folder(), name),
            client: Client::new(),
            retries: options::retries(),
            offline_variable,
            snapshot: OnceLock::new(),
            is_offline: AtomicBool::new(offline_variable.is_some()),
            absence_warning: Once::new(),
        })
    }

    pub(super) fn is_offline(&self) -> bool {
        self.is_offline.load(Relaxed)
    }

    pub(super) fn missing(&self, what: &str) -> Error {
        let place = if self.is_offline() { "in the cache" } else { "on the Hub" };
        Error::hub(format_args!("{} has no {what} {place}", self.name))
    }

    /// The file's place in the cache, after downloading it if need be.
    pub(super) fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let snapshot = self.snapshot(file)?;
        let path = self.cache.snapshot(&snapshot.commit).join(file);
        if path.exists() {
            return Ok(Some(path));
        }
        let Some(remote) = self.locate(snapshot, file)? else { return Ok(None) };
        self.store(&snapshot.commit, file, &remote).map(|()| Some(path))
    }

    /// Where to download a file that is not in the cache, or `None` if it is taken to be absent.
    fn locate(&self, snapshot: &Snapshot, file: &str) -> Result<Option<RemoteFile>> {
        let name = &self.name;
        let is_listed = snapshot.lists(file);
        // The listing overrules a `.no_exist` record, because release 0.1 wrote one for any 404.
        if is_listed != Some(true) && self.cache.records_absence(&snapshot.commit, file) {
            return Ok(None);
        }
        let needs_answer = is_listed.unwrap_or(!snapshot.had_weights && !self.is_offline());
        if needs_answer {
            if let Some(switch) = self.offline_variable {
                let problem = format!("{name} has a {file} that is not in the cache");
                return Err(Error::hub(format!("{problem}, and {switch} is set")));
            }
            let remote = self.ask(snapshot, file, RetryBudget::Full);
            return remote.map_err(|failure| Error::hub(format!("{name}: {file}: {failure}")));
        }
        if !self.is_offline() {
            match self.ask(snapshot, file, RetryBudget::Short) {
                Ok(remote) => return Ok(remote),
                Err(failure) => self.fall_back_on_cache(&failure),
            }
        }
        if is_listed.is_none() {
            self.warn_of_assumed_absence(file, "is not in the cache");
        }
        Ok(None)
    }

    fn ask(
        &self,
        snapshot: &Snapshot,
        file: &str,
        budget: RetryBudget,
    ) -> Result<Option<RemoteFile>, Failure> {
        let is_listed = snapshot.lists(file);
        let inspect = || self.client.inspect(&self.name, &snapshot.commit, file);
        let entry = self.retries(file, budget).run(|| match (inspect(), is_listed) {
            (entry, Some(true)) => entry.map_err(Failure::of_existing_file),
            // Without a listing, only a second request can show that the 404 was transient.
            (Err(Failure::NotFound { .. }), None) => inspect(),
            (entry, _) => entry,
        });
        match entry {
            Ok(entry) => {
                if entry.file.is_none() {
                    self.cache.record_absence(&entry.commit, file);
                }
                Ok(entry.file)
            }
            Err(Failure::NotFound { names_commit }) => {
                if is_listed.is_none() && !names_commit {
                    self.warn_of_assumed_absence(file, "gets a 404 that may not be the Hub's own");
                }
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }

    fn store(&self, commit: &str, file: &str, remote: &RemoteFile) -> Result<()> {
        let stored = self.cache.store(commit, file, remote, |partial| {
            let download = Download { client: &self.client, remote, label: file, partial };
            download.run(self.retries(file, RetryBudget::Full))
        });
        stored.map_err(|failure| {
            let folder = self.cache.folder.display();
            Error::hub(format!("{}: downloading {file} to {folder} failed: {failure}", self.name))
        })?;
        self.record_commit(commit);
        Ok(())
    }

    fn retries(&self, file: &str, budget: RetryBudget) -> Retries {
        Retries::new(format!("{}: {file}", self.name), self.retries, budget)
    }

    fn fall_back_on_cache(&self, failure: &Failure) {
        log::warn!("{}: {failure}, so the copy in the cache is used", self.name);
        self.is_offline.store(true, Relaxed);
    }

    /// Warns only once, as a model lacks most of the optional files.
    fn warn_of_assumed_absence(&self, file: &str, evidence: &str) {
        self.absence_warning.call_once(|| {
            log::warn!(
                "{}: {file}, and any other file that {evidence}, is taken to be absent",
                self.name
            );
        });
    }
}
