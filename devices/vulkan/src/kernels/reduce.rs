//! Reductions, in passes that each shorten the axis.

use tensorhal_hal::{DType, Reduction, slots};

use super::code_of;
use crate::layout::{Element, Space};
use crate::pipelines::shader;
use crate::sequence::{Grid, Planner, Planning};

/// How many values one thread combines in a pass.
const VALUES_PER_THREAD: usize = 64;

pub(super) fn reduce(planner: &mut Planner<'_>, reduction: Reduction, axis: usize) -> Planning {
    use Reduction::*;
    let code = code_of(reduction, &[Sum, Max, Min, ArgMax])?;
    let mut x = planner.input(slots::reduce::X)?.with_columns_along(axis)?;
    let mut x_columns = None;
    let output = planner.output(0)?.with_columns_along(axis)?;
    let partial_dtype = match x.element {
        Element::I32 => DType::I32,
        Element::I64 => DType::I64,
        Element::Bool => DType::Bool,
        _ => DType::F32,
    };
    loop {
        let parts = x.width().div_ceil(VALUES_PER_THREAD);
        let partial_shape = [&x.shape[..x.last_axis()], &[parts]].concat();
        let (y, y_columns) = match (parts, reduction) {
            (1, ArgMax) => (None, Some(output.clone())),
            (1, _) => (Some(output.clone()), None),
            _ => {
                let values = planner.scratch(partial_dtype, &partial_shape)?;
                let columns =
                    (reduction == ArgMax).then(|| planner.scratch(DType::I64, &partial_shape));
                (Some(values), columns.transpose()?)
            }
        };
        let operands = [Some(&x), x_columns.as_ref(), y.as_ref(), y_columns.as_ref()];
        let space = Space::new(&x.shape, &operands).with_rows_merged();
        let constants = [x.code(), y.as_ref().unwrap_or(&x).code(), code];
        let columns_are_adjacent = x.column_stride() == 1;
        let grid = Grid::of_threads(space.row_count() * parts, x.width().div_ceil(parts));
        planner.dispatch(
            shader!("reduce"),
            &constants,
            &space,
            &[parts as u32, columns_are_adjacent.into()],
            grid,
        )?;
        match y.filter(|_| parts > 1) {
            Some(partial) => (x, x_columns) = (partial, y_columns),
            None => return Ok(()),
        }
    }
}
