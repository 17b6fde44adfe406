//! Counts a card's allocations, and refuses those beyond its limits.
//!
//! A driver need not enforce them: some hand out more than the card has, and lose the device at a
//! later submission. The runtime frees its idle blocks only when an allocation fails.

use ash::prelude::VkResult;
use ash::vk;

use crate::card::Card;

pub(crate) struct Budget {
    /// By heap.
    free_bytes: Vec<u64>,
    free_allocations: u32,
}

/// What one allocation takes from the budget.
#[derive(Clone, Copy)]
pub(crate) struct Reservation {
    pub(crate) heap: usize,
    pub(crate) bytes: u64,
}

impl Budget {
    pub(crate) fn of(card: &Card) -> Self {
        let free_bytes = card.memory.memory_heaps_as_slice().iter().map(|heap| heap.size).collect();
        Self { free_bytes, free_allocations: card.max_allocations }
    }

    pub(crate) fn reserve(&mut self, Reservation { heap, bytes }: Reservation) -> VkResult<()> {
        let allocations =
            self.free_allocations.checked_sub(1).ok_or(vk::Result::ERROR_TOO_MANY_OBJECTS)?;
        self.free_bytes[heap] = self.free_bytes[heap]
            .checked_sub(bytes)
            .ok_or(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)?;
        self.free_allocations = allocations;
        Ok(())
    }

    pub(crate) fn release(&mut self, Reservation { heap, bytes }: Reservation) {
        self.free_bytes[heap] += bytes;
        self.free_allocations += 1;
    }
}
