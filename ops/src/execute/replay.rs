//! Does the steps of a capture again: as the device's own recording where that is known to be safe,
//! and otherwise one by one.

use std::mem;
use std::sync::{Arc, Weak};

use tensorhal_hal::{Error, ErrorKind, Kernel, Op, Recording, Region, Result};

use super::call::Call;
use super::graph_groups::GraphGroups;
use super::indices;
use super::step::{Action, CapturedStep};
use crate::runtime::user_code::drop_kernels;
use crate::runtime::{Arena, DeviceLock, PoolBlock, Prepared, Runtime, Storage, ValueRange, lock};
use crate::tensor::Tensor;

pub(crate) struct Captured {
    recorded: Option<Recorded>,
    /// False if another rank has no recording. This one is then still kept, since it may have
    /// work queued.
    uses_recording: bool,
    pub(super) steps: Vec<CapturedStep>,
    /// The tensors that hold the seeds of its random operations, in order.
    pub(crate) seeds: Vec<Tensor>,
    /// The storage that the steps write, by the program's own handles, so that a replay can update
    /// its versions. The steps may hold other handles on the same memory.
    pub(super) written: Vec<Weak<Storage>>,
    pub(super) groups: GraphGroups,
    /// Last, because the steps use its memory, and it keeps the device open.
    pub(super) arena: Arc<Arena>,
}

struct Recorded {
    recording: Box<dyn Recording>,
    /// The steps that the device knows, by its own numbering: those that launch a kernel.
    launches: Vec<usize>,
    /// The steps that may have indices to check, or change what is known of some.
    with_integers: Vec<usize>,
}

impl Captured {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Self {
        Self {
            recorded: None,
            uses_recording: false,
            steps: Vec::new(),
            seeds: Vec::new(),
            written: Vec::new(),
            groups: GraphGroups::default(),
            arena: Arena::new(runtime),
        }
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        self.arena.runtime()
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.uses_recording
    }

    fn steps_where(&self, test: impl Fn(&CapturedStep) -> bool) -> Vec<usize> {
        (0..self.steps.len()).filter(|&number| test(&self.steps[number])).collect()
    }

    /// Has the device record the steps, if it can.
    pub(crate) fn record(&mut self) -> Result<()> {
        self.ask_to_record()?;
        self.uses_recording = self.groups.all_have(self.recorded.is_some())?;
        Ok(())
    }

    fn ask_to_record(&mut self) -> Result<()> {
        // A device would not know that a program's own kernel also does something on the host.
        let needs_host = |step: &CapturedStep| match step.action {
            Action::Launch { .. } => step.call.custom.as_ref().is_some_and(|custom| {
                custom.collective.as_ref().is_none_or(|it| it.member.communicator().is_none())
            }),
            Action::RunClosure | Action::RunOnHost(_) => true,
            Action::CheckIndices | Action::CheckDivisor => false,
        };
        let launches = self.steps_where(|step| matches!(step.action, Action::Launch { .. }));
        if launches.is_empty() || self.steps.iter().any(needs_host) {
            return Ok(());
        }
        let with_integers = self.steps_where(|step| step.call.has_integers());
        let runtime = self.runtime().clone();
        let locked = runtime.lock_device()?;
        let in_graph = self.groups.enter();
        // SAFETY: The steps are those of this device's kernels, and are recorded but not run.
        let recorded = unsafe {
            let mut launch =
                |number: usize| locked.relaunch(&mut self.steps[launches[number]], None);
            locked.device().record(launches.len(), &mut launch)
        };
        drop((in_graph, locked));
        match recorded {
            Ok(recording) => {
                self.recorded =
                    recording.map(|recording| Recorded { recording, launches, with_integers });
            }
            Err(error) if error.is_refusal() => {
                log::debug!("{} records no graph: {error}", runtime.name())
            }
            Err(error) if runtime.is_first_fallback("a graph") => {
                let device = runtime.name();
                log::warn!(
                    "{device} failed to record a graph ({error}), so it launches one by one"
                );
            }
            Err(_) => {}
        }
        Ok(())
    }

    pub(crate) fn replay(&mut self, is_blocking: bool) -> Result<()> {
        self.written.retain(|storage| storage.upgrade().inspect(|it| it.count_write()).is_some());
        let Self { recorded, uses_recording, steps, groups, arena, .. } = self;
        let locked = arena.runtime().lock_device()?;
        groups.around_replay(|| {
            if let Some(recorded) = recorded.as_ref().filter(|_| *uses_recording)
                && locked.replay_recorded(recorded, steps, arena)?
            {
                return Ok(());
            }
            steps.iter_mut().try_for_each(|step| {
                let name = step.call.op.name();
                locked.repeat(step, arena, is_blocking).map_err(|error| error.in_kernel(name))
            })
        })
    }
}

impl DeviceLock<'_> {
    /// False if it did nothing, because an index could be checked only after earlier steps have
    /// run, or the device refused.
    fn replay_recorded(
        &self,
        recorded: &Recorded,
        steps: &mut [CapturedStep],
        arena: &Arena,
    ) -> Result<bool> {
        let with_integers = || recorded.with_integers.iter().map(|&number| &steps[number]);
        let written = with_integers().flat_map(|step| &step.call.outputs);
        let written: Vec<_> = written.filter(|it| it.dtype().is_index()).cloned().collect();
        let range_of = |tensor: &Tensor| *lock(&tensor.storage().range);
        let set_ranges = |ranges: &[ValueRange]| {
            written.iter().zip(ranges).for_each(|(it, &range)| *lock(&it.storage().range) = range);
        };
        let before: Vec<_> = written.iter().map(range_of).collect();
        if !with_integers().all(|step| self.dry_run(step)) {
            set_ranges(&before);
            return Ok(false);
        }
        // Nothing is known of them if the device fails or panics half way.
        let after: Vec<_> = written.iter().map(range_of).collect();
        set_ranges(&vec![ValueRange::UNKNOWN; written.len()]);
        let mut launch = |number: usize| {
            // SAFETY: The dry run proved every index, under this lock.
            unsafe { self.relaunch(&mut steps[recorded.launches[number]], Some(arena)) }
        };
        // SAFETY: Likewise, and the steps keep their memory and their kernels.
        let is_replayed = match unsafe { recorded.recording.replay(&mut launch) } {
            Err(error) if error.is_refusal() => false,
            outcome => outcome.map(|()| true)?,
        };
        set_ranges(if is_replayed { &after } else { &before });
        Ok(is_replayed)
    }

    /// Whether the known value ranges prove the step's indices safe. If so, it updates the ranges
    /// as running the step would.
    fn dry_run(&self, CapturedStep { call, action }: &CapturedStep) -> bool {
        call.with(|call| match action {
            Action::CheckDivisor => call.input(0).is_some_and(indices::has_no_zero),
            Action::CheckIndices => self.proves_indices(call),
            _ => self.proves_indices(call) && indices::record_results(call, || Ok(())).is_ok(),
        })
    }

    /// Launches a step's kernel for a recording.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn relaunch(
        &self,
        CapturedStep { call, action }: &mut CapturedStep,
        arena: Option<&Arena>,
    ) -> Result<()> {
        let Action::Launch { prepared, scratch } = action else { return Ok(()) };
        // SAFETY: The caller's promise is passed on.
        call.with(|call| unsafe {
            self.run(kernel_of(prepared), call, &mut self.scratch_from(scratch, arena))
        })
    }

    fn repeat(
        &self,
        CapturedStep { call, action }: &mut CapturedStep,
        arena: &Arena,
        is_blocking: bool,
    ) -> Result<()> {
        call.with(|call| match (action, call) {
            (Action::Launch { prepared, scratch }, _) => {
                refuse_shared_indices(call)?;
                let scratch = &mut self.scratch_from(scratch, Some(arena));
                self.check_and_run(kernel_of(prepared), call, is_blocking, scratch)
            }
            (Action::RunClosure, Call { custom: Some(custom), .. }) => {
                refuse_shared_indices(call)?;
                self.run_closure(call, custom.on_host.as_deref().expect("it has run before"))
            }
            (Action::RunOnHost(dispatch), _) => self.run_on_host(
                self.runtime().host().expect("it has run there before"),
                call,
                *dispatch,
            ),
            (
                Action::CheckDivisor,
                Call { op: Op::Math(function), inputs: &[Some(divisor)], .. },
            ) => self.check_divisor(function, divisor),
            _ => self.check_each_index(call),
        })
    }

    /// Gives a kernel the `blocks` that it had before. More can be had only with an `arena` to keep
    /// them.
    fn scratch_from(
        &self,
        blocks: &mut Vec<PoolBlock>,
        arena: Option<&Arena>,
    ) -> impl FnMut(usize) -> Result<Region> {
        let mut next = 0;
        move |bytes| {
            if blocks.get(next).is_none_or(|block| block.size < bytes) {
                let message = "a kernel wants more scratch than it took when it ran";
                let arena = arena.ok_or_else(|| Error::new(ErrorKind::Unsupported, message))?;
                // Doubling bounds what is left behind by a kernel that wants a little more each
                // time.
                let block =
                    self.allocate(bytes.max(blocks.get(next).map_or(0, |it| 2 * it.size)))?;
                self.runtime().give_back(block, Some(arena));
                blocks.truncate(next);
                blocks.push(block);
            }
            next += 1;
            Ok(Region::new(blocks[next - 1].memory, 0, bytes))
        }
    }
}

fn kernel_of(prepared: &Prepared) -> &dyn Kernel {
    match prepared {
        Prepared::Native(kernel) => &**kernel,
        Prepared::Refused(_) => unreachable!("a captured launch has a kernel"),
    }
}

/// A capture copies any indices that are shared with another library. So if a step's indices are
/// shared, they were exported after the capture, and could change after being checked.
fn refuse_shared_indices(call: Call<'_>) -> Result<()> {
    let Some(shared) = call.indices().find(|it| it.tensor.storage().is_shared()) else {
        return Ok(());
    };
    let name = shared.name.to_lowercase();
    let message = format_args!("{name} was exported after the capture, so capture it again");
    Err(Error::new(ErrorKind::Unsupported, message))
}

impl Drop for Captured {
    fn drop(&mut self) {
        // A capture begun inside a custom operation has no steps. It must not take the device lock
        // while it unwinds, since that is already held.
        if self.steps.is_empty() {
            return;
        }
        // The tensors outlive the lock, since dropping one may run another library's deleter.
        let steps = self.steps.drain(..).map(|CapturedStep { call, action }| (call, action));
        let (calls, actions): (Vec<_>, Vec<_>) = steps.unzip();
        let kernels = (self.recorded.take(), actions);
        // As when a device is closed, the first wait may only report an earlier kernel's fault.
        let waited = self.runtime().lock_device().and_then(|locked| {
            if let Err(fault) = locked.synchronize() {
                let waited = locked.synchronize();
                self.runtime().defer_fault(fault);
                waited?;
            }
            Ok(locked)
        });
        match waited {
            Ok(locked) => drop_kernels(locked.device(), kernels),
            Err(_) => mem::forget((kernels, calls, self.arena.clone())),
        }
    }
}
