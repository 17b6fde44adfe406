//! Allocations of host memory.
//!
//! Every allocation starts out zeroed, so whatever a kernel finds in padding or scratch is
//! initialised.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use memmap2::MmapMut;
use tensorhal_hal::{ALIGNMENT, Error, ErrorKind, Memory, Region, Result};

#[cfg(target_os = "linux")]
use crate::slab::{Slabs, Slice};
use crate::system_memory::{self, HUGE_PAGE};

/// From this size an allocation is mapped, so that freeing it really returns it to the system.
const MAPPED_BYTES: usize = 256 << 10;
/// Free memory is checked each time this much more has been allocated, and this much is kept in
/// reserve. Linux overcommits, and kills the process that touches memory it cannot back.
const CHECK_BYTES: usize = 32 << 20;

pub(crate) fn pointer_to(region: Region) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(region.address() as usize)
}

enum Allocation {
    Allocated(Vec<u8>),
    Mapped {
        mapping: MmapMut,
        start: usize,
    },
    #[cfg(target_os = "linux")]
    Sliced(Slice),
}

impl Allocation {
    fn new(bytes: usize) -> Option<Self> {
        if bytes < MAPPED_BYTES {
            // Even an empty allocation starts within its vector, so no two share an address.
            return bytemuck::try_zeroed_vec(bytes + ALIGNMENT).ok().map(Self::Allocated);
        }
        // The size is rounded up to whole huge pages only if that wastes at most a sixteenth.
        let huge_bytes = bytes.checked_add(bytes / 16)? / HUGE_PAGE * HUGE_PAGE;
        let slack = if huge_bytes > 0 { HUGE_PAGE } else { 0 };
        let mapping = MmapMut::map_anon(bytes.max(huge_bytes).checked_add(slack)?).ok()?;
        let start =
            mapping.as_ptr().addr().next_multiple_of(slack.max(1)) - mapping.as_ptr().addr();
        // Only a hint: without huge pages the memory is slower, but correct.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise_range(memmap2::Advice::HugePage, start, huge_bytes);
        Some(Self::Mapped { mapping, start })
    }

    fn address(&mut self) -> u64 {
        let start = match self {
            Self::Allocated(bytes) => bytes.as_mut_ptr(),
            Self::Mapped { mapping, start } => mapping[*start..].as_mut_ptr(),
            #[cfg(target_os = "linux")]
            Self::Sliced(slice) => slice.start(),
        };
        start.expose_provenance().next_multiple_of(ALIGNMENT) as u64
    }
}

pub(crate) struct Heap {
    capacity: Option<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    allocations: HashMap<u64, Allocation>,
    held_bytes: usize,
    unchecked_bytes: usize,
    #[cfg(target_os = "linux")]
    slabs: Slabs,
}

impl State {
    fn allocate(&mut self, bytes: usize) -> Option<Allocation> {
        #[cfg(target_os = "linux")]
        if let Some(slice) = self.slabs.allocate(bytes) {
            return Some(Allocation::Sliced(slice));
        }
        Allocation::new(bytes)
    }
}

impl Heap {
    pub(crate) fn new() -> Self {
        Self {
            capacity: system_memory::measure().map(|system| system.total),
            state: Mutex::default(),
        }
    }

    pub(crate) fn capacity(&self) -> Option<u64> {
        self.capacity
    }

    pub(crate) fn alloc(&self, bytes: usize) -> Result<Memory> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.unchecked_bytes = state.unchecked_bytes.saturating_add(bytes);
        if state.unchecked_bytes >= CHECK_BYTES {
            check_available(bytes, state.held_bytes)?;
            state.unchecked_bytes = 0;
        }
        let Some(mut allocation) = state.allocate(bytes) else {
            let reason = format!("out of memory: {bytes} bytes were refused");
            return Err(Error::new(ErrorKind::OutOfMemory, reason));
        };
        let address = allocation.address();
        state.allocations.insert(address, allocation);
        state.held_bytes += bytes;
        Ok(Memory::new(address, bytes))
    }

    pub(crate) fn free(&self, memory: Memory) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.allocations.remove(&memory.address()).is_some() {
            state.held_bytes -= memory.bytes();
        }
    }
}

/// Fails if the system could not back `bytes` more, beside the `held_bytes` of this heap.
fn check_available(bytes: usize, held_bytes: usize) -> Result<()> {
    let Some(system) = system_memory::measure() else { return Ok(()) };
    // The system does not count allocations that are held but not yet touched.
    let unheld = system.total.saturating_sub(held_bytes as u64);
    let free = system.available.min(unheld).saturating_sub(CHECK_BYTES as u64);
    if bytes as u64 > free {
        let expected = format!("at most {free} bytes");
        let actual = format!("a request for {bytes}");
        return Err(Error::mismatch(ErrorKind::OutOfMemory, "out of memory", expected, actual));
    }
    Ok(())
}
