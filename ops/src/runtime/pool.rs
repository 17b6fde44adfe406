//! Bookkeeping for blocks that tensors have finished with. It never calls the device.
//!
//! A block is reused at once: the device runs work in order, so whatever used it before has run
//! by the time its next user does.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tensorhal_hal::Memory;

const SMALLEST_BLOCK: usize = 256;
/// Eight sizes to each doubling waste at most an eighth of a block.
const SIZES_PER_DOUBLING: usize = 8;
/// Idle memory may reach this plus twice the peak in use. That holds the blocks of a repeated
/// workload, and still levels off when shapes keep changing.
const IDLE_ALLOWANCE: usize = 64 << 20;

/// The state of an open device's memory pool. Sizes are those of whole blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Held by tensors now.
    pub used_bytes: usize,
    /// The most that tensors and kernels have held at once.
    pub peak_bytes: usize,
    /// Kept for reuse.
    pub idle_bytes: usize,
    /// How many blocks have been taken from the device. A warm call adds none.
    pub device_allocations: u64,
}

#[derive(Default)]
pub(super) struct Pool {
    /// By size, each with the time of its return, oldest first.
    idle: FxHashMap<usize, VecDeque<(u64, Memory)>>,
    clock: u64,
    usage: MemoryUsage,
}

/// The size of the block that serves a request.
pub(super) fn block_size(bytes: usize, max_block_bytes: Option<u64>) -> usize {
    let bytes = bytes.clamp(1, isize::MAX as usize);
    let step = (1 << bytes.ilog2()) / SIZES_PER_DOUBLING;
    let rounded = bytes.next_multiple_of(step.max(SMALLEST_BLOCK));
    max_block_bytes.map_or(rounded, |most| most.clamp(bytes as u64, rounded as u64) as usize)
}

impl Pool {
    pub(super) fn usage(&self) -> MemoryUsage {
        self.usage
    }

    pub(super) fn idle_limit(&self) -> usize {
        self.usage.peak_bytes.saturating_mul(2).saturating_add(IDLE_ALLOWANCE)
    }

    /// The idle block of this size that was used last, and so is likeliest to be in a cache.
    pub(super) fn take(&mut self, size: usize) -> Option<Memory> {
        let (_, memory) = self.idle.get_mut(&size)?.pop_back()?;
        self.usage.idle_bytes -= size;
        self.count_as_used(size);
        Some(memory)
    }

    pub(super) fn count_new_block(&mut self, size: usize) {
        self.usage.device_allocations += 1;
        self.count_as_used(size);
    }

    fn count_as_used(&mut self, size: usize) {
        self.usage.used_bytes += size;
        self.usage.peak_bytes = self.usage.peak_bytes.max(self.usage.used_bytes);
    }

    pub(super) fn put(&mut self, block: PoolBlock) {
        self.clock += 1;
        self.usage.used_bytes -= block.size;
        self.usage.idle_bytes += block.size;
        self.idle.entry(block.size).or_default().push_back((self.clock, block.memory));
    }

    /// Gives up the blocks that have been idle longest, until `keep_bytes` at most remain.
    pub(super) fn evict(&mut self, keep_bytes: usize) -> Vec<Memory> {
        let mut evicted = Vec::new();
        while self.usage.idle_bytes > keep_bytes {
            let in_stock = self.idle.iter_mut().filter(|(_, blocks)| !blocks.is_empty());
            let Some((size, blocks)) = in_stock.min_by_key(|(_, blocks)| blocks[0].0) else {
                break;
            };
            evicted.extend(blocks.pop_front().map(|(_, memory)| memory));
            self.usage.idle_bytes -= size;
        }
        evicted
    }
}

/// Memory in use, with the size that it was asked for under; a device may have given more.
#[derive(Clone, Copy)]
pub(crate) struct PoolBlock {
    pub(crate) memory: Memory,
    pub(crate) size: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_fits_its_request_and_wastes_little() {
        for bytes in [1, 255, 257, 4097, 1_000_003, 1 << 30, (1 << 30) + 1, isize::MAX as usize] {
            let size = block_size(bytes, None);
            assert!(size >= bytes && size - bytes < (bytes / 8).max(SMALLEST_BLOCK), "{bytes}");
        }
    }

    #[test]
    fn rounding_never_makes_a_block_too_large_for_the_device() {
        let sizes = [1000, 4100, 4200, 4201].map(|bytes| block_size(bytes, Some(4200)));
        assert_eq!(sizes, [1024, 4200, 4200, 4201]);
    }

    #[test]
    fn the_longest_idle_blocks_are_evicted_first() {
        let mut pool = Pool::default();
        for (address, size) in [(1, 512), (2, 256), (3, 512)] {
            pool.count_new_block(size);
            pool.put(PoolBlock { memory: Memory::new(address, size), size });
        }
        let evicted: Vec<_> = pool.evict(512).into_iter().map(Memory::address).collect();
        assert_eq!(evicted, [1, 2]);
        assert_eq!(pool.take(512).map(Memory::address), Some(3));
    }
}
