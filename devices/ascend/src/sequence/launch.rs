//! Queues the steps of a sequence. Each has a first phase that checks and plans it, and a second
//! that launches it.

use std::ptr::null_mut;

use tensorhal_hal::{Launch, Region, Result};

use super::{LengthStep, OperatorSequence, Step};
use crate::arguments::Frame;
use crate::descriptors::Executor;
use crate::library::Phases;
use crate::status::{REFUSALS, refusal};
use crate::stream::BoundStream;
use crate::sys::pointer;

impl OperatorSequence {
    /// # Safety
    ///
    /// `call` is a launch of this sequence that is in progress.
    pub(super) unsafe fn run(&self, call: &mut Launch<'_>) -> Result<()> {
        let bound = self.resources.stream.bind()?;
        let is_update = bound.is_updating();
        if is_update && self.length_step.is_none() {
            return Err(refusal("the host no longer knows the lengths that were recorded"));
        }
        // SAFETY: The caller vouches for the launch.
        let places = (0..self.temporaries.len()).map(|at| unsafe { self.place(at, &bound, call) });
        let temporaries = places.collect::<Result<Vec<_>>>()?;
        let inputs = call.inputs();
        let outputs = call.outputs();
        let new_frame = || Frame::new(bound.cann, inputs, outputs, &temporaries);
        let mut workspace = Workspace(None);
        let mut may_refuse = self.has_fallback;

        // The step that takes lengths is prepared first, so that an update, which has no other
        // step, gets the same scratch.
        let mut length_step = None;
        if let Some(LengthStep { number, source }) = self.length_step {
            let mut frame = new_frame();
            // SAFETY: The caller vouches for the launch.
            frame.lengths = unsafe { source.read(&bound, call) }?;
            let scratch = |bytes| workspace.of(bytes, call);
            // SAFETY: The phases were looked up under the operator's name, and the context is
            // bound.
            let prepared =
                unsafe { PreparedStep::new(&self.steps[number], frame, may_refuse, scratch) };
            length_step = Some((number, prepared?));
        }
        for (number, step) in self.steps.iter().enumerate() {
            // SAFETY: As above, and the caller vouches for the operands.
            unsafe {
                if let Some((_, prepared)) = length_step.take_if(|(at, _)| *at == number) {
                    may_refuse &= !prepared.frame.reaches_output;
                    bound.as_task_group(|| prepared.launch(&bound))?;
                } else if !is_update {
                    let _guard = step.operator.lock().map(|lock| lock.lock());
                    let scratch = |bytes| workspace.of(bytes, call);
                    let prepared = PreparedStep::new(step, new_frame(), may_refuse, scratch)?;
                    may_refuse &= !prepared.frame.reaches_output;
                    prepared.launch(&bound)?;
                }
            }
        }
        Ok(())
    }
}

/// Steps run in order, so they share one workspace for as long as it is large enough.
struct Workspace(Option<Region>);

impl Workspace {
    fn of(&mut self, bytes: usize, call: &mut Launch<'_>) -> Result<Region> {
        match self.0 {
            Some(region) if region.bytes() >= bytes => Ok(region),
            _ => Ok(*self.0.insert(call.scratch(bytes)?)),
        }
    }
}

/// A step between its two phases.
struct PreparedStep<'a> {
    name: &'static str,
    phases: Phases,
    executor: Executor,
    workspace_address: u64,
    workspace_bytes: u64,
    /// Last, because the executor uses its descriptors.
    frame: Frame<'a>,
}

impl<'a> PreparedStep<'a> {
    /// `may_refuse` says that the runtime can still take another route, if the first phase refuses.
    ///
    /// # Safety
    ///
    /// The phases are the operator's, and a context is bound.
    unsafe fn new(
        Step { operator, phases }: &Step,
        mut frame: Frame<'a>,
        may_refuse: bool,
        workspace: impl FnOnce(usize) -> Result<Region>,
    ) -> Result<Self> {
        let cann = frame.cann;
        let name = operator.name();
        let mut bytes = 0;
        let mut executor = null_mut();
        // SAFETY: The caller's promise is passed on.
        let status = unsafe {
            operator.run_first_phase(phases.first, &mut frame, &mut bytes, &mut executor)?
        };
        let is_refusal = may_refuse && REFUSALS.contains(&status);
        cann.check(name, status)
            .map_err(|error| if is_refusal { error.into_refusal() } else { error })?;
        // SAFETY: The executor is new.
        let executor = unsafe { Executor::adopt(cann, name, executor) }?;
        let address = if bytes == 0 { 0 } else { workspace(bytes as usize)?.address() };
        Ok(Self {
            name,
            phases: *phases,
            executor,
            workspace_address: address,
            workspace_bytes: bytes,
            frame,
        })
    }

    /// # Safety
    ///
    /// The regions of the frame and the workspace stay valid until the work has run.
    unsafe fn launch(self, bound: &BoundStream<'_>) -> Result<()> {
        let workspace = pointer(self.workspace_address);
        // SAFETY: The caller vouches for the memory, and the frame outlives the call.
        let status = unsafe {
            bound.launch(self.phases.second, self.executor, workspace, self.workspace_bytes)
        };
        bound.cann.check(self.name, status)
    }
}
