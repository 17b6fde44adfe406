//! Sorting: tiles first, and then merges. Where few of each tile are kept, those are sorted as
//! tiles again, so a top-k is seldom more than two launches.

use crate::decline::{Planning, Stop};
use crate::layout::{Columns, CudaView, OperandLayout, Slot, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, Divisor, Element, SortCall, Space};
use crate::sequence::{Grid, Planner, WARP_THREADS};

/// As in `sort.cu`.
const MAX_SORT_THREADS: usize = 512;
const MERGE_RUNS_THREADS: usize = 256;
/// Positions are 32-bit in the kernels, with room to round up.
const MAX_LENGTH: usize = 1 << 29;
const MAX_TILE: usize = MAX_SORT_THREADS * CHUNK;
/// A block of smaller tiles takes several.
const MIN_SORT_THREADS: usize = 128;
/// Tiles that shrink less than this are better merged than sorted again.
const MIN_SHRINK_FACTOR: usize = 4;
/// One word in each bank of shared memory. The kernels pad each such row by an entry.
const BANK_ROW_BYTES: usize = 128;

pub(super) fn sort(planner: &mut Planner<'_>, axis: usize, is_descending: bool) -> Planning {
    let x = planner.input(0)?.without_strips()?.along(axis)?;
    let values = planner.output(0)?.along(axis)?;
    let indices = planner.output(1)?.along(axis)?;
    let (space, operands) = walk(&x.shape(), Columns::Kept, [&x, &values, &indices].map(Some));
    let kept = planner.desc.outputs()[0].shape()[axis];
    let entry = if x.element == Element::I64 { Entry::Wide } else { Entry::Narrow };
    Sort { space, operands, entry, kept, is_descending }.plan(planner, None)
}

/// Scratch with a `NarrowEntry` for each of `indices`, in ascending order. They must fit in an
/// `i32`.
pub(super) fn sorted_entries(planner: &mut Planner<'_>, indices: &CudaView) -> Planning<Slot> {
    let (space, operands) = walk(&indices.shape(), Columns::Kept, [Some(indices), None, None]);
    let sort = Sort {
        space,
        operands,
        entry: Entry::Narrow,
        kept: space.width as usize,
        is_descending: false,
    };
    let entries = planner.scratch(sort.kept * sort.entry.bytes());
    sort.plan(planner, Some(entries)).map(|()| entries)
}

/// As in `sort/entries.cuh`.
#[derive(Clone, Copy)]
enum Entry {
    Narrow,
    Wide,
}

impl Entry {
    fn bytes(self) -> usize {
        match self {
            Self::Narrow => 8,
            Self::Wide => 16,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Narrow => "narrow",
            Self::Wide => "wide",
        }
    }
}

/// One launch, with its sizes as in [`SortCall`].
#[derive(Clone, Copy)]
struct Pass {
    is_merge: bool,
    source_length: usize,
    span: usize,
    runs: usize,
    kept: usize,
    destination_length: usize,
}

impl Pass {
    fn of_tiles(source_length: usize, wanted: usize) -> Self {
        let span = source_length.next_power_of_two().clamp(CHUNK, MAX_TILE);
        let runs = source_length.div_ceil(span);
        let kept = wanted.min(span);
        Self { is_merge: false, source_length, span, runs, kept, destination_length: runs * kept }
    }

    /// `None` once a line is one run.
    fn next(&self, wanted: usize) -> Option<Self> {
        let source_length = self.destination_length;
        if self.runs == 1 {
            return None;
        } else if wanted * MIN_SHRINK_FACTOR <= MAX_TILE {
            return Some(Self::of_tiles(source_length, wanted));
        }
        let span = self.kept;
        let runs = self.runs.div_ceil(2);
        let kept = wanted.min(2 * span);
        let last_run = kept.min(source_length - (runs - 1) * 2 * span);
        let destination_length = (runs - 1) * kept + last_run;
        Some(Self { is_merge: true, source_length, span, runs, kept, destination_length })
    }

    fn grid(&self, lines: usize, entry: Entry) -> Planning<Grid> {
        let all_runs = lines * self.runs;
        let grid = if self.is_merge {
            let pieces = self.kept.div_ceil(MERGE_RUNS_THREADS * CHUNK);
            Grid::exact(all_runs * pieces, MERGE_RUNS_THREADS)?
        } else {
            let team = self.span / CHUNK;
            let threads =
                (all_runs * team).next_multiple_of(WARP_THREADS).min(MIN_SORT_THREADS).max(team);
            Grid::exact(all_runs.div_ceil(threads / team), threads)?
        };
        let bytes = grid.threads as usize * CHUNK * entry.bytes();
        Ok(grid.with_shared_bytes(bytes + bytes / BANK_ROW_BYTES * entry.bytes()))
    }
}

#[derive(Clone, Copy)]
struct Sort {
    space: Space,
    /// `x`, the values and the indices.
    operands: [OperandLayout; 3],
    entry: Entry,
    kept: usize,
    is_descending: bool,
}

impl Sort {
    /// The last pass writes `entries`, or without them the values and the indices.
    fn plan(self, planner: &mut Planner<'_>, entries: Option<Slot>) -> Planning {
        let Self { space, operands, entry, kept, is_descending } = self;
        let lines = space.rows as usize;
        let length = space.width as usize;
        if length > MAX_LENGTH {
            return Err(Stop::Declined("it would sort a line of over 2²⁹ elements"));
        }
        let first = Pass::of_tiles(length, kept);
        let passes: Vec<_> = std::iter::successors(Some(first), |pass| pass.next(kept)).collect();
        let last = passes.len() - 1;
        // Passes alternate between two buffers, and none writes more than the one before.
        let bytes = |pass: &Pass| lines * pass.destination_length * entry.bytes();
        let buffers: Vec<_> =
            passes[..last.min(2)].iter().map(|pass| planner.scratch(bytes(pass))).collect();

        for (number, pass) in passes.into_iter().enumerate() {
            let source = number.checked_sub(1).map(|before| buffers[before % 2]);
            let destination = if number == last { entries } else { Some(buffers[number % 2]) };
            let name = format!("{}_{}", if pass.is_merge { "merge" } else { "sort" }, entry.name());
            let runs = Divisor::new(pass.runs);
            planner.launch((Module::SORT, &name), pass.grid(lines, entry)?, move |at| {
                let [x, values, indices] = operands.map(|operand| operand.at(at));
                SortCall {
                    space,
                    x,
                    values,
                    indices,
                    source: at.of_optional(source),
                    destination: at.of_optional(destination),
                    runs,
                    source_length: pass.source_length as i32,
                    destination_length: pass.destination_length as i32,
                    span: pass.span as i32,
                    kept: pass.kept as i32,
                    is_descending,
                }
            })?;
        }
        Ok(())
    }
}
