//! The collectives that are queued on a device, whose failures a wait for it has to report.

use std::mem;
use std::sync::{Arc, OnceLock, Weak};

use tensorhal_hal::{Error, Result};

use super::fork::try_lock;
use super::{Runtime, lock};

/// A rank's connection to the rest of its group.
pub(crate) trait Connection: Send + Sync {
    /// Reads the messages that have arrived, and fails if one of them ends the group.
    fn poll(&self) -> Result<()>;
}

/// Tells a device whether a group has ended, even after its rank has left.
pub(crate) struct Health {
    pub(crate) failure: Arc<OnceLock<Error>>,
    pub(crate) link: Weak<dyn Connection>,
}

impl Health {
    /// A rank that aborts may finish its neighbours' collectives with garbage. It has told them by
    /// then, so this looks at what has arrived.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(link) = self.link.upgrade().filter(|_| self.failure.get().is_none()) {
            link.poll()?;
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn has_member(&self) -> bool {
        self.link.strong_count() > 0
    }
}

impl PartialEq for Health {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.failure, &other.failure)
    }
}

/// The groups that have put their vendor's collectives on a device.
#[derive(Default)]
pub(super) struct QueuedCollectives {
    since_last_wait: Vec<Health>,
    /// The groups that a wait found to have failed. Their results may hold garbage.
    failed: Vec<Health>,
    launches: u64,
}

impl Runtime {
    /// Called while the device is held, as a group's collectives are queued on it.
    pub(crate) fn expect_collectives(&self, group: Health) {
        let mut queued = lock(&self.collectives);
        queued.launches += 1;
        if !queued.since_last_wait.contains(&group) {
            queued.since_last_wait.push(group);
        }
    }

    pub(crate) fn has_collectives_of(&self, group: &Health) -> bool {
        lock(&self.collectives).since_last_wait.contains(group)
    }

    /// If a thread holds the device while collectives are queued, the count of all launched so far.
    /// A count that stays the same shows a stall.
    pub(crate) fn waiting_behind_collectives(&self) -> Option<u64> {
        let is_held = try_lock(&self.device_lock).is_none();
        let queued = lock(&self.collectives);
        (is_held && !queued.since_last_wait.is_empty()).then_some(queued.launches)
    }

    /// An aborted collective ends as if it had succeeded, so every wait has to ask.
    pub(super) fn check_collectives(&self) -> Result<()> {
        let waited_for = mem::take(&mut lock(&self.collectives).since_last_wait);
        let mut outcome = Ok(());
        for group in waited_for {
            if let Err(failure) = group.check() {
                outcome = outcome.and(Err(failure));
                lock(&self.collectives).failed.push(group);
            }
        }
        outcome
    }

    /// It is not known which tensors hold garbage, so none is read until the rank has left that
    /// group.
    pub(crate) fn refuse_reads_after_group_failure(&self) -> Result<()> {
        let mut queued = lock(&self.collectives);
        queued.failed.retain(Health::has_member);
        queued.failed.iter().try_for_each(Health::check)
    }
}
