//! Running a launch, block by block and from barrier to barrier.

use std::cell::Cell;
use std::sync::Arc;
use std::{array, mem};

use stand_in_cuda_bridge::{Fault, Report};

use super::scoreboard::Scoreboard;
use super::warp::Stop;
use super::{Action, Kernel, Mask, Memory, Reduction, Special, Tally, Trap, WARP, Warp, Writes};
use crate::driver::Heap;

thread_local! {
    /// Allocating registers would cost a small launch more than running it.
    static IDLE_WARPS: Cell<Vec<Warp>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct Launch {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) dynamic_shared_bytes: usize,
    pub(crate) parameters: Vec<u8>,
    /// Whether it is a programmatic dependent launch.
    pub(crate) starts_early: bool,
}

impl Launch {
    /// Replaces `unsettled`, the writes that this kernel could overtake, with those for the next.
    pub(crate) fn run(&self, heap: &Heap, unsettled: &mut Writes) -> Result<(), Report> {
        if !self.starts_early {
            unsettled.clear();
        }
        let mut memory = Memory::new(self, heap, mem::take(unsettled));
        // A program may synchronise from a destructor, while its thread is ending.
        let mut idle = IDLE_WARPS.try_with(Cell::take).unwrap_or_default();
        let blocks: u64 = self.grid.iter().map(|&size| u64::from(size)).product();
        // Backwards, so that a kernel which counts on the obvious order goes wrong.
        for block in (0..blocks).rev() {
            memory.start_block();
            let index = coordinates(block, self.grid);
            ThreadBlock { launch: self, index, memory: &mut memory, idle: &mut idle }.run()?;
        }
        _ = IDLE_WARPS.try_with(|cell| cell.set(idle));
        if self.starts_early && !memory.overlap.has_waited {
            // It could finish before the work ahead of it, and then so would the stream.
            let message = format!("kernel {} ends without `griddepcontrol.wait`", self.kernel.name);
            return Err(Report { fault: Fault::UnawaitedGrid, message });
        }
        *unsettled = memory.overlap.unsettled();
        Ok(())
    }

    pub(crate) fn threads_per_block(&self) -> usize {
        self.block.iter().fold(1, |product, &size| product.saturating_mul(size as usize))
    }
}

fn coordinates(index: u64, shape: [u32; 3]) -> [u64; 3] {
    let [width, height, _] = shape.map(u64::from);
    if index < width {
        return [index, 0, 0];
    }
    [index % width, index / width % height, index / (width * height)]
}

struct ThreadBlock<'a, 'launch> {
    launch: &'launch Launch,
    index: [u64; 3],
    memory: &'a mut Memory<'launch>,
    idle: &'a mut Vec<Warp>,
}

impl ThreadBlock<'_, '_> {
    fn run(mut self) -> Result<(), Report> {
        let mut waiting = Vec::new();
        for index in 0..self.launch.threads_per_block().div_ceil(WARP) {
            let warp = self.start_warp(index);
            self.advance(warp, &mut waiting)?;
        }
        while !waiting.is_empty() {
            self.pass_barrier(&mut waiting)?;
            for warp in mem::take(&mut waiting) {
                self.advance(warp, &mut waiting)?;
            }
        }
        let Some((warp, pc)) = self.memory.warpgroups.straggler() else { return Ok(()) };
        let reason = "this warp never gets here, and others of its warpgroup do".into();
        Err(self.report_at(warp, pc, Trap { fault: Fault::Divergence, lane: 0, reason }))
    }

    fn start_warp(&mut self, index: usize) -> Warp {
        let Launch { kernel, grid, block, dynamic_shared_bytes, .. } = self.launch;
        let first = index * WARP;
        let lanes = WARP.min(self.launch.threads_per_block() - first);
        let mut warp = self.idle.pop().unwrap_or_default();
        warp.start(index, Mask::MAX >> (WARP - lanes));
        warp.early = if self.launch.starts_early { Mask::MAX } else { 0 };
        warp.registers.reserve(&kernel.resources);
        warp.scoreboard = Scoreboard::new(&kernel.resources);
        for &(special, register) in &kernel.resources.specials {
            let values = match special {
                Special::Thread(axis) => {
                    array::from_fn(|lane| coordinates((first + lane) as u64, *block)[axis])
                }
                Special::BlockSize(axis) => [block[axis].into(); WARP],
                Special::Block(axis) => [self.index[axis]; WARP],
                Special::GridSize(axis) => [grid[axis].into(); WARP],
                Special::Lane => array::from_fn(|lane| lane as u64),
                Special::WarpSize => [WARP as u64; WARP],
                Special::DynamicSharedBytes => [*dynamic_shared_bytes as u64; WARP],
            };
            warp.registers.write(register, Mask::MAX, &values);
        }
        warp
    }

    /// Runs a warp to its next barrier, or to its end, when its registers go to the next warp.
    fn advance(&mut self, mut warp: Warp, waiting: &mut Vec<Warp>) -> Result<(), Report> {
        match warp.run(&self.launch.kernel.code, self.memory) {
            Ok(Stop::Barrier) => waiting.push(warp),
            Ok(Stop::Exited) => self.idle.push(warp),
            Err(trap) => return Err(self.report(&warp, *trap)),
        }
        Ok(())
    }

    fn pass_barrier(&mut self, warps: &mut [Warp]) -> Result<(), Report> {
        let pc = warps[0].pc;
        let threads = self.launch.threads_per_block() as u32;
        let here = warps.iter().filter(|warp| warp.pc == pc);
        let arrived: u32 = here.map(|warp| warp.live.count_ones()).sum();
        if arrived < threads {
            let lane = warps[0].live.trailing_zeros() as usize;
            let reason = format!("only {arrived} of {threads} threads reach this barrier");
            return Err(self.report(&warps[0], Trap { fault: Fault::Divergence, lane, reason }));
        }
        if let Action::Barrier(Some(reduction)) = &self.launch.kernel.code[pc].action {
            reduce(reduction, warps, threads);
        }
        self.memory.shared.order.pass_block_barrier();
        warps.iter_mut().for_each(Warp::leave_barrier);
        Ok(())
    }

    fn report(&self, warp: &Warp, trap: Trap) -> Report {
        self.report_at(warp.index, warp.pc, trap)
    }

    fn report_at(&self, warp: usize, pc: usize, Trap { fault, lane, reason }: Trap) -> Report {
        let kernel = &self.launch.kernel;
        let instruction = &kernel.code[pc];
        let text = instruction.text.split_whitespace().collect::<Vec<_>>().join(" ");
        let thread = coordinates((warp * WARP + lane) as u64, self.launch.block);
        let message = format!(
            "kernel {}, line {}, `{text}`, block {:?}, thread {thread:?}: {reason}",
            kernel.name, instruction.line, self.index,
        );
        Report { fault, message }
    }
}

fn reduce(Reduction { vote, tally }: &Reduction, warps: &mut [Warp], threads: u32) {
    let ayes = |warp: &Warp| (warp.registers.test(*vote) & warp.live).count_ones();
    let ayes: u32 = warps.iter().map(ayes).sum();
    let spread = |carried: bool| if carried { Mask::MAX } else { 0 };
    for Warp { registers, live, .. } in warps {
        match *tally {
            Tally::Count(result) => registers.write(result, *live, &[ayes.into(); WARP]),
            Tally::All(result) => registers.set(result, *live, spread(ayes == threads)),
            Tally::Any(result) => registers.set(result, *live, spread(ayes > 0)),
        }
    }
}
