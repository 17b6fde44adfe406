//! A bump allocator for medium sizes, over slabs of huge pages.
//!
//! Most of a small model's weights are smaller than a huge page. In mappings of their own they
//! would fault in 4 KiB at a time, which takes longer than reading them. No part of a slab is
//! reused, so each slice starts out zeroed.

use std::ops::Range;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapRaw, UncheckedAdvice};
use tensorhal_hal::ALIGNMENT;

use crate::system_memory::HUGE_PAGE;

const SLAB_BYTES: usize = 64 << 20;
/// A smaller allocation is not worth a huge page, and a larger one is nearly all huge pages by
/// itself.
const SLICE_BYTES: Range<usize> = 128 << 10..16 << 20;
/// The largest ordinary page that Linux has on this kind of processor.
const PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

#[derive(Default)]
pub(crate) struct Slabs {
    newest: Option<Slab>,
}

struct Slab {
    mapping: Arc<MmapRaw>,
    /// The bytes that have not been allocated.
    free: Range<usize>,
}

impl Slabs {
    /// `None` if this size is better allocated elsewhere, or a new slab cannot be mapped.
    pub(crate) fn allocate(&mut self, bytes: usize) -> Option<Slice> {
        if !SLICE_BYTES.contains(&bytes) {
            return None;
        }
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        if self.newest.as_ref().is_none_or(|slab| slab.free.len() < bytes) {
            let slab = MmapRaw::from(MmapMut::map_anon(SLAB_BYTES + HUGE_PAGE).ok()?);
            let start = slab.as_ptr().addr().next_multiple_of(HUGE_PAGE) - slab.as_ptr().addr();
            // Only a hint: without huge pages the memory is slower, but correct.
            let _ = slab.advise_range(Advice::HugePage, start, SLAB_BYTES);
            self.newest = Some(Slab { mapping: Arc::new(slab), free: start..start + SLAB_BYTES });
        }
        let Slab { mapping, free } = self.newest.as_mut()?;
        free.start += bytes;
        Some(Slice { slab: mapping.clone(), within: free.start - bytes..free.start })
    }
}

/// Dropping it returns its whole pages to the system. A slab is unmapped with its last slice.
pub(crate) struct Slice {
    slab: Arc<MmapRaw>,
    within: Range<usize>,
}

impl Slice {
    pub(crate) fn start(&self) -> *mut u8 {
        self.slab.as_mut_ptr().wrapping_add(self.within.start)
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let before = self.start().addr().next_multiple_of(PAGE) - self.start().addr();
        let start = self.within.start + before;
        let bytes = (self.within.len() - before) / PAGE * PAGE;
        // Otherwise Linux (`khugepaged`) would back the freed pages again, to merge them with their
        // neighbours into a huge page.
        let _ = self.slab.advise_range(Advice::NoHugePage, start, bytes);
        // SAFETY: These pages lie within this slice, which nothing uses again.
        let _ =
            unsafe { self.slab.unchecked_advise_range(UncheckedAdvice::DontNeed, start, bytes) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_zero_and_outlives_its_neighbours_and_its_slab_being_full() {
        let mut slabs = Slabs::default();
        let mut kept = Vec::new();
        for bytes in [130 << 10, 200_001, 15 << 20].repeat(6) {
            let [before, slice, after] = [bytes; 3].map(|bytes| slabs.allocate(bytes).unwrap());
            let ends = [slice.start(), slice.start().wrapping_add(bytes - 1)];
            assert!(ends[0].addr().is_multiple_of(ALIGNMENT));
            // SAFETY: Both lie within the slice.
            assert_eq!(ends.map(|end| unsafe { end.replace(7) }), [0; 2]);
            drop((before, after));
            kept.push((slice, ends));
        }
        // SAFETY: The slices have been kept.
        assert!(kept.iter().all(|(_, ends)| ends.map(|end| unsafe { end.read() }) == [7; 2]));
    }
}
