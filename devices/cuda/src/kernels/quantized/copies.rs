//! Packing, unpacking and decoding.

use super::Weight;
use crate::decline::{Planning, Stop};
use crate::layout::{Columns, CudaView, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, DecodeCall, Divisor, GROUP, RearrangeCall, STRIP_LINES};
use crate::sequence::{Grid, Planner};

pub(super) fn rearrange(planner: &mut Planner<'_>, from: Weight, to: Weight) -> Planning {
    let groups = from.groups();
    let blocks = from.groups() >> from.blocks.scheme.group_shift;
    let slots = from.strips() * STRIP_LINES * groups * (GROUP / CHUNK);
    let is_packing = to.blocks.is_packed;
    if from.blocks.is_packed == is_packing {
        return Err(Stop::Declined("it copies blocks only to pack or unpack them"));
    }
    let name = if is_packing { "pack" } else { "unpack" };
    let [plain, packed] = if is_packing { [from, to] } else { [to, from] };
    let threads = if is_packing { slots } else { from.lines() * blocks };
    let units = if is_packing { groups } else { blocks };
    let units = Divisor::new(units);
    planner.launch((Module::QUANTIZED_COPY, name), Grid::of_threads(threads)?, move |at| {
        RearrangeCall { plain: plain.at(at), packed: packed.at(at), units }
    })
}

/// Fills `y` with the lines that a column of `indices` chooses, or else with those from
/// `first_line`.
pub(super) fn decode(
    planner: &mut Planner<'_>,
    weight: Weight,
    indices: Option<&CudaView>,
    first_line: usize,
    y: &CudaView,
) -> Planning {
    let (space, [indices, y]) = walk(&y.shape(), Columns::Kept, [indices, Some(y)]);
    planner.launch((Module::QUANTIZED_COPY, "decode"), Grid::over(space), move |at| DecodeCall {
        space,
        weight: weight.at(at),
        indices: indices.at(at),
        y: y.at(at),
        first_line: first_line as i64,
    })
}
