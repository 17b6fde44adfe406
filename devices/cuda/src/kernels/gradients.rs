//! The fused steps of a backward pass. Attention's is left to the runtime's decomposition.

use tensorhal_hal::slots;

use super::norm::NormKind;
use super::reduce::{MAX_ROW_THREADS, threads_for};
use crate::decline::Planning;
use crate::layout::{Columns, walk};
use crate::modules::Module;
use crate::parameters::{
    ActivationFunction, ActivationGradientCall, CrossEntropyCall, NormGradientCall, Space,
};
use crate::sequence::{Grid, Planner};

/// With this many chunks for each thread, several loads are in flight between a block's barriers.
const CHUNKS_PER_THREAD: usize = 2;

pub(super) fn activation(planner: &mut Planner<'_>, function: ActivationFunction) -> Planning {
    use slots::activation_gradient::{D_UP, DX, DY, UP, X};
    let x = planner.input(X)?;
    let dy = planner.input(DY)?;
    let up = planner.optional(UP)?;
    let dx = planner.output(DX)?;
    let d_up = planner.optional_output(D_UP)?;
    let views = [Some(&x), Some(&dy), up.as_ref(), Some(&dx), d_up.as_ref()];
    let (space, operands) = walk(&x.shape(), Columns::Any, views);
    planner.launch((Module::GRADIENTS, "activation_gradient"), Grid::over(space), move |at| {
        let [x, dy, up, dx, d_up] = operands.map(|operand| operand.at(at));
        ActivationGradientCall { space, x, dy, up, dx, d_up, function }
    })
}

/// Both norms have the same slots.
pub(super) fn norm(planner: &mut Planner<'_>, eps: f64, kind: NormKind) -> Planning {
    use slots::layer_norm_gradient::{D_SUM, DX, DY, GAMMA, X};
    let is_centred = kind == NormKind::Layer;
    let x = planner.input(X)?;
    let gamma = planner.input(GAMMA)?;
    let dy = planner.input(DY)?;
    let d_sum = planner.optional(D_SUM)?;
    let dx = planner.output(DX)?;
    let views = [Some(&x), Some(&gamma), Some(&dy), d_sum.as_ref(), Some(&dx)];
    let (space, operands) = walk(&x.shape(), Columns::Kept, views);
    planner.launch((Module::GRADIENTS, "norm_gradient"), block_for_each_row(space)?, move |at| {
        let [x, gamma, dy, d_sum, dx] = operands.map(|operand| operand.at(at));
        NormGradientCall { space, x, gamma, dy, d_sum, dx, eps: eps as f32, is_centred }
    })
}

pub(super) fn cross_entropy(planner: &mut Planner<'_>) -> Planning {
    use slots::cross_entropy::{GRADIENT, LABELS, LOGITS, LOSS};
    let logits = planner.input(LOGITS)?;
    let labels = planner.input(LABELS)?.unsqueezed([1])?;
    let loss = planner.output(LOSS)?.unsqueezed([1])?;
    let gradient = planner.optional_output(GRADIENT)?;
    let views = [Some(&logits), Some(&labels), Some(&loss), gradient.as_ref()];
    let (space, operands) = walk(&logits.shape(), Columns::Kept, views);
    planner.launch((Module::GRADIENTS, "cross_entropy"), block_for_each_row(space)?, move |at| {
        let [logits, labels, loss, gradient] = operands.map(|operand| operand.at(at));
        CrossEntropyCall { space, logits, labels, loss, gradient }
    })
}

fn block_for_each_row(space: Space) -> Planning<Grid> {
    let threads = threads_for(space.width as usize, CHUNKS_PER_THREAD).min(MAX_ROW_THREADS);
    Grid::exact(space.rows as usize, threads)
}
