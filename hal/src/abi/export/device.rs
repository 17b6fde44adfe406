//! An exported device, and its blocks as it described them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::abi::{Record, ThRegion};
use crate::{Device, Kernel, Memory, Region, Result};

pub(super) struct ExportedDevice {
    pub(super) device: Box<dyn Device>,
    pub(super) blocks: Arc<OversizedBlocks>,
}

pub(super) struct ExportedKernel {
    pub(super) kernel: Box<dyn Kernel>,
    pub(super) blocks: Arc<OversizedBlocks>,
}

/// C knows a block by the size that was asked for. A Rust device may give more, and expects to see
/// its own size again. These are the blocks for which the two differ, by address.
#[derive(Default)]
pub(super) struct OversizedBlocks(Mutex<HashMap<u64, Memory>>);

impl OversizedBlocks {
    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Memory>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn remember(&self, allocated: Memory, requested_bytes: usize) {
        if allocated.bytes() != requested_bytes {
            self.lock().insert(allocated.address(), allocated);
        }
    }

    /// The device's own description of a block that is being freed.
    pub(super) fn forget(&self, requested: Memory) -> Memory {
        self.lock().remove(&requested.address()).unwrap_or(requested)
    }

    /// # Safety
    ///
    /// As for [`Record::read_from`].
    #[inline]
    pub(super) unsafe fn region(&self, record: *const ThRegion) -> Result<Region> {
        // SAFETY: The caller's promise is passed on.
        let record = unsafe { ThRegion::read_from(record) }?;
        let requested = Memory::new(record.block_address, record.block_bytes as usize);
        let memory = self.lock().get(&requested.address()).copied().unwrap_or(requested);
        Ok(Region::new(memory, record.offset_bytes as usize, record.bytes as usize))
    }
}
