//! A kernel as a list of operator calls over its operands and some temporaries.
//!
//! A plan holds no address. Each launch makes its descriptors and executors anew, because an
//! executor serves one launch and a first phase may rewrite the descriptors that it is given.

mod arguments;
mod planner;
mod view;

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use tensorhal_hal::{Kernel, Launch, Region, Result};

pub(crate) use arguments::{Argument, Frame, Integers, NzWeight, Scalar};
pub(crate) use planner::{Planner, Reason};
pub(crate) use view::{Buffer, Dims, View, elements_in};

use crate::descriptors::Executor;
use crate::library::Phases;
use crate::memory::pointer;
use crate::queue::{Bound, Queue};
use crate::sys::operators::Operator;

pub(crate) struct Plan {
    name: String,
    queue: Arc<Queue>,
    temporaries: Vec<Temporary>,
    steps: Vec<(Box<dyn Operator>, Phases)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Temporary {
    Scratch {
        bytes: usize,
    },
    /// A result that is written straight to the output in this slot.
    Output(usize),
}

// SAFETY: `kernels` gives each operator views within the operands or the scratch, and ends each
// plan by writing the whole of its outputs.
unsafe impl Kernel for Plan {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let temporaries = self.temporaries.iter().map(|&temporary| match temporary {
            Temporary::Scratch { bytes } => call.scratch(bytes),
            Temporary::Output(slot) => Ok(call.outputs()[slot]),
        });
        let temporaries = temporaries.collect::<Result<Vec<_>>>()?;
        let (bound, mut workspace) = (self.queue.bind()?, Workspace(None));
        for (operator, phases) in &self.steps {
            let mut frame = Frame::new(bound.cann, call.inputs(), call.outputs(), &temporaries);
            // SAFETY: The phases were looked up under the operator's name, and the caller vouches
            // for the operands.
            unsafe { run(&bound, &**operator, *phases, &mut frame, |n| workspace.of(n, call))? };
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

/// # Safety
///
/// `phases` are the operator's. The regions of `frame` and from `workspace` stay valid until the
/// work has run.
unsafe fn run(
    bound: &Bound<'_>,
    operator: &dyn Operator,
    phases: Phases,
    frame: &mut Frame<'_>,
    workspace: impl FnOnce(usize) -> Result<Region>,
) -> Result<()> {
    let (cann, name) = (bound.cann, operator.name());
    // This operator plans in a global variable, which two devices' threads must not share.
    static ROTARY: Mutex<()> = Mutex::new(());
    let _turn = (name == "aclnnRotaryPositionEmbedding").then(|| ROTARY.lock());
    let (mut bytes, mut executor) = (0, null_mut());
    // SAFETY: The caller vouches for the phases and the memory. The executor is new, and `frame`
    // keeps its descriptors beyond the launch.
    unsafe {
        let status = operator.run_first_phase(phases.first, frame, &mut bytes, &mut executor)?;
        cann.check(name, status)?;
        let executor = Executor::adopt(cann, name, executor)?;
        let address = if bytes == 0 { 0 } else { workspace(bytes as usize)?.address() };
        cann.check(name, bound.launch(phases.second, executor, (pointer(address), bytes)))
    }
}
