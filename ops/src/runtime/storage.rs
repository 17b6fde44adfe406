//! The memory behind a tensor and its views.

use std::sync::{Arc, Mutex};

use tensorhal_hal::{Memory, Region, Result};

use super::indices::ValueRange;
use super::pool::{Block, block_size};
use super::{Runtime, lock};

pub(crate) struct Storage {
    runtime: Arc<Runtime>,
    /// `None` when there are no bytes: vendors refuse empty allocations.
    block: Option<Block>,
    bytes: usize,
    /// Bounds on the elements, if they are integers. It is read and written only under the
    /// queue's lock, so no write can come between the check of an index and its use.
    pub(super) range: Mutex<ValueRange>,
    /// All the bytes, if the host [knows them](super::host_copy).
    pub(super) host_copy: Mutex<Option<Arc<[u8]>>>,
}

impl Storage {
    pub(crate) fn allocate(runtime: &Arc<Runtime>, bytes: usize) -> Result<Self> {
        let block = if bytes == 0 {
            None
        } else {
            // A warm call takes only the pool's lock, and so never waits for another's kernel.
            let size = block_size(bytes);
            let idle = lock(&runtime.pool).take(size);
            Some(match idle {
                Some(memory) => Block { memory, size },
                None => runtime.queue().allocate(bytes)?,
            })
        };
        Ok(Self {
            runtime: runtime.clone(),
            block,
            bytes,
            range: Mutex::new(ValueRange::NOTHING),
            host_copy: Mutex::new(None),
        })
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// # Panics
    ///
    /// If the range is not within the storage, which no view can bring about. Kernels rely on it.
    pub(crate) fn region(&self, offset_bytes: usize, bytes: usize) -> Region {
        assert!(offset_bytes + bytes <= self.bytes, "a view reaches beyond its storage");
        Region::new(self.block.map_or(Memory::new(0, 0), |block| block.memory), offset_bytes, bytes)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(block) = self.block {
            lock(&self.runtime.pool).put(block);
        }
    }
}
