//! Gathers the steps and the scratch of a plan. It loads kernels, but queues no work.

use std::sync::Arc;

use tensorhal_hal::{Error, OpDesc, Result, TensorDesc};

use super::{Addresses, Grid, KernelStep, Plan, Step};
use crate::layout::{Slot, View};
use crate::modules::Module;
use crate::queue::{Bound, Queue};

/// What planning has to know about the card.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) multiprocessors: usize,
    /// For one block.
    pub(crate) shared_bytes: usize,
    /// Hopper's warpgroup products exist on no other card, not even on later ones.
    pub(crate) is_hopper: bool,
    /// A kernel can start before the last has ended, as `overlap.cuh` explains.
    pub(crate) overlaps_kernels: bool,
    pub(crate) workspace_bytes: usize,
}

/// Why there is no plan.
pub(crate) enum Stop {
    Declined(&'static str),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Planning<T = ()> = Result<T, Stop>;

pub(crate) struct Planner<'a> {
    pub(crate) desc: &'a OpDesc,
    pub(crate) bound: Bound<'a>,
    pub(crate) limits: Limits,
    names: Vec<String>,
    scratch_bytes: Vec<usize>,
    /// The slots of scratch from this one on are free to be given again.
    scratch_in_use: usize,
    steps: Vec<Box<dyn Step>>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(desc: &'a OpDesc, bound: Bound<'a>, limits: Limits) -> Self {
        Self {
            desc,
            bound,
            limits,
            names: Vec::new(),
            scratch_bytes: Vec::new(),
            scratch_in_use: 0,
            steps: Vec::new(),
        }
    }

    pub(crate) fn optional(&self, slot: usize) -> Planning<Option<View>> {
        self.desc.input(slot).map(|desc| View::new(Slot::Input(slot), desc)).transpose()
    }

    pub(crate) fn input(&self, slot: usize) -> Planning<View> {
        self.optional(slot)?.ok_or(Stop::Declined("an input is missing"))
    }

    /// Only a copy writes NZ, because only it sees to the padding.
    pub(crate) fn output(&self, slot: usize) -> Planning<View> {
        let desc = &self.desc.outputs()[slot];
        if desc.nz_layout().is_some() {
            return Err(Stop::Declined("only a copy writes NZ"));
        }
        View::new(Slot::Output(slot), desc)
    }

    pub(crate) fn optional_output(&self, slot: usize) -> Planning<Option<View>> {
        (slot < self.desc.outputs().len()).then(|| self.output(slot)).transpose()
    }

    /// The slot that [`scratch`](Self::scratch) will give next.
    pub(crate) fn next_scratch(&self) -> Slot {
        Slot::Scratch(self.scratch_in_use)
    }

    pub(crate) fn scratch(&mut self, bytes: usize) -> Slot {
        let slot = self.next_scratch();
        match self.scratch_bytes.get_mut(self.scratch_in_use) {
            Some(reserved) => *reserved = bytes.max(*reserved),
            None => self.scratch_bytes.push(bytes),
        }
        self.scratch_in_use += 1;
        slot
    }

    /// Later steps may use the same scratch as those that `plan` adds.
    pub(crate) fn with_passing_scratch(
        &mut self,
        plan: impl FnOnce(&mut Self) -> Planning,
    ) -> Planning {
        let in_use = self.scratch_in_use;
        plan(self).map(|()| self.scratch_in_use = in_use)
    }

    pub(crate) fn scratch_view(&mut self, desc: &TensorDesc) -> Planning<View> {
        View::new(self.scratch(desc.span_bytes()), desc)
    }

    pub(crate) fn push(&mut self, name: &str, step: impl Step + 'static) {
        self.names.push(name.to_owned());
        self.steps.push(Box::new(step));
    }

    /// Adds a launch of the kernel called `name`.
    pub(crate) fn launch<Call>(
        &mut self,
        (module, name): (Module, &str),
        grid: Grid,
        make_call: impl Fn(&Addresses<'_>) -> Call + Send + Sync + 'static,
    ) -> Planning {
        let function = self.bound.function(module, name)?;
        if grid.shared_bytes > 0 {
            self.bound.allow_shared_memory(function, self.limits.shared_bytes)?;
        }
        self.push(&format!("{}.{name}", module.name), KernelStep { function, grid, make_call });
        Ok(())
    }

    /// The plan is named with its steps, as in `cuda.f16.linear(cublaslt+fused.activate)`.
    pub(crate) fn finish(self, queue: Arc<Queue>) -> Plan {
        let Self { desc, names, scratch_bytes, steps, .. } = self;
        let dtype = desc.outputs()[0].dtype();
        let operation = desc.op().name();
        let name = format!("cuda.{dtype}.{operation}({})", names.join("+"));
        Plan { name, scratch_bytes, steps, queue }
    }
}
