//! Gradients of operations along one axis.

use tensorhal_hal::{DType, Reduction, Result};

use crate::gradient::step::{Backward, Reads, Rule};
use crate::{Context, Tensor};

pub(super) fn reduce(reduction: Reduction, axis: isize) -> Rule {
    if reduction == Reduction::Sum {
        return Rule::new(Reads::Nothing, |step| {
            step.accumulate(0, || step.dy().broadcast_to(step.input_shape(0)))
        });
    }
    // Equal extremes share the gradient, as in `torch.amax`.
    Rule::new(Reads::Everything, move |step| {
        let context = step.context;
        let is_chosen = context.equal(step.input(0), step.output(0))?;
        let count = context.reduce(Reduction::Sum, &context.cast(&is_chosen, DType::F32)?, axis)?;
        let share = context.div(step.dy(), &count)?;
        step.accumulate(0, || context.select(&is_chosen, &share, &context.constant(0.0)?))
    })
}

pub(super) fn softmax(step: &Backward<'_>, axis: isize) -> Result<()> {
    let context = step.context;
    step.accumulate(0, || {
        context.softmax_gradient(&context.widen(step.output(0))?, step.dy(), axis)
    })
}

/// A reversed cumulative sum. Subtracting running sums from the total would lose precision.
pub(super) fn cumulative_sum(step: &Backward<'_>, axis: usize) -> Result<()> {
    let context = step.context;
    let length = step.dy().shape()[axis] as i64;
    let axis = axis as isize;
    let last = context.full(&[], DType::I64, (length - 1) as f64)?;
    let backwards = context.sub(&last, &context.arange(0..length)?)?;
    let sums = context.cumulative_sum(&context.gather(step.dy(), axis, &backwards)?, axis)?;
    step.accumulate(0, || context.gather(&sums, axis, &backwards))
}

impl Context {
    pub(crate) fn softmax_gradient(&self, y: &Tensor, dy: &Tensor, axis: isize) -> Result<Tensor> {
        let expected = self.reduce(Reduction::Sum, &self.mul(y, dy)?, axis)?;
        self.mul(y, &self.sub(dy, &expected)?)
    }
}
