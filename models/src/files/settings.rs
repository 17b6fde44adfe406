//! Text and JSON files, with errors that name the file and the key.

use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{DecoderResult, UTF_8};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tensorhal_files::InputStream;

use crate::error::InFile;
use crate::{Error, Result};

const MAX_TEXT_MIB: u64 = 1024;

/// Reads a text file in UTF-8, or in UTF-16 with a byte-order mark, as Windows saves one. The mark
/// is removed.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    read_text_from(InputStream::open(path).in_file(path)?, path, MAX_TEXT_MIB)
}

/// As [`read_text`], for an `input` that errors call `path`.
pub(crate) fn read_text_from(input: impl Read, path: &Path, max_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let mut input = input.take((max_mib << 20) + 1);
    input.read_to_end(&mut bytes).in_file(path)?;
    if input.limit() == 0 {
        return Err(format!("it is beyond the limit of {max_mib} MiB")).in_file(path);
    }
    let mut decoder = UTF_8.new_decoder();
    let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text = String::with_capacity(room.ok_or("it is too large").in_file(path)?);
    let is_last = true;
    let (result, _) = decoder.decode_to_string_without_replacement(&bytes, &mut text, is_last);
    if result != DecoderResult::InputEmpty {
        let line = 1 + text.matches('\n').count();
        return Err(format!("line {line} is not {}", decoder.encoding().name())).in_file(path);
    }
    if text.starts_with("version https://git-lfs") {
        return Err(Error::in_file(path, "it is a Git LFS pointer; run `git lfs pull`"));
    }
    // An editor may have added a second mark.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?)
        .map_err(|error| format!("it is not the JSON that was expected: {error}"))
        .in_file(path)
}

/// Named settings from a file. A null counts as absent.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) path: PathBuf,
    pub(crate) values: Map<String, Value>,
}

impl Settings {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), values: read_json(path)? })
    }

    /// As [`read`](Self::read), but the file is not recorded as an input, so an output may replace
    /// it. Any failure gives `None`.
    pub(crate) fn read_untracked(path: &Path) -> Option<Self> {
        let text = read_text_from(std::fs::File::open(path).ok()?, path, MAX_TEXT_MIB).ok()?;
        Some(Self { path: path.to_owned(), values: serde_json::from_str(&text).ok()? })
    }

    pub(crate) fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::in_file(&self.path, problem)
    }

    pub(crate) fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value)
            .map_err(|error| self.error(format_args!("{key}: {error}")))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.error(format_args!("{key} is missing")))
    }

    /// `default` is what the library that wrote the file takes an absent key to mean.
    pub(crate) fn get_or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// A value that may be given alone or as a list.
    pub(crate) fn one_or_more<T: DeserializeOwned>(&self, key: &str) -> Result<Option<Vec<T>>> {
        match self.values.get(key) {
            Some(Value::Array(_)) => self.optional(key),
            _ => Ok(self.optional(key)?.map(|one| vec![one])),
        }
    }

    /// Whether Python would take the value as true.
    pub(crate) fn is_set(&self, key: &str) -> bool {
        match self.values.get(key) {
            None | Some(Value::Null) => false,
            Some(Value::Bool(flag)) => *flag,
            Some(Value::Number(number)) => number.as_f64() != Some(0.0),
            Some(Value::String(text)) => !text.is_empty(),
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(items)) => !items.is_empty(),
        }
    }

    /// As [`is_set`](Self::is_set), but an absent key gives `default`. A null still gives false.
    pub(crate) fn is_set_or(&self, key: &str, default: bool) -> bool {
        if self.values.contains_key(key) { self.is_set(key) } else { default }
    }

    /// The settings under `key`, which may be absent. Their errors name it after the file.
    pub(crate) fn section(&self, key: &str) -> Result<Self> {
        let path = format!("{}: {key}", self.path.display()).into();
        Ok(Self { path, values: self.get_or(key, Map::new())? })
    }

    pub(crate) fn unsupported(&self, key: &str) -> Error {
        let value: String =
            self.values.get(key).unwrap_or(&Value::Null).to_string().chars().take(80).collect();
        self.error(format_args!("{key} = {value} is not supported"))
    }

    pub(crate) fn refuse_any_of(&self, keys: &[&str]) -> Result<()> {
        keys.iter().find(|key| self.is_set(key)).map_or(Ok(()), |key| Err(self.unsupported(key)))
    }

    /// Refuses any key that is not `known`, unless it is null.
    pub(crate) fn refuse_all_but(&self, known: &[&str]) -> Result<()> {
        let mut given = self.values.iter().filter(|(_, value)| !value.is_null());
        let unknown = given.find(|(key, _)| !known.contains(&key.as_str()));
        unknown.map_or(Ok(()), |(key, _)| Err(self.unsupported(key)))
    }

    /// Refuses any value for `key` but `standard`.
    pub(crate) fn refuse_unless<T: DeserializeOwned + PartialEq>(
        &self,
        key: &str,
        standard: impl Into<T>,
    ) -> Result<()> {
        match self.optional::<T>(key)? {
            Some(value) if value != standard.into() => Err(self.unsupported(key)),
            _ => Ok(()),
        }
    }
}
