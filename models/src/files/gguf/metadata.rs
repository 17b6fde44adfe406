//! A GGUF file's keys and values, with errors that name the file and the key.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::value::{Entry, Readable, Scalar, Writable};
use crate::{Error, Result};

/// Values stay as the file has them until they are asked for, as a vocabulary has a great many.
#[derive(Clone)]
pub(crate) struct Metadata {
    pub(super) path: PathBuf,
    pub(super) bytes: Vec<u8>,
    pub(super) entries: BTreeMap<String, Entry>,
}

impl Metadata {
    /// Empty metadata, for a file that errors call `path`.
    pub(crate) fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), bytes: Vec::new(), entries: BTreeMap::new() }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub(crate) fn optional<'a, T: Readable<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let read = |entry: &Entry| {
            let scalar = self.scalars(entry).next().filter(|_| entry.length.is_none());
            scalar.and_then(T::of).ok_or_else(|| self.mismatch(key, T::EXPECTED, self.show(entry)))
        };
        self.entries.get(key).map(read).transpose()
    }

    pub(crate) fn get<'a, T: Readable<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    pub(crate) fn get_or<'a, T: Readable<'a>>(&'a self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    pub(crate) fn optional_list<'a, T: Readable<'a>>(
        &'a self,
        key: &str,
    ) -> Result<Option<Vec<T>>> {
        let Some(entry) = self.entries.get(key) else { return Ok(None) };
        let length = entry.length.ok_or_else(|| self.mismatch(key, "a list", self.show(entry)))?;
        let mut list = Vec::new();
        for (index, scalar) in self.scalars(entry).enumerate() {
            let mismatch = || self.mismatch(&format!("{key}[{index}]"), T::EXPECTED, scalar);
            let element = T::of(scalar).ok_or_else(mismatch)?;
            // Reserve only once the type has matched, or a list of bytes could claim many times the
            // file's size.
            if index == 0 {
                list.reserve_exact(length);
            }
            list.push(element);
        }
        Ok(Some(list))
    }

    pub(crate) fn list<'a, T: Readable<'a>>(&'a self, key: &str) -> Result<Vec<T>> {
        self.optional_list(key)?.ok_or_else(|| self.missing(key))
    }

    /// How many elements `key` has, if it is a list.
    pub(crate) fn length_of(&self, key: &str) -> Option<usize> {
        self.entries.get(key)?.length
    }

    pub(crate) fn error(&self, problem: impl fmt::Display) -> Error {
        Error::in_file(&self.path, problem)
    }

    pub(crate) fn unsupported(&self, key: &str) -> Error {
        match self.entries.get(key) {
            Some(entry) => self.error(format!("{key:.80} = {} is not supported", self.show(entry))),
            None => self.missing(key),
        }
    }

    pub(crate) fn set<T: Writable>(&mut self, key: &str, value: T) {
        let entry = Entry { length: None, ..self.append([value]) };
        self.entries.insert(key.to_owned(), entry);
    }

    pub(crate) fn set_list<T: Writable>(&mut self, key: &str, list: impl IntoIterator<Item = T>) {
        let entry = self.append(list);
        self.entries.insert(key.to_owned(), entry);
    }

    pub(crate) fn copy_from(&mut self, other: &Self, is_wanted: impl Fn(&str) -> bool) {
        for (key, entry) in other.entries.iter().filter(|(key, _)| is_wanted(key)) {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(&other.bytes[entry.range.clone()]);
            self.entries.insert(key.clone(), Entry { range: start..self.bytes.len(), ..*entry });
        }
    }

    fn append<T: Writable>(&mut self, list: impl IntoIterator<Item = T>) -> Entry {
        let start = self.bytes.len();
        let length = list.into_iter().inspect(|value| value.append_to(&mut self.bytes)).count();
        Entry { kind: T::KIND, length: Some(length), range: start..self.bytes.len() }
    }

    fn scalars<'a>(&'a self, entry: &Entry) -> impl Iterator<Item = Scalar<'a>> + use<'a> {
        let kind = entry.kind;
        let mut rest = &self.bytes[entry.range.clone()];
        (0..entry.length.unwrap_or(1)).map(move |_| kind.take(&mut rest))
    }

    fn show(&self, entry: &Entry) -> String {
        match entry.length {
            Some(length) => format!("a list of {length}"),
            None => self.scalars(entry).map(|scalar| scalar.to_string()).collect(),
        }
    }

    fn missing(&self, key: &str) -> Error {
        self.error(format_args!("{key} is missing"))
    }

    fn mismatch(&self, key: &str, expected: &str, actual: impl fmt::Display) -> Error {
        self.error(format_args!("{key}: expected {expected}, got {actual}"))
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.entries.iter().map(|(key, entry)| (key, self.show(entry)));
        f.debug_map().entries(entries).finish()
    }
}
