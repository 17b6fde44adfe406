//! Blocks of device memory. A driver may allow as few as 4,096 allocations, so small blocks are cut
//! from slabs.

use std::collections::BTreeMap;
use std::sync::Arc;

use ash::vk;
use range_alloc::RangeAllocator;
use tensorhal_hal::{ALIGNMENT, Error, ErrorKind, Memory, Region, Result};

use crate::buffer::{Buffer, Purpose};
use crate::gpu::Gpu;

const SLAB_BYTES: usize = 64 << 20;
/// A larger block has a buffer to itself, so that at most a quarter of a slab is left unusable.
const LARGEST_IN_SLAB: usize = SLAB_BYTES / 4;
/// A cache line, on the cards with the longest.
const BLOCK_ALIGNMENT: usize = 4 * ALIGNMENT;

struct Slab {
    buffer: Buffer,
    /// The unallocated ranges of device addresses.
    free_ranges: RangeAllocator<u64>,
    is_shared: bool,
}

impl Slab {
    fn take(&mut self, bytes: usize) -> Option<Memory> {
        let range = self.free_ranges.allocate_range(bytes as u64).ok()?;
        Some(Memory::new(range.start, bytes))
    }
}

pub(crate) struct Heap {
    /// By address.
    slabs: BTreeMap<u64, Slab>,
    gpu: Arc<Gpu>,
}

impl Heap {
    pub(crate) fn new(gpu: Arc<Gpu>) -> Self {
        Self { slabs: BTreeMap::new(), gpu }
    }

    /// It leaves room to align a block within its buffer.
    pub(crate) fn max_block_bytes(&self) -> usize {
        let card = &self.gpu.card;
        let largest = card.max_allocation_bytes.min(card.memory_bytes().unwrap_or(u64::MAX));
        (largest.min(isize::MAX as u64) as usize / BLOCK_ALIGNMENT).saturating_sub(1)
            * BLOCK_ALIGNMENT
    }

    pub(crate) fn alloc(&mut self, bytes: usize) -> Result<Memory> {
        if bytes > self.max_block_bytes() {
            let expected = format!("at most {} bytes", self.max_block_bytes());
            return Err(Error::mismatch(
                ErrorKind::OutOfMemory,
                "one block of memory",
                expected,
                bytes,
            ));
        }
        let bytes = bytes.max(1).next_multiple_of(BLOCK_ALIGNMENT);
        if bytes <= LARGEST_IN_SLAB {
            let mut shared = self.slabs.values_mut().filter(|slab| slab.is_shared);
            if let Some(block) = shared.find_map(|slab| slab.take(bytes)) {
                return Ok(block);
            }
            // If this fails, the last of the card's memory may still be enough for the block alone.
            if let Ok(slab) = self.add_slab(SLAB_BYTES) {
                slab.is_shared = true;
                return Ok(slab.take(bytes).expect("a new slab has room"));
            }
        }
        Ok(self.add_slab(bytes)?.take(bytes).expect("a new slab has room"))
    }

    fn add_slab(&mut self, bytes: usize) -> Result<&mut Slab> {
        let buffer = Buffer::new(&self.gpu, Purpose::Tensors, bytes + BLOCK_ALIGNMENT)?;
        let start = buffer.address.next_multiple_of(BLOCK_ALIGNMENT as u64);
        let free_ranges = RangeAllocator::new(start..start + bytes as u64);
        Ok(self.slabs.entry(start).or_insert(Slab { buffer, free_ranges, is_shared: false }))
    }

    /// # Safety
    ///
    /// As for [`Device::free`](tensorhal_hal::Device::free).
    pub(crate) unsafe fn free(&mut self, memory: Memory) {
        let Some((&start, slab)) = self.slabs.range_mut(..=memory.address()).next_back() else {
            return;
        };
        slab.free_ranges.free_range(memory.address()..memory.address() + memory.bytes() as u64);
        if slab.free_ranges.is_empty() {
            self.slabs.remove(&start);
        }
    }

    /// The buffer that holds `region`, and how many bytes into it the region begins.
    pub(crate) fn locate(&self, region: Region) -> (vk::Buffer, u64) {
        let slab = self.slabs.range(..=region.address()).next_back();
        let (_, Slab { buffer, .. }) = slab.expect("a region lies within a live block");
        (buffer.handle, region.address() - buffer.address)
    }
}
