//! Gradients of a convolution, a tap of the weight at a time, so that no patches are copied out.

use tensorhal_hal::slots::convolution::{BIAS, WEIGHT, X};
use tensorhal_hal::{DType, Format, Result, Sweep};

use crate::gradient::step::Backward;
use crate::operations::matmul::Transpose;
use crate::{Padding, Tensor};

pub(super) fn backward(step: &Backward<'_>, sweeps: [Sweep; 2], groups: usize) -> Result<()> {
    let context = step.context;
    let dy = step.dy();
    let &[batch, filters, rows, columns] = dy.shape() else { unreachable!("it has four axes") };
    let &[_, channels, taps_down, taps_across] = step.input_shape(WEIGHT) else {
        unreachable!("it has four axes")
    };
    step.accumulate(BIAS, || context.sum_to(dy.clone(), &[filters, 1, 1])?.reshape(&[filters]))?;

    let dy = context.reshaped(dy, &[batch, groups, filters / groups, rows * columns])?;
    let taps =
        || (0..taps_down).flat_map(|down| (0..taps_across).map(move |across| [down, across]));
    let of_weight = |weight: &Tensor, [down, across]: [usize; 2]| {
        let tap = weight.slice(2, down..=down)?.slice(3, across..=across)?;
        tap.reshape(&[groups, filters / groups, channels])
    };
    // What one tap meets of the padded input: `[B, C, Ho, Wo]`.
    let under = |padded: &Tensor, tap: [usize; 2]| {
        (0..2).try_fold(padded.clone(), |view, side| {
            let axis = 2 + side as isize;
            let Sweep { stride, dilation, .. } = sweeps[side];
            let reached = view.slice(axis, tap[side] * dilation..)?.step_by(axis, stride)?;
            reached.slice(axis, ..[rows, columns][side])
        })
    };
    let widths = sweeps.map(|sweep| [sweep.padding; 2]);
    step.accumulate(WEIGHT, || {
        let padded = context.pad(step.input(X), &widths, Padding::Constant(0.0))?;
        let d_weight = context.output(DType::F32, step.input_shape(WEIGHT))?;
        for tap in taps() {
            let x = context
                .reshaped(&under(&padded, tap)?, &[batch, groups, channels, rows * columns])?;
            let by_batch = context.gradient_matmul(&dy, &x, Transpose::Yes)?;
            context.assign(&of_weight(&d_weight, tap)?, &context.sum(&by_batch, 0)?)?;
        }
        Ok(d_weight)
    })?;
    step.accumulate(X, || {
        let weight = context.to_format(step.input(WEIGHT), Format::Nd)?;
        let shape = step.input_shape(X);
        let [down, across] = sweeps.map(|sweep| sweep.padding);
        let padded = [batch, shape[1], shape[2] + 2 * down, shape[3] + 2 * across];
        let padded = context.zeros(&padded, DType::F32)?;
        for tap in taps() {
            let by_position = context.gradient_matmul(
                &dy.transpose(2, 3)?,
                &of_weight(&weight, tap)?,
                Transpose::No,
            )?;
            let met = under(&padded, tap)?;
            context
                .add_into(&met, &context.reshaped(&by_position.transpose(2, 3)?, met.shape())?)?;
        }
        padded.slice(2, down..down + shape[2])?.slice(3, across..across + shape[3])
    })
}
