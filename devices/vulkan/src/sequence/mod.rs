//! An operation as a few steps, fixed when it is planned except for their addresses.

mod grid;
mod planner;

use std::sync::{Arc, Mutex};

use ash::vk;
use tensorhal_hal::{Kernel, Launch, Region, Result};

pub(crate) use grid::Grid;
pub(crate) use planner::{Planner, Planning, Stop};

use crate::dispatch::Dispatch;
use crate::layout::Slot;
use crate::parameters::Parameters;
use crate::status::lock;
use crate::stream::VulkanStream;

struct Step {
    pipeline: vk::Pipeline,
    grid: Grid,
    parameters: Parameters,
    /// For each operand, the slot whose address is still to be added.
    slots: Vec<Option<Slot>>,
}

pub(crate) struct DispatchSequence {
    name: String,
    scratch_bytes: Vec<usize>,
    steps: Vec<Step>,
    /// It also keeps the pipelines alive.
    stream: Arc<Mutex<VulkanStream>>,
}

// SAFETY: The steps that `kernels` plans stay within the operands and the scratch, and write the
// whole of the outputs.
unsafe impl Kernel for DispatchSequence {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        // Asking for scratch may wait for the stream, so it comes before the lock.
        let scratch = self.scratch_bytes.iter().map(|&bytes| call.scratch(bytes));
        let scratch = scratch.collect::<Result<Vec<_>>>()?;
        let address_of = |slot| match slot {
            Slot::Input(slot) => call.inputs()[slot].map_or(0, Region::address),
            Slot::Output(slot) => call.outputs()[slot].address(),
            Slot::Scratch(number) => scratch[number].address(),
        };
        let mut stream = lock(&self.stream);
        for step in &self.steps {
            let mut parameters = step.parameters;
            for (operand, slot) in parameters.operands.iter_mut().zip(&step.slots) {
                operand.address += slot.map_or(0, address_of);
            }
            for groups in step.grid.dispatches() {
                let dispatch = Dispatch {
                    pipeline: step.pipeline,
                    parameters: &parameters,
                    first_group: groups.start as u32,
                    groups: groups.len() as u32,
                    work: groups.len() as u64 * step.grid.work_per_group,
                };
                // SAFETY: The caller vouches for the operands, and the scratch is as it was asked
                // for.
                unsafe { stream.dispatch(&dispatch) }?;
            }
        }
        Ok(())
    }
}
