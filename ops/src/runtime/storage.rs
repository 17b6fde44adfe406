//! The memory behind a tensor and its views.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tensorhal_hal::{Memory, Platform, Region, Result};

use super::indices::ValueRange;
use super::pool::{Block, block_size};
use super::retired::{Keeper, Retired};
use super::{Runtime, lock};
use crate::foreign::Access;

pub(crate) struct Storage {
    runtime: Arc<Runtime>,
    owner: Owner,
    bytes: usize,
    /// Another library has been given it, and may use it on a stream of its own.
    pub(super) is_exported: AtomicBool,
    /// Bounds on the elements, if they are integers. It is read and written only under the
    /// queue's lock, so no write can come between the check of an index and its use.
    pub(super) range: Mutex<ValueRange>,
    /// All the bytes, if the host [knows them](super::host_copy).
    pub(super) host_copy: Mutex<Option<Arc<[u8]>>>,
}

/// Who the memory goes back to.
pub(super) enum Owner {
    /// There are no bytes: vendors refuse empty allocations.
    Nobody,
    Pool(Block),
    /// It is someone else's, and stays valid until the keeper is dropped.
    Foreign(Memory, Access, Keeper),
}

impl Storage {
    pub(crate) fn allocate(runtime: &Arc<Runtime>, bytes: usize) -> Result<Self> {
        runtime.refuse_if_lost()?;
        let owner = if bytes == 0 {
            Owner::Nobody
        } else {
            // A warm call takes only the pool's lock, and so never waits for another's kernel.
            let size = block_size(bytes);
            let idle = lock(&runtime.pool).take(size);
            Owner::Pool(match idle {
                Some(memory) => Block { memory, size },
                None => runtime.queue()?.allocate(bytes)?,
            })
        };
        Ok(Self::new(runtime, owner, bytes))
    }

    /// # Safety
    ///
    /// Every view of it must be valid for the device's kernels until `keeper` is dropped.
    pub(crate) unsafe fn borrow(
        runtime: &Arc<Runtime>,
        memory: Memory,
        access: Access,
        keeper: Keeper,
    ) -> Self {
        Self::new(runtime, Owner::Foreign(memory, access, keeper), memory.bytes())
    }

    fn new(runtime: &Arc<Runtime>, owner: Owner, bytes: usize) -> Self {
        Self {
            runtime: runtime.clone(),
            owner,
            bytes,
            is_exported: AtomicBool::new(false),
            range: Mutex::new(ValueRange::NOTHING),
            host_copy: Mutex::new(None),
        }
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether someone else can reach it. It may then change unseen, and be another storage too.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.owner, Owner::Foreign(..)) || self.is_exported.load(Relaxed)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        matches!(self.owner, Owner::Foreign(_, Access::ReadOnly, _))
    }

    /// # Panics
    ///
    /// If the range is not within the storage, which no view can bring about. Kernels rely on it.
    pub(crate) fn region(&self, offset_bytes: usize, bytes: usize) -> Region {
        assert!(offset_bytes + bytes <= self.bytes, "a view reaches beyond its storage");
        let memory = match self.owner {
            Owner::Nobody => Memory::new(0, 0),
            Owner::Pool(Block { memory, .. }) | Owner::Foreign(memory, ..) => memory,
        };
        Region::new(memory, offset_bytes, bytes)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // The host has finished its work on it, and so has anyone who has called a deleter.
        let may_be_in_use = self.is_shared() && self.runtime.platform != Platform::Host;
        match std::mem::replace(&mut self.owner, Owner::Nobody) {
            // A keeper's deleter might call the vendor's library.
            owner if self.runtime.is_lost() => std::mem::forget(owner),
            owner if may_be_in_use => {
                let was_exported = *self.is_exported.get_mut();
                lock(&self.runtime.retired).push(Retired {
                    owner,
                    bytes: self.bytes,
                    was_exported,
                });
            }
            Owner::Pool(block) => lock(&self.runtime.pool).put(block),
            Owner::Nobody | Owner::Foreign(..) => {}
        }
    }
}
