//! An architecture's keys, with a record of which have been read.

use std::collections::BTreeSet;

use crate::files::gguf::{Metadata, Readable};
use crate::{Error, Result};

/// Key names are given without the `<architecture>.` prefix that they have in the file.
pub(super) struct Keys<'a> {
    pub(super) metadata: &'a Metadata,
    prefix: String,
    unread: BTreeSet<&'a str>,
}

impl<'a> Keys<'a> {
    pub(super) fn new(metadata: &'a Metadata, architecture: &str) -> Self {
        let prefix = format!("{architecture}.");
        let unread = metadata.keys().filter(|key| key.starts_with(&prefix)).collect();
        Self { metadata, prefix, unread }
    }

    /// The key with its prefix. Marks it as read.
    pub(super) fn take(&mut self, name: &str) -> String {
        let key = format!("{}{name}", self.prefix);
        self.unread.remove(key.as_str());
        key
    }

    pub(super) fn optional<T: Readable<'a>>(&mut self, name: &str) -> Result<Option<T>> {
        self.metadata.optional(&self.take(name))
    }

    pub(super) fn get<T: Readable<'a>>(&mut self, name: &str) -> Result<T> {
        self.metadata.get(&self.take(name))
    }

    pub(super) fn get_or<T: Readable<'a>>(&mut self, name: &str, default: T) -> Result<T> {
        self.metadata.get_or(&self.take(name), default)
    }

    /// For a key whose zero counts as absent.
    pub(super) fn nonzero(&mut self, name: &str) -> Result<Option<f64>> {
        Ok(self.optional(name)?.filter(|&number| number != 0.0))
    }

    pub(super) fn unsupported(&mut self, name: &str) -> Error {
        self.metadata.unsupported(&self.take(name))
    }

    /// Refuses any value but `standard`.
    pub(super) fn refuse_unless<T: Readable<'a> + PartialEq>(
        &mut self,
        name: &str,
        standard: T,
    ) -> Result<()> {
        match self.optional::<T>(name)? {
            Some(value) if value != standard => Err(self.unsupported(name)),
            _ => Ok(()),
        }
    }

    /// Other writers add keys that llama.cpp does not read, so an unknown one is no error.
    pub(super) fn warn_of_unread(&self) {
        let Some(first) = self.unread.first() else { return };
        let others = match self.unread.len() - 1 {
            0 => String::new(),
            count => format!(", as are {count} more keys"),
        };
        log::warn!("{}, and is left out{others}", self.metadata.unsupported(first));
    }
}
