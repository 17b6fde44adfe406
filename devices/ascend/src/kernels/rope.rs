//! Rotary position embedding, alone or with the writing of a cache. At full precision it runs in
//! `f32`, so that the tables are not rounded.

use tensorhal_hal::slots::rope_and_cache::{CACHE, COS, K, Q, SIN, SLOTS, V, Y};

use super::Operands;
use crate::operators::{InplaceIndexCopy, RotaryPositionEmbedding};
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

/// The operator's limits, which are exclusive.
const WIDTH_LIMIT: usize = 896;
const BATCH_LIMIT: usize = 1000;

pub(super) fn rope(
    planner: &mut Planner,
    operands: Operands<'_>,
    interleaved: bool,
) -> Result<(), Reason> {
    let x = operands.input(0)?;
    let positions = operands.input(3)?;
    let output = operands.output(0)?;
    let [batch, length] = positions.sizes();
    if interleaved && batch > 1 {
        return Err("CANN rotates neighbours only when all batches share their positions".into());
    }
    let list = planner.reshape(positions, &[batch * length]);
    let tables = [operands.input(1)?, operands.input(2)?];
    let rows = tables.map(|table| planner.gather(table, 0, list).split(0, length));
    let angles = Angles::new(planner, rows, operands.working_dtype(x), interleaved);
    // Positions go before heads: the other way round, the operator refuses short sequences.
    let [x, output] = [x, output].map(|view| view.transposed(1, 2));
    angles.rotate(planner, x, Some(output)).map(drop)
}

pub(super) fn rope_and_cache(
    planner: &mut Planner,
    operands: Operands<'_>,
    interleaved: bool,
) -> Result<(), Reason> {
    let q = operands.input(Q)?;
    let k = operands.input(K)?;
    let v = operands.input(V)?;
    let index = operands.input(SLOTS)?;
    let cache = operands.output(CACHE)?;
    let rows = [operands.input(COS)?, operands.input(SIN)?].map(|rows| rows.unsqueezed(0));
    let angles = Angles::new(planner, rows, operands.working_dtype(q), interleaved);
    let k = angles.rotate(planner, k.unsqueezed(0), None)?.first();
    angles.rotate(planner, q.unsqueezed(0), Some(operands.output(Y)?.unsqueezed(0)))?;
    // Along the first axis of a contiguous tensor, CANN moves only the slices that it is given.
    for (half, source) in [k, v].into_iter().enumerate() {
        let this = cache.sliced(0, half..half + 1).first();
        planner.push(InplaceIndexCopy { this, dim: 0, index, source });
    }
    Ok(())
}

/// Both are `[B, S, 1, 2R]`: CANN wants a value for both members of each pair.
#[derive(Clone, Copy)]
struct Angles {
    cos: AscendView,
    sin: AscendView,
    interleaved: bool,
}

impl Angles {
    /// From `rows [B, S, R]` of each table. One copy both repeats and converts them.
    fn new(
        planner: &mut Planner,
        rows: [AscendView; 2],
        dtype: DataType,
        interleaved: bool,
    ) -> Self {
        let member_axis = if interleaved { 3 } else { 2 };
        let [cos, sin] = rows.map(|rows| {
            let [batch, length, pairs] = rows.sizes();
            let rows = rows.unsqueezed(member_axis);
            let repeated = planner.temporary(dtype, &rows.shape.with(member_axis, 2));
            planner.copy(repeated, rows.expanded(&repeated.shape));
            planner.reshape(repeated, &[batch, length, 1, 2 * pairs])
        });
        Self { cos, sin, interleaved }
    }

    /// Rotates `x [B, S, H, D]` into `output`, or else into a temporary, and gives that.
    fn rotate(
        self,
        planner: &mut Planner,
        x: AscendView,
        output: Option<AscendView>,
    ) -> Result<AscendView, Reason> {
        let Self { cos, sin, interleaved } = self;
        let [batch, _, heads, head_size] = x.sizes();
        let width = cos.shape[3];
        let largest_batch = if interleaved { batch * heads } else { batch.max(heads) };
        if width >= WIDTH_LIMIT || largest_batch >= BATCH_LIMIT {
            return Err(
                "CANN rotates fewer than 896 values in each of fewer than 1,000 heads".into()
            );
        }
        let part = planner.cast(x.sliced(3, 0..width), cos.dtype);
        let mode = interleaved.into();
        let rotated =
            planner.map(part, |x, out| RotaryPositionEmbedding { x, cos, sin, mode, out });
        let rotated = planner.cast(rotated, x.dtype);
        if width == head_size {
            output.inspect(|&output| planner.write_output(rotated, output));
            return Ok(output.unwrap_or(rotated));
        }
        let output = output.unwrap_or_else(|| planner.temporary(x.dtype, &x.shape));
        planner.copy(output.sliced(3, 0..width), rotated);
        planner.copy(output.sliced(3, width..head_size), x.sliced(3, width..head_size));
        Ok(output)
    }
}
