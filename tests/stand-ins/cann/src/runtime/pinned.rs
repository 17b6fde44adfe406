//! Page-locked host memory, the only kind that a copy may use after its call has returned.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::context;
use super::memory::POISON;
use crate::call::{Out, non_null};
use crate::failure::{
    Failure, INVALID_PARAMETER, OUT_OF_MEMORY, RUNTIME_INVALID, Result, require, uphold,
};
use crate::handles::lock;

pub(super) const ALIGNMENT: usize = 64;

/// A copy keeps its block from the allocator, so that a use after the free is always recognised.
pub(super) struct PinnedAllocation {
    address: usize,
    layout: Layout,
    is_freed: AtomicBool,
}

impl PinnedAllocation {
    pub(super) fn check_alive(&self) -> Result {
        uphold!(
            !self.is_freed.load(SeqCst),
            RUNTIME_INVALID,
            "host memory was used after its free"
        );
        Ok(())
    }
}

impl Drop for PinnedAllocation {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout, and only this drop frees it.
        unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(self.address), self.layout) };
    }
}

static ALLOCATIONS: Mutex<BTreeMap<usize, Arc<PinnedAllocation>>> = Mutex::new(BTreeMap::new());

pub(crate) fn allocate(address: Out<usize>, length: usize) -> Result {
    let address = non_null(address)?;
    context::current()?;
    require!(length > 0, INVALID_PARAMETER, "the size is zero");
    let exhausted = || Failure::new(OUT_OF_MEMORY, format!("{length} bytes cannot be pinned"));
    let layout = Layout::from_size_align(length, ALIGNMENT).map_err(|_| exhausted())?;
    // SAFETY: the size is not zero.
    let start = ptr::NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(exhausted)?;
    // SAFETY: the block was just allocated with this length.
    unsafe { start.write_bytes(POISON, length) };
    let address = *address.write(start.as_ptr().expose_provenance());
    let block = PinnedAllocation { address, layout, is_freed: false.into() };
    lock(&ALLOCATIONS).insert(address, Arc::new(block));
    Ok(())
}

pub(crate) fn free(address: usize) -> Result {
    require!(address != 0, INVALID_PARAMETER, "the address is null");
    let block = lock(&ALLOCATIONS).remove(&address).ok_or_else(|| {
        Failure::violation(RUNTIME_INVALID, "host memory was freed twice, or is not pinned")
    })?;
    block.is_freed.store(true, SeqCst);
    Ok(())
}

/// The block that holds these bytes, unless they are pageable.
pub(super) fn find(address: usize, length: usize) -> Result<Option<Arc<PinnedAllocation>>> {
    let nearest =
        lock(&ALLOCATIONS).range(..=address).next_back().map(|(_, block)| Arc::clone(block));
    let Some(block) = nearest.filter(|block| address - block.address < block.layout.size()) else {
        return Ok(None);
    };
    let room = block.layout.size() - (address - block.address);
    uphold!(length <= room, RUNTIME_INVALID, "{length} bytes overrun pinned memory of {room}");
    Ok(Some(block))
}

pub(crate) fn live() -> usize {
    lock(&ALLOCATIONS).len()
}
