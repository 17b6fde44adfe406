//! Takes a validated call down one of the four routes: native, converted, decomposed or host.
//!
//! Only a refusal moves a call to the next route, whether it comes when the kernel is asked for or
//! when it is launched. Any other failed launch is an error.

use std::sync::Arc;
use std::thread;

use tensorhal_hal::{Error, ErrorKind, Format, Fusion, Op, Platform, Result};

use crate::execute::{Call, CustomCode, Launched, capture};
use crate::gradient::record::Fusing;
use crate::runtime::{OperandSet, Refusal, Runtime, is_single_step_copy};
use crate::{Context, Fallback, Route, Tensor};

/// What came of asking a device's own kernels to run a call.
pub(crate) enum Attempt {
    Ran(Route),
    /// With the device's reason.
    Declined(Arc<str>),
}

impl Context {
    /// Runs a primitive. With an empty operand it does nothing, so an operation whose result is
    /// then not empty handles that case itself.
    pub(crate) fn dispatch_primitive(&self, call: Call<'_>) -> Result<()> {
        self.check_ownership(call.operands())?;
        self.with_recording(call, |_| {
            if call.operands().any(Tensor::is_empty) {
                return self.runtime().lock_device()?.check_indices(call);
            }
            self.count_and_observe(call, || {
                self.with_unaliased_inputs(call, |call| match self.try_kernel(call)? {
                    Attempt::Ran(route) => Ok(route),
                    Attempt::Declined(reason) => self.run_on_host(call, &reason),
                })
            })
        })
    }

    /// Runs a fused operation, or `decompose`, which must write the same outputs.
    pub(crate) fn dispatch_fused(
        &self,
        fusion: Fusion,
        call: Call<'_>,
        decompose: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.check_ownership(call.operands())?;
        self.with_recording(call, |fusing| self.fuse_or_decompose(fusion, fusing, call, decompose))
    }

    fn fuse_or_decompose(
        &self,
        fusion: Fusion,
        fusing: Fusing,
        call: Call<'_>,
        decompose: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let may_fuse = fusing == Fusing::Allowed && self.fusions().contains(fusion);
        // An empty result needs no work, unless a tape has to record its decomposition.
        if fusing == Fusing::Allowed && call.outputs.iter().all(|output| output.is_empty()) {
            return self.runtime().lock_device()?.check_indices(call);
        }
        self.count_and_observe(call, || {
            if may_fuse && !call.operands().any(Tensor::is_empty) {
                match self.with_unaliased_inputs(call, |call| self.try_kernel(call))? {
                    Attempt::Ran(route) => return Ok(route),
                    Attempt::Declined(reason) => {
                        self.route_log().note_decline(call.op.name(), &reason, Route::Decomposed)
                    }
                }
            }
            self.runtime().lock_device()?.check_indices(call)?;
            // These two pass a quantised weight unchanged to a matmul or a gather, which gives its
            // own warning if it has to expand the weight.
            if !matches!(call.op, Op::Linear { .. } | Op::Rope { .. }) {
                call.operands().for_each(|it| self.warn_of_expansion(call.op.name(), it));
            }
            decompose().map(|()| Route::Decomposed)
        })
    }

    /// Runs `call` by `run`, counts the route that it took, and tells any observers.
    #[inline]
    pub(crate) fn count_and_observe(
        &self,
        call: Call<'_>,
        run: impl FnOnce() -> Result<Route>,
    ) -> Result<()> {
        self.check_capturable()?;
        let counted = || run().inspect(|&route| self.route_log().count(route));
        match &self.observers {
            None => counted().map(drop),
            Some(observers) => observers.observe(self, call, Box::new(counted)),
        }
    }

    #[inline]
    pub(crate) fn check_capturable(&self) -> Result<()> {
        let capturing = self.capturing_thread.as_ref().and_then(|thread| thread.upgrade());
        if capturing.is_some_and(|thread| *thread != thread::current().id()) {
            let message = "it cannot be captured: it runs on another thread than the capture. Run \
                           it on the capturing thread";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        capture::refuse_other_device(self.runtime())
    }

    pub(crate) fn check_ownership<'a>(
        &self,
        tensors: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<()> {
        let mut tensors = tensors.into_iter();
        match tensors.find(|tensor| !Arc::ptr_eq(tensor.runtime(), self.runtime())) {
            None => Ok(()),
            Some(foreign) => Err(Error::mismatch(
                ErrorKind::WrongDevice,
                "an operand",
                "a tensor of this open device",
                format_args!(
                    "one of a separately opened {}; move it with Context::transfer",
                    foreign.device()
                ),
            )),
        }
    }

    /// Tries the native and converted routes.
    pub(crate) fn try_kernel(&self, call: Call<'_>) -> Result<Attempt> {
        let refusal = match self.launch_native_or_converted(call) {
            Err(error) if error.is_refusal() => error,
            outcome => return outcome,
        };
        let name = call.op.name();
        let reason: Arc<str> = refusal.to_string().into();
        self.runtime().lock_device()?.cache_refusal(call, self.precision(), reason.clone())?;
        if self.runtime().is_first_fallback(name) {
            log::warn!("{} refused {name} ({reason}), so it takes a slower route", self.device());
        }
        Ok(Attempt::Declined(reason))
    }

    fn launch_native_or_converted(&self, call: Call<'_>) -> Result<Attempt> {
        let launch = |call: Call<'_>| {
            self.runtime().lock_device()?.launch(call, self.precision(), self.is_blocking())
        };
        match launch(call)? {
            Launched::Yes => Ok(Attempt::Ran(Route::Native)),
            Launched::Refused(Refusal { reason, operands_to_convert: None }) => {
                Ok(Attempt::Declined(reason))
            }
            Launched::Refused(Refusal { reason, operands_to_convert: Some(operands) }) => {
                self.with_staged(call, operands, |call| match launch(call)? {
                    Launched::Yes => Ok(()),
                    Launched::Refused(refusal) => Err(Error::new(
                        ErrorKind::DeviceFault,
                        format_args!(
                            "the device declined operands that it had accepted: {}",
                            refusal.reason
                        ),
                    )),
                })?;
                self.route_log().note_decline(call.op.name(), &reason, Route::Converted);
                Ok(Attempt::Ran(Route::Converted))
            }
        }
    }

    pub(crate) fn run_on_host(&self, call: Call<'_>, reason: &str) -> Result<Route> {
        let name = call.op.name();
        let unsupported = |obstacle: &str| {
            let message = format!("the device declined {name} ({reason}), and {obstacle}");
            Err(Error::new(ErrorKind::Unsupported, message))
        };
        if self.fallback() == Fallback::Deny {
            return unsupported("falling back to the host is denied");
        }
        let Some(host) = self.runtime().host() else {
            let message = format!("no CPU kernel exists for this {name} ({reason})");
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let packed = OperandSet::matching(call.operands(), |t| t.format() == Format::Packed);
        if !packed.is_empty() && call.op == Op::Copy {
            let source = call.input(0);
            let destination = call.outputs[0];
            let is_packing = destination.quantization().is_some();
            // A device that packs blocks must unpack them, but need not decode them.
            if let Some(weight) = source.filter(|x| {
                x.quantization().is_some() && x.format() == Format::Packed && !is_packing
            }) {
                return self.assign(destination, &self.unpacked(weight)?).map(|()| Route::Host);
            }
            if is_single_step_copy(&call.describe(self.precision())) {
                return unsupported("the host cannot read its packed weights");
            }
        }
        if self.runtime().is_first_fallback(name) {
            log::warn!("{} declined {name} ({reason}), so it runs on the host", self.device());
        }
        self.with_staged(call, packed, |call| {
            self.runtime().lock_device()?.run_on_host(host, call, dispatch_on_host)
        })?;
        self.route_log().note_decline(name, reason, Route::Host);
        Ok(Route::Host)
    }

    /// Runs the closure of a custom operation, on a device whose memory is the host's.
    pub(crate) fn run_closure(&self, code: &CustomCode, call: Call<'_>) -> Result<Route> {
        let is_host = self.runtime().platform() == Platform::Host;
        let closure = code.on_host.as_deref().filter(|_| is_host).ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "a host closure needs a device whose memory the host can address",
            )
        })?;
        let strided = OperandSet::matching(call.operands(), |operand| !operand.is_contiguous());
        self.with_staged(call, strided, |call| {
            self.runtime().lock_device()?.run_closure(call, closure)
        })?;
        if strided.is_empty() {
            return Ok(Route::Native);
        }
        let reason = "a host closure takes contiguous inputs";
        self.route_log().note_decline(call.op.name(), reason, Route::Converted);
        Ok(Route::Converted)
    }

    /// Stages every input that the call's own writes could disturb, and indices that another
    /// library could change after they have been checked.
    pub(crate) fn with_unaliased_inputs<T>(
        &self,
        call: Call<'_>,
        run: impl FnOnce(Call<'_>) -> Result<T>,
    ) -> Result<T> {
        let at_risk = OperandSet::matching(call.inputs.iter().flatten(), |input| {
            let is_overwritten = call.outputs.iter().any(|output| {
                input.overlaps(output) && !(call.op.works_in_place() && input.is_same_view(output))
            });
            let is_index = || call.indices().any(|indices| indices.tensor.is_same_view(input));
            is_overwritten || (input.storage().is_shared() && is_index())
        });
        if at_risk.is_empty() { run(call) } else { self.with_staged(call, at_risk, run) }
    }

    /// Warns once if `operand` is a quantised weight that the operation `name` is about to decode.
    pub(crate) fn warn_of_expansion(&self, name: &str, operand: &Tensor) {
        if let Some(scheme) = operand.quantization()
            && self.runtime().is_first_fallback("an expansion")
        {
            let device = self.device();
            log::warn!("{device} has no {name} of this {scheme} weight, so every call expands it");
        }
    }

    /// Runs `call` with contiguous staging tensors in place of the `chosen` operands.
    pub(crate) fn with_staged<T>(
        &self,
        call: Call<'_>,
        chosen: OperandSet,
        run: impl FnOnce(Call<'_>) -> Result<T>,
    ) -> Result<T> {
        let stage_copy = |tensor: &Tensor| {
            // Expanding a quantised weight is the very purpose of a copy, so that gets no warning.
            if call.op != Op::Copy {
                self.warn_of_expansion(call.op.name(), tensor);
            }
            self.copy_as(tensor, tensor.dtype())
        };
        let mut positions = 0..;
        let mut is_next_chosen =
            || positions.next().is_some_and(|position| chosen.contains(position));
        let mut stage_input =
            |input: &Tensor| if is_next_chosen() { stage_copy(input) } else { Ok(input.clone()) };
        let inputs = call.inputs.iter().map(|input| input.map(&mut stage_input).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = call.outputs.iter().enumerate().map(|(slot, &output)| {
            if !is_next_chosen() {
                Ok(output.clone())
            } else if call.op.writes_part_of(slot) {
                stage_copy(output)
            } else {
                self.output_like(output)
            }
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;

        let input_slots: Vec<_> = inputs.iter().map(Option::as_ref).collect();
        let result =
            run(Call { inputs: &input_slots, outputs: &Vec::from_iter(&outputs), ..call })?;

        for (written, output) in outputs.iter().zip(call.outputs) {
            if !written.is_same_view(output) {
                self.dispatch_primitive(Call::new(Op::Copy, &[Some(written)], &[output]))?;
            }
        }
        Ok(result)
    }
}

/// The host's side of the host route. It has the default policy, and its routes are not counted.
fn dispatch_on_host(host: &Arc<Runtime>, call: Call<'_>) -> Result<()> {
    let context = Context::from_runtime(host.clone());
    match call.custom {
        Some(code) => context.run_closure(code, call).map(drop),
        None => context.dispatch_primitive(call),
    }
}
