//! An operation as a few steps, settled but for their addresses.

mod grid;
mod planner;

use std::sync::Arc;

use tensorhal_hal::{Kernel, Launch, Region, Result};

pub(crate) use grid::{CHUNK_THREADS, Grid};
pub(crate) use planner::{Limits, Planner, Planning, Stop};

use crate::layout::Slot;
use crate::modules::{Function, Module};
use crate::queue::{Bound, Queue};

/// The memory of one launch.
pub(crate) struct Addresses<'a> {
    inputs: &'a [Option<Region>],
    outputs: &'a [Region],
    scratch: &'a [Region],
}

impl Addresses<'_> {
    pub(crate) fn of(&self, slot: Slot) -> u64 {
        match slot {
            Slot::Input(slot) => self.inputs[slot].map_or(0, Region::address),
            Slot::Output(slot) => self.outputs[slot].address(),
            Slot::Scratch(number) => self.scratch[number].address(),
        }
    }

    /// Zero for a slot that is absent.
    pub(crate) fn of_optional(&self, slot: Option<Slot>) -> u64 {
        slot.map_or(0, |slot| self.of(slot))
    }
}

pub(crate) trait Step: Send + Sync {
    /// # Safety
    ///
    /// `addresses` are those of the operands and scratch that the step was planned for, on the
    /// queue that it was planned on.
    unsafe fn queue(&self, bound: &Bound<'_>, addresses: &Addresses<'_>) -> Result<()>;
}

struct KernelStep<MakeCall> {
    function: Function,
    grid: Grid,
    make_call: MakeCall,
}

impl<Call, MakeCall: Fn(&Addresses<'_>) -> Call + Send + Sync> Step for KernelStep<MakeCall> {
    unsafe fn queue(&self, bound: &Bound<'_>, addresses: &Addresses<'_>) -> Result<()> {
        // SAFETY: `kernels` pairs each function with its call and grid, and the caller vouches for
        // the memory.
        unsafe { bound.launch(self.function, self.grid, (self.make_call)(addresses)) }
    }
}

/// A kernel that will probably never run, so that its module is loaded only if it does.
pub(crate) struct SpareKernel<MakeCall> {
    pub(crate) kernel: (Module, &'static str),
    pub(crate) grid: Grid,
    pub(crate) make_call: MakeCall,
}

impl<Call, MakeCall: Fn(&Addresses<'_>) -> Call + Send + Sync> Step for SpareKernel<MakeCall> {
    unsafe fn queue(&self, bound: &Bound<'_>, addresses: &Addresses<'_>) -> Result<()> {
        let (module, name) = self.kernel;
        let function = bound.function(module, name)?;
        // SAFETY: As for a `KernelStep`.
        unsafe { bound.launch(function, self.grid, (self.make_call)(addresses)) }
    }
}

/// Zeroes this many bytes of the first output.
pub(crate) struct ZeroOutput(pub(crate) usize);

impl Step for ZeroOutput {
    unsafe fn queue(&self, bound: &Bound<'_>, addresses: &Addresses<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the output, whose span this is.
        unsafe { bound.zero(addresses.of(Slot::Output(0)), self.0) }
    }
}

pub(crate) struct Plan {
    name: String,
    scratch_bytes: Vec<usize>,
    /// Declared before the queue, which their handles must not outlive.
    steps: Vec<Box<dyn Step>>,
    queue: Arc<Queue>,
}

// SAFETY: The steps that `kernels` plans stay within the operands and the scratch, and write the
// whole of the outputs.
unsafe impl Kernel for Plan {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let scratch = self.scratch_bytes.iter().map(|&bytes| call.scratch(bytes));
        let scratch = scratch.collect::<Result<Vec<_>>>()?;
        let addresses =
            Addresses { inputs: call.inputs(), outputs: call.outputs(), scratch: &scratch };
        let bound = self.queue.bind()?;
        // SAFETY: The caller vouches for the operands, and the scratch is as it was asked for.
        self.steps.iter().try_for_each(|step| unsafe { step.queue(&bound, &addresses) })
    }
}
