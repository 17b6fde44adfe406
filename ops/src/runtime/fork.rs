//! What becomes of an open device in a forked child.
//!
//! The child has only the thread that forked, so a lock that another held stays held, and what it
//! guards may be half changed. A device in host memory that was idle at the fork goes on working.
//! Any other is lost: none of its locks is waited for, and it is never called, even to be closed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::{mem, thread};

use tensorhal_hal::fork::Process;
use tensorhal_hal::{Error, ErrorKind, Platform, Result};

use super::{Runtime, lock};

// A state is one of these, plus `STATES` times the fork generation of the process that it applies
// to.
const PENDING: u64 = 0;
const USABLE: u64 = 1;
const LOST: u64 = 2;
const STATES: u64 = 3;

/// Whether a device can be used in this process.
pub(super) struct ForkState {
    opened_in: Process,
    /// Not behind a lock, which the next fork could leave held.
    state: AtomicU64,
}

impl ForkState {
    pub(super) fn new() -> Self {
        Self { opened_in: Process::current(), state: AtomicU64::new(PENDING) }
    }

    /// The first thread of a child to ask calls `is_usable`. The others wait for its answer, so a
    /// lock that it finds held was held at the fork.
    #[cold]
    fn decide(&self, is_usable: impl FnOnce() -> bool) -> bool {
        let base = u64::from(Process::current().generation()) * STATES;
        let is_first = self.state.fetch_max(base + PENDING, AcqRel) < base;
        if is_first {
            self.state.store(base + if is_usable() { USABLE } else { LOST }, Release);
        }
        while self.state.load(Acquire) == base + PENDING {
            thread::yield_now();
        }
        self.state.load(Acquire) == base + USABLE
    }
}

impl Runtime {
    /// This must be asked before any of the device's locks is taken.
    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        !self.fork_state.opened_in.is_current()
            && !self.fork_state.decide(|| self.platform == Platform::Host && self.is_idle())
    }

    #[inline]
    pub(super) fn refuse_if_lost(&self) -> Result<()> {
        if self.is_lost() { Err(self.lost_error()) } else { Ok(()) }
    }

    /// The locks of storages, and the device's own, are taken only under the device lock.
    fn is_idle(&self) -> bool {
        try_lock(&self.device_lock).is_some()
            && try_lock(&self.pool).is_some()
            && try_lock(&self.retired).is_some()
            && try_lock(&self.collectives).is_some()
            && try_lock(&self.fallbacks_seen).is_some()
    }

    #[cold]
    fn lost_error(&self) -> Error {
        let message = if self.platform == Platform::Host {
            "another thread was using the device when this process was forked; open it again"
        } else {
            "the device was opened before this process was forked, and only the parent can use it"
        };
        Error::new(ErrorKind::DeviceAbsent, message)
    }

    /// Leaks all that would call a lost device when dropped, or that may be half changed.
    pub(super) fn leak_resources(&mut self) {
        mem::forget((
            self.device.clone(),
            mem::take(&mut self.device_lock),
            mem::take(&mut self.pool),
            mem::take(&mut self.retired),
            mem::take(&mut self.last_fault),
            mem::take(&mut self.fallbacks_seen),
        ));
    }
}

/// Locks a mutex that was made in `process`. A forked child does not wait, and may get nothing.
pub(crate) fn lock_unless_orphaned<T>(
    mutex: &Mutex<T>,
    process: Process,
) -> Option<MutexGuard<'_, T>> {
    if process.is_current() { Some(lock(mutex)) } else { try_lock(mutex) }
}

pub(super) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
