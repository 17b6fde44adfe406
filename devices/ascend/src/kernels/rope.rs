//! Rotary position embedding, in `f32` so that the tables are not rounded.

use super::Operands;
use crate::plan::{Planner, Reason, View};
use crate::sys::operators::RotaryPositionEmbedding;

/// The operator's limits, none of which may be reached.
const WIDTH_LIMIT: usize = 896;
const BATCH_LIMIT: usize = 1000;

pub(super) fn rope(
    planner: &mut Planner,
    operands: Operands<'_>,
    interleaved: bool,
) -> Result<(), Reason> {
    let (x, positions, output) = (operands.input(0)?, operands.input(3)?, operands.output(0)?);
    let (cos, sin) = (operands.input(1)?, operands.input(2)?);
    let ([batch, heads, _, head_size], width) = (x.sizes(), 2 * cos.shape[1]);
    let largest_batch = if interleaved { batch * heads } else { batch.max(heads) };
    if width >= WIDTH_LIMIT || largest_batch >= BATCH_LIMIT {
        return Err("CANN rotates fewer than 896 values in each of fewer than 1,000 heads".into());
    }
    if interleaved && positions.shape[0] > 1 {
        return Err("CANN rotates neighbours only when all batches share their positions".into());
    }

    // Positions go before heads: the other way round, the operator turns short sequences away.
    let [x, output] = [x, output].map(|view| view.transposed(1, 2));
    let [cos, sin] = [cos, sin].map(|table| angles(planner, table, positions, interleaved));
    let wide = planner.widen(x.sliced(3, 0..width));
    let mode = i64::from(interleaved);
    let rotated = planner.map(wide, |x, out| RotaryPositionEmbedding { x, cos, sin, mode, out });
    if width == head_size {
        planner.deliver(rotated, output);
    } else {
        let rotated = planner.cast(rotated, output.dtype);
        planner.copy(output.sliced(3, 0..width), rotated);
        planner.copy(output.sliced(3, width..head_size), x.sliced(3, width..head_size));
    }
    Ok(())
}

/// The rows of `table` at `positions`, as `[B, S, 1, 2R]`: CANN wants a value for both members of
/// each pair.
fn angles(planner: &mut Planner, table: View, positions: View, interleaved: bool) -> View {
    let ([batch, length], pairs) = (positions.sizes(), table.shape[1]);
    let list = planner.reshape(positions, &[batch * length]);
    let rows = planner.gather(table, 0, list);
    let member_axis = if interleaved { 2 } else { 1 };
    let rows = planner.widen(rows).unsqueezed(member_axis);
    planner.reshape(rows.expanded(&rows.shape.with(member_axis, 2)), &[batch, length, 1, 2 * pairs])
}
