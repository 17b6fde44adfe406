//! Takes a call of a custom operation down the first of its routes that is available.

use tensorhal_hal::signature::{Bound, Holds};
use tensorhal_hal::{Error, ErrorKind, Format, Fusion, Platform, Result};

use super::{CustomOp, Decomposition, Definition, counted};
use crate::dispatch::Attempt;
use crate::execute::Call;
use crate::gradient::rules::Derivative;
use crate::{Context, Route, Tensor, check};

impl Context {
    /// Runs a [custom operation](crate::custom), and returns its outputs, which are contiguous.
    ///
    /// See the example of the [module](crate::custom).
    pub fn apply<const INPUTS: usize, const OUTPUTS: usize>(
        &self,
        op: &CustomOp<INPUTS, OUTPUTS>,
        inputs: [&Tensor; INPUTS],
    ) -> Result<[Tensor; OUTPUTS]> {
        self.operation(op.name(), || {
            let outputs = (op.0.outputs)(&inputs)?.into_iter();
            let outputs = outputs.map(|(dtype, shape)| self.output(dtype, &shape));
            let outputs: [_; OUTPUTS] = counted(outputs.collect::<Result<Vec<_>>>()?);
            self.dispatch_custom(&op.0, &inputs, &outputs.each_ref())?;
            Ok(outputs)
        })
    }

    /// As [`apply`](Self::apply), into `outputs`, each of which must be a contiguous part of a
    /// storage that no other operand has.
    ///
    /// It is public only for the conformance kit, which puts guards around them.
    #[doc(hidden)]
    pub fn apply_into<const INPUTS: usize, const OUTPUTS: usize>(
        &self,
        op: &CustomOp<INPUTS, OUTPUTS>,
        inputs: [&Tensor; INPUTS],
        outputs: [&Tensor; OUTPUTS],
    ) -> Result<()> {
        self.operation(op.name(), || {
            for (number, (dtype, shape)) in (op.0.outputs)(&inputs)?.into_iter().enumerate() {
                let output = outputs[number];
                check::operand("an output", output, dtype, &shape)?;
                check::writable("an output", output)?;
                let mut others = inputs.iter().chain(&outputs[..number]);
                if !output.is_contiguous() || others.any(|other| other.overlaps(output)) {
                    let message = "an output must be contiguous, and overlap nothing";
                    return Err(Error::new(ErrorKind::InvalidLayout, message));
                }
            }
            self.dispatch_custom(&op.0, &inputs, &outputs)
        })
    }

    fn dispatch_custom(
        &self,
        definition: &Definition,
        inputs: &[&Tensor],
        outputs: &[&Tensor],
    ) -> Result<()> {
        self.check_ownership(inputs.iter().chain(outputs).copied())?;
        let checked =
            definition.code.slots.iter().zip(inputs).map(|(slot, &input)| match slot.holds {
                Holds::Indices(bound) => {
                    if let Bound::Below { input: indexed, axis } = bound {
                        check::axis(axis.try_into().unwrap_or(isize::MAX), inputs[indexed].rank())?;
                    }
                    check::index(slot.name, input.dtype())?;
                    self.to_format(input, Format::Nd)
                }
                _ => Ok(input.clone()),
            });
        let checked = checked.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = checked.iter().map(Some).collect();
        let call =
            Call { op: definition.op, inputs: &inputs, outputs, custom: Some(&definition.code) };
        let rule = || definition.rule().map_or(Derivative::Missing, Derivative::Rule);
        self.with_recording_by(call, rule, |_| {
            if outputs.iter().all(|output| output.is_empty()) {
                return self.runtime().lock_device()?.check_indices(call);
            }
            self.count_and_observe(call, || {
                self.with_unaliased_inputs(call, |call| self.route_custom(definition, call))
            })
        })
    }

    fn route_custom(&self, definition: &Definition, call: Call<'_>) -> Result<Route> {
        let decomposition = definition.decomposition.as_deref();
        if let Some(decompose) = decomposition.filter(|_| !self.fusions().contains(Fusion::Custom))
        {
            return self.decompose_custom(decompose, call);
        }
        let reason = match self.try_custom_kernel(definition, call)? {
            Attempt::Ran(route) => return Ok(route),
            Attempt::Declined(reason) => reason,
        };
        if let Some(decompose) = decomposition {
            self.route_log().note_decline(call.op.name(), &reason, Route::Decomposed);
            self.decompose_custom(decompose, call)
        } else if definition.code.on_host.is_some() {
            self.run_on_host(call, &reason)
        } else {
            let message = format_args!("{reason}, and there is no decomposition or host closure");
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }

    /// Tries a kernel, and then the closure if this is the host.
    fn try_custom_kernel(&self, definition: &Definition, call: Call<'_>) -> Result<Attempt> {
        let attempt = match definition.code.kernels {
            None => Attempt::Declined("it has no kernel".into()),
            Some(_) if call.operands().any(Tensor::is_empty) => {
                Attempt::Declined("an operand is empty".into())
            }
            Some(_) => self.try_kernel(call)?,
        };
        let is_host = self.runtime().platform() == Platform::Host;
        match attempt {
            Attempt::Declined(_) if is_host && definition.code.on_host.is_some() => {
                self.run_closure(&definition.code, call).map(Attempt::Ran)
            }
            attempt => Ok(attempt),
        }
    }

    fn decompose_custom(&self, decompose: &Decomposition, call: Call<'_>) -> Result<Route> {
        self.runtime().lock_device()?.check_indices(call)?;
        let inputs: Vec<_> = call.inputs.iter().flatten().copied().collect();
        for (number, (result, output)) in
            decompose(self, &inputs)?.iter().zip(call.outputs).enumerate()
        {
            let name = format!("output {number} of the decomposition");
            check::operand(&name, result, output.dtype(), output.shape())?;
            self.assign(output, result)?;
        }
        Ok(Route::Decomposed)
    }
}
