//! Softmax and the norms, which give each row to a team of threads.

use tensorhal_hal::{Op, slots};

use crate::layout::Space;
use crate::pipelines::shader;
use crate::sequence::{Grid, Planner, Planning, Stop};

/// The runtime builds a wider row from reductions, which spread it over the whole card.
const MAX_WIDTH: usize = 1 << 18;
/// Fewer would make the team's reductions cost more than its loads.
const LEAST_COLUMNS_PER_THREAD: usize = 16;

/// The size of a team, and the grid that has one for each row.
fn teams_for(space: &Space) -> Planning<(u32, Grid)> {
    if space.width() > MAX_WIDTH {
        return Err(Stop::Declined("a row is wider than 2¹⁸"));
    }
    let size =
        space.width().div_ceil(LEAST_COLUMNS_PER_THREAD).next_power_of_two().min(Grid::THREADS);
    Ok((size as u32, Grid::of_threads(space.row_count() * size, space.width().div_ceil(size))))
}

pub(super) fn softmax(planner: &mut Planner<'_>, axis: usize) -> Planning {
    let x = planner.input(slots::softmax::X)?.with_columns_along(axis)?;
    let y = planner.output(0)?.with_columns_along(axis)?;
    let space = Space::new(&y.shape, &[Some(&x), Some(&y)]).with_rows_merged();
    let (team_size, grid) = teams_for(&space)?;
    planner.dispatch(shader!("softmax"), &[y.code()], &space, &[team_size], grid)
}

/// Both norms have the same slots.
pub(super) fn norm(planner: &mut Planner<'_>, eps: f64) -> Planning {
    use slots::layer_norm::{BETA, BIAS, GAMMA, RESIDUAL, SUM, X, Y};
    let mut operands = Vec::new();
    for slot in [X, GAMMA, BETA, BIAS, RESIDUAL] {
        operands.push(planner.optional(slot)?);
    }
    let y = planner.output(Y)?;
    let sum = (SUM < planner.desc.outputs().len()).then(|| planner.output(SUM)).transpose()?;
    let operands: Vec<_> =
        operands.iter().map(Option::as_ref).chain([Some(&y), sum.as_ref()]).collect();
    let space = Space::new(&y.shape, &operands).with_rows_merged();
    let (team_size, grid) = teams_for(&space)?;
    let is_centred = matches!(planner.desc.op(), Op::LayerNorm { .. });
    planner.dispatch(
        shader!("norm"),
        &[y.code(), is_centred.into()],
        &space,
        &[team_size, (eps as f32).to_bits()],
        grid,
    )
}
