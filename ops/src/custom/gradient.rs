//! A custom operation's own rule for its gradient.

use std::array;
use std::sync::Arc;

use tensorhal_hal::Result;

use super::{CustomOp, Definition};
use crate::gradient::no_gradient;
use crate::gradient::step::{Backward, Reads, Rule};
use crate::{Context, Tensor, check};

pub(super) type Formula = dyn Fn(&Backward<'_>) -> Result<()> + Send + Sync;

impl<const INPUTS: usize, const OUTPUTS: usize> CustomOp<INPUTS, OUTPUTS> {
    /// Gives the operation a backward rule, so that a [`Tape`](crate::Tape) can differentiate it.
    /// Without one, applying it to a tensor that needs a gradient is an error.
    ///
    /// `rule` takes the inputs, the outputs, and the `f32` gradient of each output, which it must
    /// not write to. It gives the gradient of each input, in that input's shape and any float type.
    /// `None` is for an input that has none, such as indices, and is an error if one is needed.
    #[must_use]
    pub fn with_gradient(
        mut self,
        rule: impl Fn(
            &Context,
            [&Tensor; INPUTS],
            [&Tensor; OUTPUTS],
            [&Tensor; OUTPUTS],
        ) -> Result<[Option<Tensor>; INPUTS]>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0.gradient = Some(Arc::new(move |step| {
            let d_outputs = (0..OUTPUTS).map(|slot| step.d_output_or_zeros(slot));
            let d_outputs = d_outputs.collect::<Result<Vec<_>>>()?;
            let inputs = array::from_fn(|slot| step.input(slot));
            let outputs = array::from_fn(|slot| step.output(slot));
            let gradients =
                rule(step.context, inputs, outputs, array::from_fn(|it| &d_outputs[it]))?;
            gradients.into_iter().enumerate().try_for_each(|(slot, it)| accumulate(step, slot, it))
        }));
        self
    }
}

fn accumulate(step: &Backward<'_>, slot: usize, gradient: Option<Tensor>) -> Result<()> {
    step.accumulate(slot, || {
        let gradient = gradient
            .ok_or_else(|| no_gradient(format_args!("the rule gives none for input {slot}")))?;
        let name = format!("the rule's gradient for input {slot}");
        check::float(&name, gradient.dtype())?;
        check::shape(&name, &gradient, step.input_shape(slot))?;
        step.context.widen(&gradient)
    })
}

impl Definition {
    pub(super) fn rule(&self) -> Option<Rule> {
        let formula = self.gradient.clone()?;
        Some(Rule::new(Reads::Everything, move |step| formula(step)))
    }
}
