//! The registers that one warp's asynchronous products are using.
//!
//! A product is computed when it is issued, and any use of a result before the wait is a fault.
//! A plain `mov` is no use: the compiler puts those around inline assembly, and `ptxas` gives both
//! sides one register. So the copy takes over whatever is known about the original.

use stand_in_cuda_bridge::Fault;

use super::registers::Registers;
use super::{Executed, Mask, Register, Resources, Source, lanes_of, trap};

/// The registers that an instruction names.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) reads: Vec<Register>,
    pub(crate) writes: Vec<Register>,
    /// The source of a plain `mov`.
    pub(crate) copied: Option<Source>,
}

impl Usage {
    pub(crate) fn clear(&mut self) {
        self.reads.clear();
        self.writes.clear();
        self.copied = None;
    }
}

/// Groups are numbered from one, so the default is a register that no product has touched.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// The group that must be complete before the register is read.
    produced_by: u64,
    /// The group that must be complete before the register is written.
    held_by: u64,
    /// How many fences came before the last write.
    fences_before_write: u64,
    /// How many accumulators the product that wrote it has, or zero after any other write.
    accumulators: usize,
}

#[derive(Default)]
pub(crate) struct Scoreboard {
    entries: Vec<Entry>,
    fences: u64,
    groups_committed: u64,
    groups_complete: u64,
}

impl Scoreboard {
    pub(super) fn new(resources: &Resources) -> Self {
        let registers = if resources.has_products { resources.registers } else { 0 };
        Self { entries: vec![Entry::default(); registers], ..Self::default() }
    }

    pub(crate) fn fence(&mut self) {
        self.fences += 1;
    }

    pub(crate) fn commit(&mut self) {
        self.groups_committed += 1;
    }

    /// Completes the committed groups but for the `spared` latest, and returns the last complete.
    pub(crate) fn wait(&mut self, spared: u64) -> u64 {
        let awaited = self.groups_committed.saturating_sub(spared);
        self.groups_complete = self.groups_complete.max(awaited);
        self.groups_complete
    }

    /// Gives a product its registers, and returns the group that it will belong to.
    pub(crate) fn issue(&mut self, accumulators: &[Register], a: &[Register]) -> Executed<u64> {
        let group = self.groups_committed + 1;
        for register in a {
            let entry = self.entries[register.0];
            self.check_readable(entry, 0)?;
            self.check_fenced(entry)?;
            self.entries[register.0].held_by = group;
        }
        for register in accumulators {
            let entry = self.entries[register.0];
            if !self.in_flight(entry.produced_by) {
                self.check_writable(entry, 0)?;
            }
            // Only products of one shape follow each other in order without a fence.
            if entry.accumulators != accumulators.len() {
                self.check_fenced(entry)?;
            }
            self.entries[register.0] = Entry {
                produced_by: group,
                held_by: group,
                fences_before_write: self.fences,
                accumulators: accumulators.len(),
            };
        }
        Ok(group)
    }

    /// Checks and records an instruction other than a product, before it runs.
    // Kept out of the loop that runs every kernel's instructions.
    #[inline(never)]
    pub(super) fn admit(&mut self, usage: &Usage, registers: &Registers, active: Mask) -> Executed {
        if let (Some(source), &[result]) = (&usage.copied, &usage.writes[..]) {
            return self.copy(result, source, registers, active);
        }
        let lane = active.trailing_zeros() as usize;
        for register in &usage.reads {
            self.check_readable(self.entries[register.0], lane)?;
        }
        for register in &usage.writes {
            self.check_writable(self.entries[register.0], lane)?;
            self.entries[register.0] =
                Entry { fences_before_write: self.fences, ..Entry::default() };
        }
        Ok(())
    }

    fn copy(&mut self, to: Register, from: &Source, values: &Registers, active: Mask) -> Executed {
        let old = self.entries[to.0];
        let mut new = Entry::default();
        if let Source::Register(from) = from {
            new = self.entries[from.0];
            new.held_by = new.produced_by;
            if self.in_flight(new.produced_by) {
                // The result now goes by the copy's name, and the original's is free for reuse.
                self.entries[from.0].held_by = 0;
            }
        }
        let renames_result = self.in_flight(new.produced_by) && self.in_flight(old.produced_by);
        if self.in_flight(old.held_by) && !renames_result {
            let target = Source::Register(to);
            let [before, after] = [&target, from].map(|it| values.read(it));
            let changed = lanes_of(active).find(|&lane| before[lane] as u32 != after[lane] as u32);
            return changed.map_or(Ok(()), |lane| self.check_writable(old, lane));
        }
        self.entries[to.0] = new;
        Ok(())
    }

    fn in_flight(&self, group: u64) -> bool {
        group > self.groups_complete
    }

    fn check_readable(&self, entry: Entry, lane: usize) -> Executed {
        if !self.in_flight(entry.produced_by) {
            return Ok(());
        }
        let reason = "it reads the accumulator of a product that has not been waited for";
        trap(Fault::UnawaitedProduct, lane, reason.into())
    }

    fn check_writable(&self, entry: Entry, lane: usize) -> Executed {
        if !self.in_flight(entry.held_by) {
            return Ok(());
        }
        let reason = "it overwrites a register of a product that has not been waited for";
        trap(Fault::UnawaitedProduct, lane, reason.into())
    }

    fn check_fenced(&self, entry: Entry) -> Executed {
        if entry.fences_before_write < self.fences {
            return Ok(());
        }
        let reason = "there is no `wgmma.fence` since one of its registers was written";
        trap(Fault::MissingFence, 0, reason.into())
    }
}
