//! Puts calls on a context's tape.

use std::thread;

use tensorhal_hal::Result;

use super::log::{Entry, TapeLog};
use super::no_gradient;
use super::rules::{self, Derivative};
use super::step::{Rule, TapeStep};
use crate::execute::Call;
use crate::{Context, Tensor};

/// Whether a fused call may run as one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fusing {
    Allowed,
    /// Its gradient is that of its decomposition, so the tape has to see that.
    Forbidden,
}

/// A call that reads or overwrites something with a gradient. While this lives, the tape ignores
/// its thread.
pub(crate) struct Pending<'a> {
    context: &'a Context,
    log: &'a TapeLog,
    inputs: &'a [Option<&'a Tensor>],
    outputs: &'a [&'a Tensor],
    /// For each input, and then each output as it was before the call.
    have_gradients: Vec<bool>,
}

impl Context {
    /// Runs `call` by `run`, and records it with its rule if there is a tape.
    #[inline]
    pub(crate) fn with_recording(
        &self,
        call: Call<'_>,
        run: impl FnOnce(Fusing) -> Result<()>,
    ) -> Result<()> {
        self.with_recording_by(call, || rules::of(call), run)
    }

    /// As [`with_recording`](Self::with_recording), for a custom operation, which brings its own
    /// `rule`.
    #[inline]
    pub(crate) fn with_recording_by(
        &self,
        call: Call<'_>,
        rule: impl Fn() -> Derivative,
        run: impl FnOnce(Fusing) -> Result<()>,
    ) -> Result<()> {
        match self.tape {
            None => run(Fusing::Allowed),
            Some(_) => self.record(call, &rule, Box::new(run)),
        }
    }

    #[cold]
    fn record(
        &self,
        call: Call<'_>,
        rule: &dyn Fn() -> Derivative,
        run: Box<dyn FnOnce(Fusing) -> Result<()> + '_>,
    ) -> Result<()> {
        let Some(pending) = self.begin_step(call.inputs, call.outputs)? else {
            return run(Fusing::Allowed);
        };
        match rule() {
            Derivative::Rule(rule) => {
                run(Fusing::Allowed)?;
                pending.finish(call.op.name(), rule)
            }
            Derivative::Decomposition => {
                drop(pending);
                run(Fusing::Forbidden)
            }
            Derivative::Missing => Err(no_gradient(
                "the operation has no rule for it; a custom one needs CustomOp::with_gradient",
            )),
        }
    }

    /// `None` if the tape has nothing to record.
    pub(crate) fn begin_step<'a>(
        &'a self,
        inputs: &'a [Option<&'a Tensor>],
        outputs: &'a [&'a Tensor],
    ) -> Result<Option<Pending<'a>>> {
        let Some(log) = self.tape.as_deref() else { return Ok(None) };
        let mut state = log.lock();
        if state.is_paused() {
            return Ok(None);
        }
        if let Some(run) = &mut state.run {
            run.record_inputs(inputs, outputs)?;
        }
        if outputs.iter().any(|output| state.is_watched(output)) {
            return Err(no_gradient("it would overwrite a watched tensor"));
        }
        if !outputs.iter().any(|output| output.dtype().is_float()) {
            return Ok(None);
        }
        let operands = inputs.iter().copied().chain(outputs.iter().copied().map(Some));
        let have_gradients = operands.map(|it| it.map_or(Ok(false), |it| state.is_tracked(it)));
        let have_gradients = have_gradients.collect::<Result<Vec<_>>>()?;
        if !have_gradients.contains(&true) {
            return Ok(None);
        }
        state.paused.push(thread::current().id());
        Ok(Some(Pending { context: self, log, inputs, outputs, have_gradients }))
    }

    /// Whether this context's tape would record a call that reads `tensor`.
    pub(crate) fn has_gradient(&self, tensor: &Tensor) -> Result<bool> {
        let Some(log) = &self.tape else { return Ok(false) };
        let state = log.lock();
        Ok(!state.is_paused() && state.is_tracked(tensor)?)
    }

    /// For an operation whose values go by way of the host, where no tape sees them.
    pub(crate) fn refuse_gradient(&self, tensor: &Tensor) -> Result<()> {
        match self.has_gradient(tensor)? {
            true => Err(no_gradient("the operation has no rule for it")),
            false => Ok(()),
        }
    }
}

impl Pending<'_> {
    pub(crate) fn wants(&self, slot: usize) -> bool {
        self.have_gradients[slot]
    }

    /// Records the call, which has now run.
    pub(crate) fn finish(self, name: &'static str, rule: Rule) -> Result<()> {
        let context = self.context.untaped().scope("backward").into_owned();
        let step =
            TapeStep::new(context, name, rule, self.inputs, self.outputs, &self.have_gradients)?;
        let mut state = self.log.lock();
        for output in self.outputs.iter().filter(|output| output.dtype().is_float()) {
            state.track_result(output);
        }
        match &mut state.run {
            Some(run) if run.is_first() => run.record_results(self.outputs),
            _ => state.entries.push(Entry::Step(step)),
        }
        Ok(())
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.log.lock().paused.retain(|&paused| paused != thread::current().id());
    }
}
