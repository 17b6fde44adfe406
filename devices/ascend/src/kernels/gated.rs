//! Gated activations.

use tensorhal_hal::Activation;

use super::Operands;
use crate::plan::{Planner, Premise, Reason, View};
use crate::sys::operators::{Silu, SwiGlu};

pub(super) fn gated(
    planner: &mut Planner,
    operands: Operands<'_>,
    activation: Activation,
) -> Result<View, Reason> {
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
pub(super) fn swiglu(planner: &mut Planner, operands: Operands<'_>) -> Result<Premise, Reason> {
    let gate = operands.input(0)?;
    let up = operands.input(1)?;
    let last = gate.rank().checked_sub(1).ok_or("a scalar has no rows")?;
    let width = gate.shape[last];
    let x = View::new(gate.buffer, gate.dtype, &gate.shape.with(last, 2 * width));
    if !(gate.has_strides_of(x) && up.has_strides_of(x)) {
        return Err("CANN's SwiGLU takes the halves of one tensor".into());
    }
    let y = planner.compute(x.dtype, &gate.shape, |out| SwiGlu { x, dim: last as i64, out });
    planner.deliver(y, operands.output(0)?);
    Ok(Premise::InputsApart(width * x.dtype.bytes()))
}
