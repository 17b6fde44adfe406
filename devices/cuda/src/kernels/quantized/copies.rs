//! Packing, unpacking and decoding.

use super::Weight;
use crate::layout::{Columns, View, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, DecodeCall, Divisor, GROUP, RearrangeCall, STRIP_LINES};
use crate::plan::{Grid, Planner, Planning, Stop};

pub(super) fn rearrange(planner: &mut Planner<'_>, from: Weight, to: Weight) -> Planning {
    let groups = from.groups();
    let blocks = from.groups() >> from.blocks.scheme.group_shift;
    let slots = from.strips() * STRIP_LINES * groups * (GROUP / CHUNK);
    let (name, [plain, packed], units, threads) = match [from, to].map(|it| it.blocks.is_packed) {
        [false, true] => ("pack", [from, to], groups, slots),
        [true, false] => ("unpack", [to, from], blocks, from.lines() * blocks),
        _ => return Err(Stop::Declined("it copies blocks only to pack or unpack them")),
    };
    let units = Divisor::new(units);
    planner.launch((Module::QUANTIZED_COPY, name), Grid::of_threads(threads)?, move |at| {
        RearrangeCall { plain: plain.at(at), packed: packed.at(at), units }
    })
}

/// Fills `y` with the lines that a column of `indices` chooses, or else with those from `first_line`.
pub(super) fn decode(
    planner: &mut Planner<'_>,
    weight: Weight,
    indices: Option<&View>,
    first_line: usize,
    y: &View,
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
