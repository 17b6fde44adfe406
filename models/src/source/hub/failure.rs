//! Why the Hub did not supply something, and whether asking again could help.

use std::io::{self, ErrorKind};
use std::time::Duration;

use ureq::Timeout;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// A 404 without the Hub's code for an absent file. Proxies send these, and so do mirrors.
    #[error("it was not found")]
    NotFound { names_commit: bool },
    #[error("it does not exist, or is private or gated and needs HF_TOKEN")]
    Denied,
    #[error("the Hub could not be reached ({0})")]
    NoConnection(String),
    #[error("the connection to the Hub failed ({0})")]
    Interrupted(String),
    #[error("the Hub answered with status {status}{}", asks_for(.wait))]
    Unavailable { status: u16, wait: Option<Duration> },
    #[error("the download is damaged: {0}")]
    Damaged(String),
    #[error("the Hub's answer cannot be used ({0})")]
    Unusable(String),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

fn asks_for(wait: &Option<Duration>) -> String {
    wait.map(|wait| format!(", and asks for a wait of {} s", wait.as_secs())).unwrap_or_default()
}

impl Failure {
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Interrupted(_) | Self::Unavailable { .. } | Self::Damaged(_))
    }

    /// Treats a 404 as transient, for a file that is known to exist.
    pub(super) fn of_existing_file(self) -> Self {
        match self {
            Self::NotFound { .. } => Self::Unavailable { status: 404, wait: None },
            failure => failure,
        }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};

        let was_connected = match &error {
            ureq::Error::Timeout(stage) => !matches!(stage, Timeout::Resolve | Timeout::Connect),
            ureq::Error::Io(error) => {
                [BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof]
                    .contains(&error.kind())
            }
            ureq::Error::Protocol(_) => true,
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                return Self::Unusable(error.to_string());
            }
            _ => false,
        };
        let cause = error.to_string();
        if was_connected { Self::Interrupted(cause) } else { Self::NoConnection(cause) }
    }
}
