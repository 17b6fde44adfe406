//! Rotary position embedding. The part of a head that does not rotate is copied.

use super::copy::copy_view;
use crate::layout::{Columns, Planned, View, walk};
use crate::modules::Module;
use crate::parameters::RopeCall;
use crate::plan::{Grid, Planner, Planning};

pub(super) fn rope(planner: &mut Planner<'_>, is_interleaved: bool) -> Planning {
    let (x, y, tables) =
        (planner.input(0)?, planner.output(0)?, [planner.input(1)?, planner.input(2)?]);
    let ([_, _, _, head_size], [_, pairs]) = (x.sizes(), tables[0].sizes());
    let member = |view: &View, which: usize| match is_interleaved {
        true => view.columns(0, 2 * pairs),
        false => view.columns(which * pairs, pairs),
    };
    let positions = planner.input(3)?.unsqueezed([1, 3])?;
    let views = [positions, member(&x, 0)?, member(&x, 1)?, member(&y, 0)?, member(&y, 1)?];
    let (space, operands) =
        walk(&x.columns(0, pairs)?.shape(), Columns::Kept, views.each_ref().map(Some));
    let table_steps = tables.each_ref().map(|table| table.stride(0, 2) as i64);
    let tables = tables.map(|table| Planned::unmerged(Some(&table), 2));
    planner.launch((Module::FUSED, "rope"), Grid::over(space), move |at| {
        let [positions, x0, x1, y0, y1] = operands.map(|operand| operand.at(at));
        let tables = tables.map(|table| table.at(at));
        RopeCall { space, positions, x: [x0, x1], y: [y0, y1], tables, table_steps, is_interleaved }
    })?;

    let rest = |view: &View| view.columns(2 * pairs, head_size - 2 * pairs);
    if 2 * pairs < head_size { copy_view(planner, &rest(&x)?, &rest(&y)?) } else { Ok(()) }
}
