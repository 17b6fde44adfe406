//! Scatter-add: a sort of the indices, and then a segmented reduction in about log₃₂ n launches.

use super::sort::sorted_entries;
use crate::decline::{Planning, Stop};
use crate::layout::{Columns, walk};
use crate::modules::Module;
use crate::parameters::{Divisor, Element, ScatterAddCall};
use crate::sequence::{Grid, Planner};

/// The sorted slices that one thread sums, as in `scatter_add.cu`.
const SEGMENT_LENGTH: usize = 32;

pub(super) fn scatter_add(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let x = planner.input(0)?.without_strips()?.along(axis)?;
    let y = planner.output(0)?.along(axis)?;
    if i32::try_from(planner.desc.outputs()[0].shape()[axis]).is_err() {
        return Err(Stop::Declined("its indices may not fit in 32 bits"));
    }
    let (name, element_bytes) = match y.element {
        Element::F32 => ("scatter_add_f32", 4),
        Element::I32 => ("scatter_add_i32", 4),
        _ => ("scatter_add_i64", 8),
    };
    let (space, [x, y]) = walk(&x.shape(), Columns::Kept, [&x, &y].map(Some));
    let entries = sorted_entries(planner, &planner.input(1)?)?;
    let lines = Divisor::new(space.rows as usize);

    let mut count = space.width as usize;
    let mut spacing = 1;
    let mut terms = None;
    loop {
        let segments = count.div_ceil(SEGMENT_LENGTH);
        let threads = segments * space.rows as usize;
        let carries = (segments > 1).then(|| planner.scratch(threads * element_bytes));
        let grid = Grid::of_threads(threads)?;
        planner.launch((Module::SCATTER_ADD, name), grid, move |at| ScatterAddCall {
            space,
            x: x.at(at),
            y: y.at(at),
            entries: at.of(entries),
            terms: at.of_optional(terms),
            carries: at.of_optional(carries),
            lines,
            count: count as i32,
            spacing: spacing as i32,
        })?;
        if carries.is_none() {
            return Ok(());
        }
        count = segments;
        spacing *= SEGMENT_LENGTH;
        terms = carries;
    }
}
