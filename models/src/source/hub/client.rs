//! The Hub's HTTP interface.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder};

use super::{home, is_plain};
use crate::progress;
use crate::variables::{is_switched_on, path_variable, variable};

const MAX_REDIRECTS: usize = 5;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer, because a download that is given up starts again from nothing.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

/// Leaves the token out.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}

/// One file at one commit.
pub(super) struct Remote {
    url: String,
    pub(super) commit: String,
    pub(super) etag: String,
    bytes: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it was not found")]
    NotFound,
    #[error("it does not exist, or is private or gated and needs HF_TOKEN")]
    Denied,
    #[error("the Hub could not be reached ({0})")]
    Unreachable(String),
}

fn token() -> Option<String> {
    let path = path_variable(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home().join("token"));
    let given = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]);
    let token = given.or_else(|| fs::read_to_string(path).ok())?.trim().to_owned();
    (!token.is_empty() && !is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then_some(token)
}

impl Client {
    pub(super) fn new() -> Self {
        let seconds = |name| {
            Duration::try_from_secs_f32(variable(&[name])?.parse::<f32>().ok()?.min(1e6)).ok()
        };
        let answer = seconds("HF_HUB_ETAG_TIMEOUT").unwrap_or(ANSWER_TIMEOUT);
        let download = seconds("HF_HUB_DOWNLOAD_TIMEOUT");
        #[allow(
            deprecated,
            reason = "it lacks only post-quantum key exchange, and builds far faster"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tensorhal/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(answer))
            .timeout_recv_response(Some(answer.max(download.unwrap_or(ANSWER_TIMEOUT))))
            .timeout_per_read(Some(answer.max(download.unwrap_or(SILENCE_TIMEOUT))));
        let endpoint = variable(&["HF_ENDPOINT"]);
        let endpoint =
            endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/');
        Self { agent: config.build().into(), endpoint: endpoint.to_owned(), token: token() }
    }

    fn signed(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// A large file's own details are on the Hub's redirect to its store, so only redirects within
    /// the Hub, as for a renamed model, are followed.
    pub(super) fn inspect(
        &self,
        repository: &str,
        revision: &str,
        file: &str,
    ) -> Result<Remote, Failure> {
        let unreachable = |why: &dyn fmt::Display| Failure::Unreachable(why.to_string());
        let revision = revision.replace('/', "%2F");
        let mut url = format!("{}/{repository}/resolve/{revision}/{file}", self.endpoint);
        for _ in 0..MAX_REDIRECTS {
            let request = self.signed(self.agent.head(&url)).config().max_redirects(0).build();
            let response = request.call().map_err(|error| unreachable(&error))?;
            let header =
                |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
            let within_hub = header("location").filter(|place| place.starts_with('/'));
            match (response.status().as_u16(), within_hub) {
                (300..=399, Some(place)) => {
                    url = self.endpoint.splitn(4, '/').take(3).collect::<Vec<_>>().join("/") + place
                }
                (status @ 200..=399, _) => {
                    let etag = header("x-linked-etag")
                        .or(header("etag"))
                        .map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
                    let [Some(commit), Some(etag)] = [header("x-repo-commit"), etag]
                        .map(|text| text.filter(|text| is_plain(text)).map(str::to_owned))
                    else {
                        return Err(unreachable(&"the answer names no commit"));
                    };
                    let bytes = header("x-linked-size")
                        .or(header("content-length").filter(|_| status == 200));
                    let bytes = bytes.and_then(|text| text.parse().ok());
                    return Ok(Remote { url, commit, etag, bytes });
                }
                (404, _) => return Err(Failure::NotFound),
                (401 | 403, _) => return Err(Failure::Denied),
                (status, _) => return Err(unreachable(&format_args!("status {status}"))),
            }
        }
        Err(unreachable(&"too many redirects"))
    }

    pub(super) fn download(
        &self,
        remote: &Remote,
        label: &str,
        output: &mut impl io::Write,
    ) -> io::Result<()> {
        let response = self.signed(self.agent.get(&remote.url)).call().map_err(io::Error::other)?;
        if response.status() != 200 {
            return Err(io::Error::other(format!("status {}", response.status())));
        }
        let bar = progress::bar(label, remote.bytes.unwrap_or(0));
        let body = bar.wrap_read(response.into_body().into_reader());
        match (io::copy(&mut io::BufReader::with_capacity(1 << 20, body), output)?, remote.bytes) {
            (copied, Some(expected)) if copied != expected => {
                Err(io::Error::other(format!("{copied} of its {expected} bytes came")))
            }
            _ => Ok(()),
        }
    }
}
