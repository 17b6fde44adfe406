//! Counting what a warp's accesses would cost a GPU: sectors of global memory, and conflicts among
//! the banks of shared memory.

use stand_in_cuda_bridge::Counter;

use super::{Lanes, Mask, WARP, lanes_of};
use crate::driver::ledger;

const SECTOR_BYTES: u64 = 32;
const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// The counts of one launch, which reach the ledger when it ends.
#[derive(Default)]
pub(super) struct Requests {
    global: u64,
    sectors: u64,
    shared: u64,
    conflicts: u64,
}

impl Requests {
    /// An aligned access of up to 16 bytes lies in one sector, so its width does not matter.
    pub(super) fn count_global(&mut self, lanes: Mask, addresses: &Lanes) {
        self.global += u64::from(lanes != 0);
        self.sectors += distinct(lanes, |lane| addresses[lane] / SECTOR_BYTES).count() as u64;
    }

    /// Lanes are served in runs that would fill the banks once: the whole warp, its halves or its
    /// quarters. A run takes a wavefront for each different word that it wants of its busiest bank.
    pub(super) fn count_shared(&mut self, lanes: Mask, addresses: &Lanes, bytes: usize) {
        self.shared += u64::from(lanes != 0);
        // Wide accesses are aligned, so two of them share all their banks or none.
        let unit_bytes = bytes.max(BANK_BYTES);
        let run_length = BANKS * BANK_BYTES / unit_bytes;
        for first in (0..WARP).step_by(run_length) {
            let run = lanes & (Mask::MAX >> (WARP - run_length) << first);
            let mut wavefronts = [0u8; BANKS];
            for unit in distinct(run, |lane| addresses[lane] / unit_bytes as u64) {
                wavefronts[unit as usize % run_length] += 1;
            }
            self.conflicts += u64::from(wavefronts.into_iter().fold(1, u8::max) - 1);
        }
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        ledger::add(Counter::GlobalRequests, self.global);
        ledger::add(Counter::GlobalSectors, self.sectors);
        ledger::add(Counter::SharedRequests, self.shared);
        ledger::add(Counter::SharedBankConflicts, self.conflicts);
    }
}

/// Each value that some lane has, once.
fn distinct(lanes: Mask, value_of: impl Fn(usize) -> u64) -> impl Iterator<Item = u64> {
    let mut seen = [0; WARP];
    let mut count = 0;
    for value in lanes_of(lanes).map(value_of) {
        if !seen[..count].contains(&value) {
            seen[count] = value;
            count += 1;
        }
    }
    seen.into_iter().take(count)
}
