//! The workgroups of a step, and how they are cut into dispatches.

use std::ops::Range;

use crate::dispatch::{ELEMENT_WORK, MAX_GROUPS, MAX_WORK};
use crate::layout::Space;

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) groups: usize,
    /// In multiply-adds, or their like.
    pub(crate) work_per_group: u64,
}

impl Grid {
    /// In a workgroup of the shaders that include `elementwise.glsl` or `teams.glsl`.
    pub(crate) const THREADS: usize = 128;

    /// For `threads` that each move so many elements.
    pub(crate) fn of_threads(threads: usize, elements_each: usize) -> Self {
        let work_per_group = (Self::THREADS * elements_each) as u64 * ELEMENT_WORK;
        Self { groups: threads.div_ceil(Self::THREADS), work_per_group }
    }

    /// A thread for each chunk of four columns.
    pub(crate) fn over_chunks(space: &Space) -> Self {
        Self::of_threads(space.row_count() * space.width().div_ceil(4), 4)
    }

    pub(crate) fn dispatches(self) -> impl Iterator<Item = Range<usize>> {
        let most = ((MAX_WORK / self.work_per_group) as usize).clamp(1, MAX_GROUPS);
        (0..self.groups).step_by(most).map(move |first| first..self.groups.min(first + most))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dispatches_cover_every_group_once_within_both_limits() {
        for (groups, work_per_group) in [(1, 1), (200_000, 1), (1000, MAX_WORK / 300)] {
            let dispatches: Vec<_> = Grid { groups, work_per_group }.dispatches().collect();
            assert!(dispatches.iter().cloned().flatten().eq(0..groups));
            let longest = dispatches.iter().map(Range::len).max().unwrap();
            assert!(longest <= MAX_GROUPS && longest as u64 * work_per_group <= MAX_WORK);
        }
    }
}
