//! The Hub's HTTP interface. Each method makes one attempt.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::Deserialize;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::address::{escape, is_same_origin, resolve};
use super::failure::Failure;
use super::options::{self, Timeouts};
use super::response::{Content, Entry, Response};

const MAX_REDIRECTS: usize = 10;

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    timeouts: Timeouts,
    /// After any response, a failure to connect counts as transient, and not as being offline.
    has_answered: AtomicBool,
}

/// Leaves the token out.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
enum Request {
    Metadata,
    Listing,
    Content { start: u64 },
}

impl Client {
    pub(super) fn new() -> Self {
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
            // ureq's own rule for keeping a token across a redirect ignores the port.
            .max_redirects(0);
        Self {
            agent: config.build().into(),
            endpoint: options::endpoint(),
            token: options::token(),
            timeouts: options::timeouts(),
            has_answered: AtomicBool::new(false),
        }
    }

    /// What `repository` has under the name `file`, and which commit `revision` is at.
    pub(super) fn inspect(
        &self,
        repository: &str,
        revision: &str,
        file: &str,
    ) -> Result<Entry, Failure> {
        let file = file.split('/').map(escape).collect::<Vec<_>>().join("/");
        let address = format!("{}/{repository}/resolve/{}/{file}", self.endpoint, escape(revision));
        self.follow(Request::Metadata, address)?.into_entry()
    }

    /// The names of all the files of a commit, if the server gives them.
    pub(super) fn list(&self, repository: &str, commit: &str) -> Option<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Model {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }

        let address = format!("{}/api/models/{repository}/revision/{commit}", self.endpoint);
        let model: Model = self.follow(Request::Listing, address).ok()?.into_json()?;
        let names = model.siblings.into_iter().map(|sibling| sibling.rfilename);
        (model.sha == commit).then(|| names.collect())
    }

    /// Asks for the bytes from `start` on. The server may send earlier ones too.
    pub(super) fn open(&self, address: &str, start: u64) -> Result<Content, Failure> {
        self.follow(Request::Content { start }, address.to_owned())?.into_content()
    }

    fn follow(&self, request: Request, mut address: String) -> Result<Response, Failure> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(request, &address)?;
            let Some(location) = response.redirect() else { return Ok(response) };
            let target = resolve(&address, location);
            // A large file's details are on the Hub's redirect, not in the store that it leads to.
            let has_metadata = response.header("x-linked-etag").is_some()
                || response.commit().is_some() && !is_same_origin(&address, &target);
            if has_metadata && matches!(request, Request::Metadata) {
                return Ok(response);
            }
            address = target;
        }
        Err(Failure::Unusable(format!("more than {MAX_REDIRECTS} redirects")))
    }

    fn send(&self, request: Request, address: &str) -> Result<Response, Failure> {
        let Timeouts { metadata, download } = self.timeouts;
        let (mut builder, timeout) = match request {
            Request::Metadata => (self.agent.head(address), metadata),
            Request::Listing => (self.agent.get(address), metadata),
            Request::Content { start: 0 } => (self.agent.get(address), download),
            Request::Content { start } => {
                (self.agent.get(address).header("Range", format!("bytes={start}-")), download)
            }
        };
        if let Some(token) = &self.token
            && is_same_origin(address, &self.endpoint)
        {
            builder = builder.header("Authorization", format!("Bearer {token}"));
        }
        // Sizes and ranges would otherwise count compressed bytes.
        let config = builder
            .header("Accept-Encoding", "identity")
            .config()
            .timeout_resolve(Some(metadata))
            .timeout_connect(Some(metadata))
            .timeout_recv_response(Some(timeout))
            .timeout_per_read(Some(timeout));
        match config.build().call().map_err(Failure::from) {
            Ok(response) => {
                self.has_answered.store(true, Relaxed);
                Ok(Response::new(address, response))
            }
            Err(Failure::NoConnection(cause)) if self.has_answered.load(Relaxed) => {
                Err(Failure::Interrupted(cause))
            }
            Err(failure) => Err(failure),
        }
    }
}
