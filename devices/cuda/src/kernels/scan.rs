//! Cumulative sums: one launch if the lines fill the card, and otherwise two to four.

use tensorhal_hal::{DType, TensorDesc};

use crate::decline::Planning;
use crate::layout::{Columns, CudaView, OperandLayout, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, Divisor, ScanCall, Space};
use crate::sequence::{Grid, Limits, Planner, WARP_THREADS};

/// The threads that keep a multiprocessor's loads in flight.
const BUSY_THREADS: usize = 1024;
/// A team (the lanes of a warp that scan one part of a line) takes this many steps in about the
/// time of one more launch.
const FEW_STEPS: usize = 8;
/// A lane adds up this many totals itself. More are given a cumulative sum of their own.
const FEW_TOTALS: usize = 32;
/// This many strided lines side by side fill a 32-byte memory sector.
const NEIGHBOURING_LINES: usize = 8;

pub(super) fn cumulative_sum(planner: &mut Planner<'_>, axis: usize) -> Planning {
    scan(planner, &planner.input(0)?.along(axis)?, &planner.output(0)?.along(axis)?)
}

/// How lines are divided: each into `parts`, and each part among a team of `lanes`.
#[derive(Clone, Copy)]
struct Teams {
    lanes: usize,
    parts: usize,
    part_width: usize,
}

impl Teams {
    fn new(x: &CudaView, space: Space, limits: Limits) -> Self {
        let lines = space.rows as usize;
        let width = space.width as usize;
        let stride = x.stride(0, 1);
        let neighbours = x.axes.iter().filter(|axis| (1..stride).contains(&axis.stride));
        let lanes = match neighbours.map(|axis| axis.size).product() {
            NEIGHBOURING_LINES.. => 1,
            _ => width.div_ceil(CHUNK).next_power_of_two().min(WARP_THREADS),
        };
        let steps = width.div_ceil(lanes * CHUNK);
        let room = limits.multiprocessors * BUSY_THREADS / (lines * lanes);
        let part_steps = if steps <= FEW_STEPS { steps } else { steps.div_ceil(room.max(1)) };
        Self { lanes, parts: steps.div_ceil(part_steps), part_width: part_steps * lanes * CHUNK }
    }

    /// Scratch with a value for each part of each line. Those of one line are contiguous, so that a
    /// whole warp takes their cumulative sum.
    fn totals(self, planner: &mut Planner<'_>, x: &CudaView, lines: usize) -> Planning<CudaView> {
        let dtype = if x.element.is_float() { DType::F32 } else { DType::I64 };
        planner.scratch_view(&TensorDesc::contiguous(dtype, &[lines, self.parts])?)
    }
}

/// Along the last axis.
fn scan(planner: &mut Planner<'_>, x: &CudaView, y: &CudaView) -> Planning {
    let (space, operands) = walk(&x.shape(), Columns::Kept, [x, y].map(Some));
    let lines = space.rows as usize;
    let teams = Teams::new(x, space, planner.limits);
    let are_totals_cumulative = teams.parts > FEW_TOTALS * teams.lanes;
    let kind = if x.element.is_float() { "floats" } else { "integers" };
    let launch = |planner: &mut Planner<'_>, work: &str, totals: Option<&CudaView>| {
        let grid = Grid::of_threads(lines * teams.parts * teams.lanes)?;
        let totals = OperandLayout::unmerged(totals, 2);
        let lines = Divisor::new(lines);
        planner.launch((Module::SCAN, &format!("{work}_{kind}")), grid, move |at| {
            let [x, y] = operands.map(|operand| operand.at(at));
            ScanCall {
                space,
                x,
                y,
                totals: totals.at(at),
                lines,
                parts: teams.parts as i64,
                part_width: teams.part_width as i64,
                team_shift: teams.lanes.ilog2() as i32,
                are_totals_cumulative,
            }
        })
    };
    if teams.parts == 1 {
        return launch(planner, "scan", None);
    }
    let mut totals = teams.totals(planner, x, lines)?;
    launch(planner, "total", Some(&totals))?;
    if are_totals_cumulative {
        let cumulative = teams.totals(planner, x, lines)?;
        scan(planner, &totals, &cumulative)?;
        totals = cumulative;
    }
    launch(planner, "scan", Some(&totals))
}
