//! What a shorter sequence needs of a launch.

use tensorhal_hal::Launch;

use super::LengthSource;

/// A condition that the descriptor does not settle, so each launch checks it.
#[derive(Clone, Copy)]
pub(crate) enum Precondition {
    /// The host has a copy of the input in this slot.
    HasHostCopy(usize),
    /// The second input starts this many bytes after the first, in the same block.
    InputsOffsetBy(usize),
    /// The lengths need no more pages than the cache has. They may need more if batches share
    /// pages.
    EnoughPages { lengths: LengthSource, page_size: usize, listed: usize, pages: usize },
}

impl Precondition {
    pub(super) fn holds(self, call: &Launch<'_>) -> bool {
        match (self, call.inputs()) {
            (Self::HasHostCopy(slot), _) => call.host_copy(slot).is_some(),
            (Self::InputsOffsetBy(bytes), [Some(first), Some(second), ..]) => {
                first.memory() == second.memory()
                    && first.offset_bytes() + bytes == second.offset_bytes()
            }
            (Self::InputsOffsetBy(_), _) => false,
            (Self::EnoughPages { lengths, page_size, listed, pages }, _) => {
                let taken =
                    |bytes| lengths.of(bytes).map(|it| it.div_ceil(page_size)).sum::<usize>();
                listed <= pages || call.host_copy(lengths.slot).is_some_and(|it| taken(it) <= pages)
            }
        }
    }
}
