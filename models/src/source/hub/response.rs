//! What the Hub's statuses and headers mean.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::de::DeserializeOwned;
use ureq::{Body, BodyReader, http};

use super::failure::Failure;
use super::is_safe_segment;

pub(super) struct Response {
    /// The address of the request that it answers.
    address: String,
    inner: http::Response<Body>,
}

/// The Hub's answer for one file name at one commit.
pub(super) struct Entry {
    pub(super) commit: String,
    /// `None` if the Hub says that there is no such file.
    pub(super) file: Option<RemoteFile>,
}

pub(super) struct RemoteFile {
    /// The address that gave the metadata. The one that it redirects to is signed, and expires.
    pub(super) address: String,
    pub(super) etag: String,
    pub(super) bytes: Option<u64>,
}

/// A file's bytes from `start` on.
pub(super) struct Content {
    pub(super) start: u64,
    /// The size of the whole file.
    pub(super) total: Option<u64>,
    pub(super) reader: BodyReader<'static>,
}

impl Response {
    pub(super) fn new(address: &str, inner: http::Response<Body>) -> Self {
        Self { address: address.to_owned(), inner }
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.header(name)?.parse().ok()
    }

    pub(super) fn redirect(&self) -> Option<&str> {
        self.header("location").filter(|_| self.inner.status().is_redirection())
    }

    pub(super) fn commit(&self) -> Option<&str> {
        self.header("x-repo-commit").filter(|commit| is_safe_segment(commit))
    }

    pub(super) fn into_entry(self) -> Result<Entry, Failure> {
        let status = self.inner.status();
        let commit = self.commit().map(str::to_owned);
        if !status.is_success() && !status.is_redirection() {
            let is_absent = status == 404 && self.header("x-error-code") == Some("EntryNotFound");
            let absence = commit.filter(|_| is_absent).map(|commit| Entry { commit, file: None });
            return absence.ok_or_else(|| self.failure());
        }
        let missing = |what| Failure::Unusable(format!("it has no {what}; is HF_ENDPOINT a Hub?"));
        let commit = commit.ok_or_else(|| missing("X-Repo-Commit"))?;
        let etag = self.header("x-linked-etag").or(self.header("etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let etag =
            etag.filter(|etag| is_safe_segment(etag)).ok_or_else(|| missing("ETag"))?.to_owned();
        let length = self.number("content-length").filter(|_| status.is_success());
        let bytes = self.number("x-linked-size").or(length);
        Ok(Entry { commit, file: Some(RemoteFile { address: self.address, etag, bytes }) })
    }

    pub(super) fn into_content(self) -> Result<Content, Failure> {
        let damaged = |problem: &str| Failure::Damaged(problem.to_owned());
        let (start, total) = match self.inner.status().as_u16() {
            200 => (0, self.number("content-length")),
            206 => {
                self.range().ok_or_else(|| damaged("a part that does not say where it starts"))?
            }
            416 => return Err(damaged("the file is shorter than the part that was kept")),
            _ => return Err(self.failure().of_existing_file()),
        };
        Ok(Content { start, total, reader: self.inner.into_body().into_reader() })
    }

    /// Bodies of more than 10 MB are not read.
    pub(super) fn into_json<T: DeserializeOwned>(mut self) -> Option<T> {
        let is_success = self.inner.status().is_success();
        serde_json::from_slice(&is_success.then(|| self.inner.body_mut().read_to_vec())?.ok()?).ok()
    }

    /// The start and the total of `Content-Range: bytes START-END/TOTAL`.
    fn range(&self) -> Option<(u64, Option<u64>)> {
        let (range, total) =
            self.header("content-range")?.strip_prefix("bytes ")?.split_once('/')?;
        Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
    }

    fn failure(&self) -> Failure {
        match self.inner.status().as_u16() {
            404 => Failure::NotFound { names_commit: self.commit().is_some() },
            401 | 403 => Failure::Denied,
            status @ (408 | 429 | 500..=599) => Failure::Unavailable {
                status,
                wait: self.rate_limit_reset().or(self.retry_after()),
            },
            status => Failure::Unusable(format!("status {status}")),
        }
    }

    /// The Hub sends `RateLimit: "resolvers";r=0;t=SECONDS` when no requests remain.
    fn rate_limit_reset(&self) -> Option<Duration> {
        let mut fields = self.header("ratelimit")?.split(';').map(str::trim);
        fields.find(|field| *field == "r=0")?;
        fields.find_map(|field| field.strip_prefix("t=")?.parse().ok()).map(Duration::from_secs)
    }

    /// It is a number of seconds, or a date.
    fn retry_after(&self) -> Option<Duration> {
        self.number("retry-after").map(Duration::from_secs).or_else(|| {
            let time = DateTimeParser::new().parse_timestamp(self.header("retry-after")?).ok()?;
            Some(Timestamp::now().duration_until(time).try_into().unwrap_or_default())
        })
    }
}
