//! What the environment says about the Hub and its cache.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{env, io};

use tensorhal_files::InputStream;

use crate::variables::{is_switched_on, path_variable, variable};

const METADATA_TIMEOUT: Duration = Duration::from_secs(10);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Effectively infinite, but cannot overflow an `Instant`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1_000_000);
const RETRIES: u32 = 5;

fn home() -> PathBuf {
    let caches = || {
        path_variable(&["XDG_CACHE_HOME"])
            .unwrap_or(env::home_dir().unwrap_or_default().join(".cache"))
    };
    path_variable(&["HF_HOME"]).unwrap_or_else(|| caches().join("huggingface"))
}

pub(super) fn cache_folder() -> PathBuf {
    path_variable(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home().join("hub"))
}

/// The variable that forbids the network, if one does.
pub(super) fn offline_variable() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_switched_on(name))
}

pub(super) fn endpoint() -> String {
    let endpoint = variable(&["HF_ENDPOINT"]);
    endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

pub(super) fn token() -> Option<String> {
    let path = path_variable(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home().join("token"));
    let given = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]);
    let token = given
        .or_else(|| io::read_to_string(InputStream::open(&path).ok()?).ok())?
        .trim()
        .to_owned();
    (!token.is_empty() && !is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then_some(token)
}

pub(super) fn retries() -> u32 {
    number("TENSORHAL_HUB_RETRIES", Some).unwrap_or(RETRIES)
}

/// How long the server may be silent.
pub(super) struct Timeouts {
    pub(super) metadata: Duration,
    pub(super) download: Duration,
}

/// A server that is known to be slow at one kind of request is given as long for the other.
pub(super) fn timeouts() -> Timeouts {
    let seconds = |name| {
        let timeout = number(name, |seconds| Duration::try_from_secs_f32(seconds).ok());
        timeout.map(|timeout| timeout.min(LONGEST_TIMEOUT))
    };
    let metadata = seconds("HF_HUB_ETAG_TIMEOUT");
    let download = seconds("HF_HUB_DOWNLOAD_TIMEOUT");
    Timeouts {
        metadata: metadata.unwrap_or(METADATA_TIMEOUT.max(download.unwrap_or_default())),
        download: download.unwrap_or(DOWNLOAD_TIMEOUT).max(metadata.unwrap_or_default()),
    }
}

fn number<N: FromStr, T>(name: &str, convert: impl FnOnce(N) -> Option<T>) -> Option<T> {
    let text = variable(&[name])?;
    let value = text.trim().parse().ok().and_then(convert);
    if value.is_none() {
        log::warn!("{name} is ignored: expected a number from 0, got {text:?}");
    }
    value
}
