//! Gathers the steps and the scratch of a launch sequence. It loads kernels, but queues no work.

use std::sync::Arc;

use tensorhal_hal::{OpDesc, TensorDesc};

use super::step::KernelStep;
use super::{Grid, LaunchSequence, Step};
use crate::decline::{Planning, Stop};
use crate::layout::{Addresses, CudaView, Slot};
use crate::modules::Module;
use crate::stream::{BoundStream, CudaStream};

/// What planning has to know about the card.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) multiprocessors: usize,
    /// For one block.
    pub(crate) shared_bytes: usize,
    /// Hopper's warpgroup products exist on no other card, not even on later ones.
    pub(crate) is_hopper: bool,
    /// A kernel can start before the previous one has ended, as `overlap.cuh` explains.
    pub(crate) overlaps_kernels: bool,
    pub(crate) workspace_bytes: usize,
}

pub(crate) struct Planner<'a> {
    pub(crate) desc: &'a OpDesc,
    pub(crate) bound: BoundStream<'a>,
    pub(crate) limits: Limits,
    names: Vec<String>,
    scratch_bytes: Vec<usize>,
    /// The slots of scratch from this one on are free to be given again.
    scratch_in_use: usize,
    steps: Vec<Box<dyn Step>>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(desc: &'a OpDesc, bound: BoundStream<'a>, limits: Limits) -> Self {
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

    pub(crate) fn optional(&self, slot: usize) -> Planning<Option<CudaView>> {
        self.desc.input(slot).map(|desc| CudaView::new(Slot::Input(slot), desc)).transpose()
    }

    pub(crate) fn input(&self, slot: usize) -> Planning<CudaView> {
        self.optional(slot)?.ok_or(Stop::Declined("an input is missing"))
    }

    /// Only a copy writes NZ, because only it zeroes the padding.
    pub(crate) fn output(&self, slot: usize) -> Planning<CudaView> {
        let desc = &self.desc.outputs()[slot];
        if desc.nz_layout().is_some() {
            return Err(Stop::Declined("only a copy writes NZ"));
        }
        CudaView::new(Slot::Output(slot), desc)
    }

    pub(crate) fn optional_output(&self, slot: usize) -> Planning<Option<CudaView>> {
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

    /// Runs `plan`, and then frees the scratch that it took for later steps to reuse.
    pub(crate) fn with_scoped_scratch(
        &mut self,
        plan: impl FnOnce(&mut Self) -> Planning,
    ) -> Planning {
        let in_use = self.scratch_in_use;
        plan(self).map(|()| self.scratch_in_use = in_use)
    }

    pub(crate) fn scratch_view(&mut self, desc: &TensorDesc) -> Planning<CudaView> {
        CudaView::new(self.scratch(desc.span_bytes()), desc)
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
            function.allow_shared_memory(&self.bound.context, self.limits.shared_bytes)?;
        }
        self.push(&format!("{}.{name}", module.name), KernelStep { function, grid, make_call });
        Ok(())
    }

    /// The sequence is named after its steps, as in `cuda.f16.linear(cublaslt+fused.activate)`.
    pub(crate) fn finish(self, stream: Arc<CudaStream>) -> LaunchSequence {
        let Self { desc, names, scratch_bytes, steps, .. } = self;
        let dtype = desc.outputs()[0].dtype();
        let operation = desc.op().name();
        let name = format!("cuda.{dtype}.{operation}({})", names.join("+"));
        LaunchSequence { name, scratch_bytes, steps, stream }
    }
}
