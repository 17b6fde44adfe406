//! Chooses the commit that all of a repository's files come from.

use std::collections::BTreeSet;

use super::Repository;
use super::failure::Failure;
use super::retry::RetryBudget;
use crate::source::names_in;
use crate::{Error, Result};

/// Every model or adapter has one of these.
const SETTINGS_FILES: [&str; 2] = ["config.json", "adapter_config.json"];

#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) commit: String,
    /// The names of all its files, if the Hub has ever given them.
    listing: Option<BTreeSet<String>>,
    /// Whether the cache had the weights before this run downloaded anything.
    pub(super) had_weights: bool,
}

impl Snapshot {
    /// `None` if there is no listing to tell.
    pub(super) fn lists(&self, file: &str) -> Option<bool> {
        self.listing.as_ref().map(|names| names.contains(file))
    }
}

impl Repository {
    /// `file` is the one that is wanted first.
    pub(super) fn snapshot(&self, file: &str) -> Result<&Snapshot> {
        if let Some(snapshot) = self.snapshot.get() {
            return Ok(snapshot);
        }
        let commit = self.choose_commit(file)?;
        let listing = self.cache.listing(&commit).or_else(|| {
            let names = (!self.is_offline()).then(|| self.client.list(&self.name, &commit))??;
            self.cache.record_listing(&commit, &names);
            Some(names)
        });
        let had_weights = self.cache.has_weights(&commit);
        Ok(self.snapshot.get_or_init(|| Snapshot { commit, listing, had_weights }))
    }

    /// The repository's file names. Offline, they are those in the cache. Online without a listing
    /// there are none, so that earlier downloads cannot change what a name resolves to.
    pub(in crate::source) fn file_names(&self, likely: &str) -> Result<BTreeSet<String>> {
        let Snapshot { listing, commit, .. } = self.snapshot(likely)?;
        let cached = || self.is_offline().then(|| names_in(&self.cache.snapshot(commit)));
        Ok(listing.clone().or_else(cached).unwrap_or_default())
    }

    /// Asks which commit the revision is at. Without an answer, the cache's last one serves.
    fn choose_commit(&self, file: &str) -> Result<String> {
        let name = &self.name;
        let cached = self.cache.commit_of(&self.revision);
        if let Some(switch) = self.offline_variable {
            let problem =
                format!("{name} is not a folder and is not in the cache, and {switch} is set");
            return cached.ok_or_else(|| Error::hub(problem));
        }
        let has_weights = cached.as_ref().is_some_and(|commit| self.cache.has_weights(commit));
        let budget = if has_weights { RetryBudget::Short } else { RetryBudget::Full };
        let inspect = |file| {
            self.retries(file, budget).run(|| self.client.inspect(name, &self.revision, file))
        };
        // A mirror's 404 does not name the commit, so try the files that every repository of a
        // model or an adapter has.
        let entry = SETTINGS_FILES.into_iter().fold(inspect(file), |entry, other| match entry {
            Err(Failure::NotFound { .. }) => inspect(other),
            entry => entry,
        });
        match (entry, cached) {
            (Ok(entry), _) => {
                self.record_commit(&entry.commit);
                Ok(entry.commit)
            }
            (Err(failure), Some(cached)) => {
                self.fall_back_on_cache(&failure);
                Ok(cached)
            }
            (Err(failure), None) => Err(Error::hub(format!(
                "{name} is not a folder, and asking the Hub for its {file} failed: {failure}"
            ))),
        }
    }

    pub(super) fn record_commit(&self, commit: &str) {
        if let Err(error) = self.cache.record_commit(&self.revision, commit) {
            let folder = self.cache.folder.display();
            log::warn!("{folder} cannot record that {} is {commit}: {error}", self.revision);
        }
    }
}
