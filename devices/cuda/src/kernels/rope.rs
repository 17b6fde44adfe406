//! Rotary position embedding. The part of a head that does not rotate is copied.

use tensorhal_hal::slots::rope_and_cache::{CACHE, COS, K, Q, SIN, SLOTS, V, Y};

use super::copy::copy_view;
use crate::decline::Planning;
use crate::layout::{Columns, CudaView, OperandLayout, walk};
use crate::modules::Module;
use crate::parameters::{Divisor, RopeAndCacheCall, RopeCall};
use crate::sequence::{Grid, Planner};

pub(super) fn rope(planner: &mut Planner<'_>, is_interleaved: bool) -> Planning {
    let x = planner.input(0)?;
    let y = planner.output(0)?;
    let tables = [planner.input(1)?, planner.input(2)?];
    let [_, _, _, head_size] = x.sizes();
    let [_, pairs] = tables[0].sizes();
    let member = |view: &CudaView, which: usize| match is_interleaved {
        true => view.columns(0, 2 * pairs),
        false => view.columns(which * pairs, pairs),
    };
    let positions = planner.input(3)?.unsqueezed([1, 3])?;
    let views = [positions, member(&x, 0)?, member(&x, 1)?, member(&y, 0)?, member(&y, 1)?];
    let (space, operands) =
        walk(&x.columns(0, pairs)?.shape(), Columns::Kept, views.each_ref().map(Some));
    let table_steps = tables.each_ref().map(|table| table.stride(0, 2) as i64);
    let tables = tables.map(|table| OperandLayout::unmerged(Some(&table), 2));
    planner.launch((Module::FUSED, "rope"), Grid::over(space), move |at| {
        let [positions, x0, x1, y0, y1] = operands.map(|operand| operand.at(at));
        let tables = tables.map(|table| table.at(at));
        RopeCall { space, positions, x: [x0, x1], y: [y0, y1], tables, table_steps, is_interleaved }
    })?;

    let rest = |view: &CudaView| view.columns(2 * pairs, head_size - 2 * pairs);
    if 2 * pairs < head_size { copy_view(planner, &rest(&x)?, &rest(&y)?) } else { Ok(()) }
}

pub(super) fn rope_and_cache(planner: &mut Planner<'_>, is_interleaved: bool) -> Planning {
    let q = planner.input(Q)?;
    let cos = planner.input(COS)?;
    let cache = planner.output(CACHE)?;
    let [tokens, heads, head_size] = q.sizes();
    let [_, _, key_heads, _] = cache.sizes();
    let [_, pairs] = cos.sizes();
    let by_head = |view: CudaView| OperandLayout::unmerged(Some(&view), 3);
    let sources = [q, planner.input(K)?, planner.input(V)?].map(by_head);
    let destinations = [planner.output(Y)?, cache.part(0), cache.part(1)].map(by_head);
    let [cos, sin] =
        [cos, planner.input(SIN)?].map(|table| OperandLayout::unmerged(Some(&table), 2));
    let slots = OperandLayout::unmerged(Some(&planner.input(SLOTS)?), 1);
    let all_heads = heads + 2 * key_heads;
    let threads_per_head = head_size.div_ceil(2);
    let grid = Grid::of_threads(tokens * all_heads * threads_per_head)?;
    let [all_heads, threads_per_head] = [all_heads, threads_per_head].map(Divisor::new);
    planner.launch((Module::FUSED, "rope_and_cache"), grid, move |at| RopeAndCacheCall {
        tokens: tokens as i64,
        all_heads,
        threads_per_head,
        sources: sources.map(|operand| operand.at(at)),
        destinations: destinations.map(|operand| operand.at(at)),
        cos: cos.at(at),
        sin: sin.at(at),
        slots: slots.at(at),
        heads: heads as i64,
        key_heads: key_heads as i64,
        head_size: head_size as i64,
        pairs: pairs as i64,
        is_interleaved,
    })
}
