//! A launch sequence names its memory by slots, whose addresses are known only at each launch.

use tensorhal_hal::Region;

#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Input(usize),
    Output(usize),
    Scratch(usize),
}

/// Where a view's first element is.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(super) slot: Slot,
    pub(super) offset_bytes: usize,
}

impl Place {
    pub(crate) fn at(self, addresses: &Addresses<'_>) -> u64 {
        addresses.of(self.slot) + self.offset_bytes as u64
    }
}

/// The memory of one launch.
pub(crate) struct Addresses<'a> {
    pub(crate) inputs: &'a [Option<Region>],
    pub(crate) outputs: &'a [Region],
    pub(crate) scratch: &'a [Region],
}

impl Addresses<'_> {
    pub(crate) fn of(&self, slot: Slot) -> u64 {
        match slot {
            Slot::Input(slot) => self.inputs[slot].map_or(0, Region::address),
            Slot::Output(slot) => self.outputs[slot].address(),
            Slot::Scratch(number) => self.scratch[number].address(),
        }
    }

    /// Zero for a slot that is absent.
    pub(crate) fn of_optional(&self, slot: Option<Slot>) -> u64 {
        slot.map_or(0, |slot| self.of(slot))
    }
}
