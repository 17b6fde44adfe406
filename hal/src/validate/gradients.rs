//! The shapes of the operations that training adds.

use super::operands::Operand;
use crate::{Result, slots};

pub(super) fn activation(inputs: &[Operand<'_>], outputs: &[Operand<'_>]) -> Result<()> {
    use slots::activation_gradient::{D_UP, UP, X};
    outputs[D_UP].expect_present_if(inputs[UP].desc.is_some())?;
    inputs.iter().chain(outputs).try_for_each(|operand| operand.expect_shape(inputs[X].shape()))
}

pub(super) fn norm(inputs: &[Operand<'_>], dx: Operand<'_>) -> Result<()> {
    use slots::layer_norm_gradient::{D_SUM, DY, GAMMA, X};
    let shape = inputs[X].shape();
    let width = shape.last().ok_or_else(|| inputs[X].shape_mismatch("an axis"))?;
    inputs[GAMMA].expect_shape(&[*width])?;
    [inputs[DY], inputs[D_SUM], dx].iter().try_for_each(|operand| operand.expect_shape(shape))
}

pub(super) fn cross_entropy(inputs: &[Operand<'_>], outputs: &[Operand<'_>]) -> Result<()> {
    use slots::cross_entropy::{GRADIENT, LABELS, LOGITS, LOSS};
    let [tokens, classes] = inputs[LOGITS].sizes()?;
    inputs[LABELS].expect_shape(&[tokens])?;
    outputs[LOSS].expect_shape(&[tokens])?;
    outputs[GRADIENT].expect_shape(&[tokens, classes])
}
