//! The steps of a launch sequence.

use tensorhal_hal::Result;

use super::Grid;
use crate::layout::{Addresses, Slot};
use crate::modules::{Function, Module};
use crate::stream::BoundStream;

pub(crate) trait Step: Send + Sync {
    /// # Safety
    ///
    /// `addresses` are those of the operands and scratch that the step was planned for, on the
    /// stream that it was planned on.
    unsafe fn enqueue(&self, bound: &BoundStream<'_>, addresses: &Addresses<'_>) -> Result<()>;
}

pub(super) struct KernelStep<MakeCall> {
    pub(super) function: Function,
    pub(super) grid: Grid,
    pub(super) make_call: MakeCall,
}

impl<Call, MakeCall: Fn(&Addresses<'_>) -> Call + Send + Sync> Step for KernelStep<MakeCall> {
    unsafe fn enqueue(&self, bound: &BoundStream<'_>, addresses: &Addresses<'_>) -> Result<()> {
        // SAFETY: `kernels` pairs each function with its call and grid, and the caller vouches for
        // the memory.
        unsafe { bound.launch(self.function, self.grid, (self.make_call)(addresses)) }
    }
}

/// A kernel that will probably never run, so its module is loaded only if it does.
pub(crate) struct FallbackKernel<MakeCall> {
    pub(crate) kernel: (Module, &'static str),
    pub(crate) grid: Grid,
    pub(crate) make_call: MakeCall,
}

impl<Call, MakeCall: Fn(&Addresses<'_>) -> Call + Send + Sync> Step for FallbackKernel<MakeCall> {
    unsafe fn enqueue(&self, bound: &BoundStream<'_>, addresses: &Addresses<'_>) -> Result<()> {
        let (module, name) = self.kernel;
        let function = bound.function(module, name)?;
        // SAFETY: As for a `KernelStep`.
        unsafe { bound.launch(function, self.grid, (self.make_call)(addresses)) }
    }
}

/// Zeroes this many bytes of the first output.
pub(crate) struct ZeroOutput(pub(crate) usize);

impl Step for ZeroOutput {
    unsafe fn enqueue(&self, bound: &BoundStream<'_>, addresses: &Addresses<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the output, whose span this is.
        unsafe { bound.zero(addresses.of(Slot::Output(0)), self.0) }
    }
}
