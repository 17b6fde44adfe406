//! Trying again after a transient failure, with exponential backoff.

use std::thread;
use std::time::{Duration, Instant};

use super::failure::Failure;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// If the Hub asks for more than this, the user is told so rather than kept waiting.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How long a request may go on being retried when the cache could serve instead.
const SHORT_BUDGET: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RetryBudget {
    /// The cache can serve if the request fails.
    Short,
    Full,
}

/// The retries of one request.
pub(super) struct Retries {
    /// What is being asked for, to name in warnings.
    subject: String,
    limit: u32,
    used: u32,
    deadline: Option<Instant>,
}

impl Retries {
    pub(super) fn new(subject: String, limit: u32, budget: RetryBudget) -> Self {
        let deadline = (budget == RetryBudget::Short).then(|| Instant::now() + SHORT_BUDGET);
        Self { subject, limit, used: 0, deadline }
    }

    pub(super) fn run<T>(
        mut self,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            match attempt() {
                Err(failure) => self.wait_after(failure)?,
                success => return success,
            }
        }
    }

    /// Starts counting again, for a download that has made progress.
    pub(super) fn reset(&mut self) {
        self.used = 0;
    }

    /// Waits until the next attempt is due, or gives `failure` back if there is to be none.
    pub(super) fn wait_after(&mut self, failure: Failure) -> Result<(), Failure> {
        let wait = match failure {
            Failure::Unavailable { wait: Some(wait), .. } => wait,
            _ => (FIRST_WAIT * 2u32.saturating_pow(self.used)).min(LONGEST_BACKOFF),
        };
        let is_too_late = wait > LONGEST_WAIT
            || self.deadline.is_some_and(|deadline| Instant::now() + wait > deadline);
        if !failure.is_transient() || self.used >= self.limit || is_too_late {
            return Err(failure);
        }
        self.used += 1;
        log::warn!("{}: {failure}; trying again ({} of {})", self.subject, self.used, self.limit);
        thread::sleep(wait);
        Ok(())
    }
}
