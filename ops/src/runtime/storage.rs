//! The memory behind a tensor and its views.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use tensorhal_hal::{DType, Memory, Platform, Region, Result};

use super::arena::Arena;
use super::pool::{PoolBlock, block_size};
use super::retired::{ForeignOwner, Retired};
use super::value_range::ValueRange;
use super::{Runtime, lock};

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Storage {
    id: u64,
    version: AtomicU64,
    runtime: Arc<Runtime>,
    owner: Owner,
    bytes: usize,
    /// Another library has been given it, and may use it on a stream of its own.
    pub(crate) is_exported: AtomicBool,
    /// Bounds on the elements, if they are integers. It is read and written only under the
    /// device lock, so no write can come between the check of an index and its use.
    pub(crate) range: Mutex<ValueRange>,
    /// All the bytes, if they are a few integers that the host uploaded.
    pub(crate) host_copy: Mutex<Option<Arc<[u8]>>>,
}

/// What operations may do with imported memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Writing to it in place is an error.
    ReadOnly,
    /// It may be written, unless its strides let elements overlap.
    ReadWrite,
}

/// Who the memory goes back to.
pub(super) enum Owner {
    /// There are no bytes: vendors refuse empty allocations.
    Nobody,
    /// If it was made in a capture, it goes to that graph's arena for as long as there is one.
    Pool(PoolBlock, Weak<Arena>),
    /// It is a graph's own [view](Storage::for_graph) of memory that its arena keeps.
    Graph(Memory),
    /// It is someone else's, and stays valid until its owner is dropped.
    Foreign(Memory, Access, ForeignOwner),
}

impl Storage {
    /// `arena` is that of the capture in progress, if there is one.
    pub(crate) fn allocate(
        runtime: &Arc<Runtime>,
        dtype: DType,
        bytes: usize,
        arena: Option<Arc<Arena>>,
    ) -> Result<Self> {
        runtime.refuse_if_lost()?;
        if bytes == 0 {
            return Ok(Self::new(runtime, Owner::Nobody, bytes));
        }
        let arena = arena.and_then(|arena| arena.for_dtype(dtype));
        // A warm call takes only the pool's lock, and so never waits for another's kernel.
        let idle = arena.as_ref().and_then(|arena| arena.take(bytes)).or_else(|| {
            let size = block_size(bytes, runtime.info.max_block_bytes);
            lock(&runtime.pool).take(size).map(|memory| PoolBlock { memory, size })
        });
        let block = idle.map_or_else(|| runtime.lock_device()?.allocate(bytes), Ok)?;
        let arena = arena.as_ref().map_or_else(Weak::new, Arc::downgrade);
        Ok(Self::new(runtime, Owner::Pool(block, arena), bytes))
    }

    /// The same memory without a claim on it, if it was made for the graph that has `arena`.
    /// Holding that lets the capture use the block again once the program has dropped its tensor.
    ///
    /// # Safety
    ///
    /// The result is not used after `arena` has been dropped.
    pub(crate) unsafe fn for_graph(&self, arena: &Arc<Arena>) -> Option<Self> {
        let Owner::Pool(block, own) = &self.owner else { return None };
        arena
            .includes(own)
            .then(|| Self::new(&self.runtime, Owner::Graph(block.memory), self.bytes))
    }

    /// # Safety
    ///
    /// Every view of it must be valid for the device's kernels until `owner` is dropped.
    pub(crate) unsafe fn borrow(
        runtime: &Arc<Runtime>,
        memory: Memory,
        access: Access,
        owner: ForeignOwner,
    ) -> Self {
        Self::new(runtime, Owner::Foreign(memory, access, owner), memory.bytes())
    }

    fn new(runtime: &Arc<Runtime>, owner: Owner, bytes: usize) -> Self {
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            version: AtomicU64::new(0),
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

    /// Unique within the process. Later storage has a larger one.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn next_id() -> u64 {
        NEXT_ID.load(Relaxed)
    }

    /// A counter of the writes to any part of it. Another library's writes are not counted.
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub(crate) fn count_write(&self) {
        self.version.fetch_add(1, Relaxed);
    }

    pub(crate) fn bytes(&self) -> usize {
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
            Owner::Pool(PoolBlock { memory, .. }, _)
            | Owner::Graph(memory)
            | Owner::Foreign(memory, ..) => memory,
        };
        Region::new(memory, offset_bytes, bytes)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // On the CPU all work is synchronous, so shared memory is no longer in use by now.
        let may_be_in_use = self.is_shared() && self.runtime.platform != Platform::Host;
        match std::mem::replace(&mut self.owner, Owner::Nobody) {
            // A foreign owner's deleter might call the vendor's library.
            owner if self.runtime.is_lost() => std::mem::forget(owner),
            owner if may_be_in_use => {
                let was_exported = *self.is_exported.get_mut();
                lock(&self.runtime.retired).push(Retired {
                    owner,
                    bytes: self.bytes,
                    was_exported,
                });
            }
            Owner::Pool(block, arena) => self.runtime.give_back(block, arena.upgrade().as_deref()),
            Owner::Nobody | Owner::Graph(_) | Owner::Foreign(..) => {}
        }
    }
}
