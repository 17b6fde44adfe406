//! Memory that is shared with another library, on a device that runs asynchronously.
//!
//! The pool reuses a block at once because one queue orders all its users. Shared memory has users
//! on other streams, so when its last tensor is dropped it is only retired, until the next wait.

use std::mem;

use tensorhal_hal::{Interop, Result};

use super::storage::Owner;
use super::{DeviceLock, lock};

/// A program that shares tensors and never waits is made to wait, once this many have been retired.
const MAX_RETIRED: usize = 256;
/// Or this many bytes.
const MAX_RETIRED_BYTES: usize = 256 << 20;

/// Keeps foreign memory valid, and gives it back when it is dropped.
pub(crate) type ForeignOwner = Box<dyn Send + Sync>;

pub(super) struct Retired {
    pub(super) owner: Owner,
    pub(super) bytes: usize,
    pub(super) was_exported: bool,
}

impl DeviceLock<'_> {
    /// Gives back all that is retired. The device must have been waited for under this lock.
    pub(super) fn release_retired(&self) -> Result<()> {
        let runtime = self.runtime();
        let retired = mem::take(&mut *lock(&runtime.retired));
        if retired.iter().any(|memory| memory.was_exported)
            && let Some(Err(error)) = self.device().interop().map(Interop::wait_for_other_streams)
        {
            lock(&runtime.retired).extend(retired);
            return Err(error);
        }
        for Retired { owner, .. } in retired {
            match owner {
                Owner::Nobody | Owner::Graph(_) => {}
                Owner::Pool(block, arena) => runtime.give_back(block, arena.upgrade().as_deref()),
                Owner::Foreign(.., foreign) => self.owners_to_drop.borrow_mut().push(foreign),
            }
        }
        Ok(())
    }

    /// Waits if too much has been retired.
    pub(crate) fn limit_retired(&self) -> Result<()> {
        let is_too_much = {
            let retired = lock(&self.runtime().retired);
            let bytes = retired.iter().fold(0, |sum, memory| memory.bytes.saturating_add(sum));
            retired.len() >= MAX_RETIRED || bytes >= MAX_RETIRED_BYTES
        };
        if is_too_much { self.synchronize() } else { Ok(()) }
    }

    pub(crate) fn stream(&self) -> Option<u64> {
        self.device().interop().map(Interop::stream).filter(|&stream| stream != 0)
    }
}
