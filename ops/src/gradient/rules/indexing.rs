//! Gradients of reading and writing by index.

use tensorhal_hal::slots::scatter::{INDICES, X};
use tensorhal_hal::{DType, Result};

use crate::gradient::step::Backward;
use crate::{Tensor, check};

/// For slices or for single elements.
pub(super) fn gather(step: &Backward<'_>, axis: usize, indices: &Tensor) -> Result<()> {
    step.accumulate(0, || {
        let dx = step.context.zeros(step.input_shape(0), DType::F32)?;
        step.context.scatter_add(&dx, axis as isize, indices, step.dy())?;
        Ok(dx)
    })
}

/// Under a tape, `Context::scatter` makes slices that share an index into copies of one of them. So
/// whichever gets the gradient here, it reaches that one.
pub(super) fn scatter(step: &Backward<'_>, axis: usize) -> Result<()> {
    let context = step.context;
    let dy = step.dy();
    let indices = step.input(INDICES);
    let count = indices.elements();
    let zero = context.constant(0.0)?;
    step.accumulate(X, || {
        let representatives = context.representatives(indices, dy.shape()[axis])?;
        let wins = context.equal(&representatives, &context.arange(0..count as i64)?)?;
        let wins = wins.reshape(&check::resized(&vec![1; dy.rank()], axis, count))?;
        context.select(&wins, &context.gather(dy, axis as isize, indices)?, &zero)
    })?;
    step.accumulate_overwritten(|| {
        let kept = context.duplicate(dy)?;
        context.scatter(&kept, axis as isize, indices, &zero.broadcast_to(step.input_shape(X))?)?;
        Ok(kept)
    })
}

pub(super) fn scatter_add(step: &Backward<'_>, axis: usize) -> Result<()> {
    step.accumulate_overwritten(|| Ok(step.dy().clone()))?;
    step.accumulate(X, || step.context.gather(step.dy(), axis as isize, step.input(INDICES)))
}
