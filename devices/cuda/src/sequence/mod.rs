//! An operation as a sequence of launches, fixed when it is planned except for their addresses.

mod grid;
mod launch;
mod planner;
mod step;

use std::sync::Arc;

use tensorhal_hal::{Kernel, Launch, Result};

pub(crate) use grid::{CHUNK_THREADS, Grid, WARP_THREADS};
pub(crate) use planner::{Limits, Planner};
pub(crate) use step::{FallbackKernel, Step, ZeroOutput};

use crate::layout::Addresses;
use crate::stream::CudaStream;

pub(crate) struct LaunchSequence {
    name: String,
    scratch_bytes: Vec<usize>,
    /// Declared before the stream, which their handles must not outlive.
    steps: Vec<Box<dyn Step>>,
    stream: Arc<CudaStream>,
}

// SAFETY: The steps that `kernels` plans stay within the operands and the scratch, and write the
// whole of the outputs.
unsafe impl Kernel for LaunchSequence {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let scratch = self.scratch_bytes.iter().map(|&bytes| call.scratch(bytes));
        let scratch = scratch.collect::<Result<Vec<_>>>()?;
        let addresses =
            Addresses { inputs: call.inputs(), outputs: call.outputs(), scratch: &scratch };
        let bound = self.stream.bind()?;
        // SAFETY: The caller vouches for the operands, and the scratch is as it was asked for.
        self.steps.iter().try_for_each(|step| unsafe { step.enqueue(&bound, &addresses) })
    }
}
