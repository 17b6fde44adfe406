//! The order that barriers give to the accesses of a block.
//!
//! A clock ticks at every barrier, of the block or of a warp, and each access is stamped with it.
//! An earlier access is safely over if its own thread makes the new one, or if a barrier that
//! joins the two threads has been passed since.

use std::collections::HashMap;
use std::fmt;

use super::{Mask, WARP, lanes_of};

/// Some lanes of one warp.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Threads {
    pub(super) warp: u32,
    pub(super) lanes: Mask,
}

impl Threads {
    const OF_SEVERAL_WARPS: Self = Self { warp: u32::MAX, lanes: Mask::MAX };

    pub(super) fn first_lane(self) -> usize {
        self.lanes.trailing_zeros() as usize
    }
}

impl fmt::Display for Threads {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lanes.count_ones() {
            _ if *self == Self::OF_SEVERAL_WARPS => write!(out, "several warps"),
            1 => write!(out, "lane {} of warp {}", self.first_lane(), self.warp),
            _ => write!(out, "lanes {:#010x} of warp {}", self.lanes, self.warp),
        }
    }
}

/// Who made an access, and when. The default is before everything.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    pub(super) time: u64,
    pub(super) threads: Threads,
}

#[derive(Default)]
pub(crate) struct Order {
    now: u64,
    block_barrier: u64,
    /// The last barrier over all of each warp. A block has at most 32.
    warp_barriers: [u64; 32],
    /// The last barrier over each part of a warp, by warp and lanes.
    partial_barriers: HashMap<(u32, Mask), u64>,
}

impl Order {
    pub(super) fn pass_block_barrier(&mut self) {
        self.now += 1;
        self.block_barrier = self.now;
    }

    pub(crate) fn pass_warp_barrier(&mut self, Threads { warp, lanes }: Threads) {
        self.now += 1;
        if lanes == Mask::MAX {
            self.warp_barriers[warp as usize] = self.now;
        } else {
            self.partial_barriers.insert((warp, lanes), self.now);
        }
    }

    pub(super) fn stamp(&self, threads: Threads) -> Stamp {
        Stamp { time: self.now, threads }
    }

    /// Whether a barrier of the whole block has come since `time`.
    pub(super) fn precedes_block(&self, time: u64) -> bool {
        time < self.block_barrier
    }

    /// Whether `earlier` is over, as far as `threads` can tell.
    #[inline(always)]
    pub(super) fn precedes(&self, earlier: Stamp, threads: Threads) -> bool {
        earlier.time < self.block_barrier
            || earlier.threads.warp == threads.warp
                && (earlier.time < self.warp_barriers[threads.warp as usize % WARP]
                    || (earlier.threads.lanes | threads.lanes).is_power_of_two()
                    || !self.partial_barriers.is_empty() && self.joined_since(earlier, threads))
    }

    #[cold]
    fn joined_since(&self, earlier: Stamp, threads: Threads) -> bool {
        lanes_of(earlier.threads.lanes).all(|lane| {
            let both = 1 << lane | threads.lanes;
            self.partial_barriers.iter().any(|(&(warp, lanes), &time)| {
                warp == threads.warp && lanes & both == both && earlier.time < time
            })
        })
    }

    /// One stamp for the reads that a later write has to wait for: `earlier`, and one by `threads`.
    #[inline(always)]
    pub(super) fn add_reader(&self, earlier: Stamp, threads: Threads) -> Stamp {
        self.stamp(if self.precedes(earlier, threads) {
            threads
        } else if earlier.threads.warp == threads.warp {
            Threads { lanes: earlier.threads.lanes | threads.lanes, ..threads }
        } else {
            Threads::OF_SEVERAL_WARPS
        })
    }
}
