//! Gated activations.

use tensorhal_hal::Activation;

use super::Operands;
use crate::operators::{Silu, SwiGlu};
use crate::sequence::{Planner, Precondition};
use crate::status::Reason;
use crate::view::AscendView;

pub(super) fn gated(
    planner: &mut Planner,
    operands: Operands<'_>,
    activation: Activation,
) -> Result<AscendView, Reason> {
    let gate = operands.input(0)?;
    let up = operands.input(1)?;
    let activated = match activation {
        Activation::Silu if operands.is_reduced() => {
            planner.map(gate, |this, out| Silu { this, out })
        }
        _ => planner.activation(activation, gate)?,
    };
    let up = planner.cast(up, activated.dtype);
    Ok(planner.mul(activated, up))
}

/// One call, if the gate and `up` turn out to be the two halves of each row of one tensor.
pub(super) fn swiglu(
    planner: &mut Planner,
    operands: Operands<'_>,
) -> Result<Precondition, Reason> {
    let gate = operands.input(0)?;
    let up = operands.input(1)?;
    let last = gate.rank().checked_sub(1).ok_or("a scalar has no rows")?;
    let width = gate.shape[last];
    let x = AscendView::new(gate.buffer, gate.dtype, &gate.shape.with(last, 2 * width));
    if !(gate.has_strides_of(x) && up.has_strides_of(x)) {
        return Err("CANN's SwiGLU takes the halves of one tensor".into());
    }
    let y = planner.compute(x.dtype, &gate.shape, |out| SwiGlu { x, dim: last as i64, out });
    planner.write_output(y, operands.output(0)?);
    Ok(Precondition::InputsOffsetBy(width * x.dtype.bytes()))
}
