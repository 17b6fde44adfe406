//! The rule that the four warps of a warpgroup run the same `wgmma` instructions.
//!
//! Warps run one at a time, so the first to get to an instruction logs it for the others to match.

use stand_in_cuda_bridge::Fault;

use super::{Executed, Warp, trap};

const WARPS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
struct Step {
    pc: usize,
    descriptors: [u64; 2],
}

#[derive(Clone, Default)]
struct Log {
    steps: Vec<Step>,
    /// How many of the steps each warp has taken.
    taken: [usize; WARPS],
}

/// Empty until the first `wgmma` instruction of a block.
#[derive(Default)]
pub(crate) struct Warpgroups(Vec<Log>);

impl Warpgroups {
    pub(super) fn start_block(&mut self) {
        self.0.clear();
    }

    /// Notes the warp's current instruction, with zero for each descriptor that it does not have.
    pub(crate) fn step(&mut self, warp: &Warp, descriptors: [u64; 2]) -> Executed {
        let warpgroup = warp.index / WARPS;
        if self.0.len() <= warpgroup {
            self.0.resize(warpgroup + 1, Log::default());
        }
        let Log { steps, taken } = &mut self.0[warpgroup];
        let taken = &mut taken[warp.index % WARPS];
        let step = Step { pc: warp.pc, descriptors };
        if *taken == steps.len() {
            steps.push(step);
        }
        let expected = steps[*taken];
        *taken += 1;
        if step == expected {
            return Ok(());
        }
        let other = if step.pc == expected.pc { "other descriptors" } else { "another `wgmma`" };
        trap(Fault::Divergence, 0, format!("an earlier warp of the warpgroup had {other} here"))
    }

    /// The first warp that has left out an instruction of its warpgroup, and that instruction.
    pub(super) fn straggler(&self) -> Option<(usize, usize)> {
        let next_steps = self.0.iter().flat_map(|log| log.taken.map(|taken| log.steps.get(taken)));
        next_steps.enumerate().find_map(|(warp, missed)| Some((warp, missed?.pc)))
    }
}

impl Warp {
    /// Which 16 of a product's 64 rows are this warp's.
    pub(crate) fn place_in_warpgroup(&self) -> usize {
        self.index % WARPS
    }
}
