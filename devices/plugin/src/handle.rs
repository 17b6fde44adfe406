//! The plugin's own pointer to an open device.

use std::ffi::c_void;
use std::sync::Arc;

use crate::reentrant_lock::{Guard, ReentrantLock};
use crate::table::{Table, slot};

/// An open device. Its kernels and recordings share it, so it is closed after the last of them is
/// released.
pub(crate) struct Handle {
    pub(crate) table: Table,
    pub(crate) device: *mut c_void,
    /// The runtime already makes one call at a time. This keeps that promise to the plugin for
    /// other callers too. It is re-entrant because a request for scratch may allocate during a
    /// launch.
    lock: ReentrantLock,
}

// SAFETY: The interface lets any thread use a device.
unsafe impl Send for Handle {}
// SAFETY: Every call holds the lock.
unsafe impl Sync for Handle {}

impl Handle {
    /// # Safety
    ///
    /// `device` came from the table's `open`, and is owned by nothing else.
    pub(crate) unsafe fn new(table: Table, device: *mut c_void) -> Arc<Self> {
        Arc::new(Self { table, device, lock: ReentrantLock::default() })
    }

    pub(crate) fn lock(&self) -> Guard<'_> {
        self.lock.lock()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: The device is open, and no kernel is left.
        unsafe { slot!(self.table, close)(self.device) }
    }
}
