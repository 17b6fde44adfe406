//! A kernel as a list of operator calls over its operands and some temporaries.
//!
//! A plan holds no address but those of its constants. Each launch makes its descriptors and
//! executors anew, because an executor serves one launch and a first phase may rewrite the
//! descriptors that it is given.

mod arguments;
mod constants;
mod drop_mask;
mod planner;
mod view;

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};

use tensorhal_hal::{Kernel, Launch, Region, Result};

pub(crate) use arguments::{Argument, Frame, Integers, Nchw, NzWeight, Scalar, Wholes};
use constants::Resident;
pub(crate) use constants::{Constant, Constants};
pub(crate) use drop_mask::DropMask;
pub(crate) use planner::{Planner, Reason};
pub(crate) use view::{Buffer, Dims, View, elements_in};

use crate::descriptors::Executor;
use crate::fast_paths::FastPath;
use crate::library::Phases;
use crate::memory::pointer;
use crate::queue::{Bound, Queue};
use crate::status::REFUSALS;
use crate::sys::operators::Operator;

pub(crate) struct Plan {
    name: String,
    queue: Arc<Queue>,
    temporaries: Vec<Temporary>,
    /// For each temporary that is a constant, its block, from the first launch on.
    residents: Vec<OnceLock<Arc<Resident>>>,
    steps: Vec<(Box<dyn Operator>, Phases)>,
    pub(crate) fast_path: Option<FastPath>,
    /// Whether a refusal by CANN sends the operation down another route. For a plain primitive it
    /// is an error, which a broken installation should be.
    has_fallback: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Temporary {
    Scratch {
        bytes: usize,
    },
    /// A result that is written straight to the output in this slot.
    Output(usize),
    Constant(Constant),
    DropMask(DropMask),
}

impl Plan {
    /// The memory of a temporary, with its contents if it has any before the first step.
    ///
    /// # Safety
    ///
    /// `call` is a launch of this plan that is in progress.
    unsafe fn place(
        &self,
        number: usize,
        bound: &Bound<'_>,
        call: &mut Launch<'_>,
    ) -> Result<Region> {
        let constant = match self.temporaries[number] {
            Temporary::Scratch { bytes } => return call.scratch(bytes),
            Temporary::Output(slot) => return Ok(call.outputs()[slot]),
            // SAFETY: The caller's promise is passed on.
            Temporary::DropMask(mask) => return unsafe { mask.upload(bound, call) },
            Temporary::Constant(constant) => constant,
        };
        if let Some(resident) = self.residents[number].get() {
            return Ok(resident.region());
        }
        if let Some(resident) = self.queue.constants.hold(constant, &self.queue)? {
            return Ok(self.residents[number].get_or_init(|| resident).region());
        }
        let bytes = constant.bytes();
        let region = call.scratch(bytes.len())?;
        // SAFETY: The scratch is live, and as long as the bytes.
        unsafe { bound.upload(region, &bytes) }?;
        Ok(region)
    }
}

// SAFETY: `kernels` gives each operator views within the operands or the scratch, and ends each
// plan by writing the whole of its outputs.
unsafe impl Kernel for Plan {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let bound = self.queue.bind()?;
        // SAFETY: The caller vouches for the launch.
        let places = (0..self.temporaries.len()).map(|at| unsafe { self.place(at, &bound, call) });
        let temporaries = places.collect::<Result<Vec<_>>>()?;
        let mut workspace = Workspace(None);
        let mut may_refuse = self.has_fallback;
        for (operator, phases) in &self.steps {
            let mut frame = Frame::new(bound.cann, call.inputs(), call.outputs(), &temporaries);
            let step = Step { operator: &**operator, phases: *phases, may_refuse };
            // SAFETY: The phases were looked up under the operator's name, and the caller vouches
            // for the operands.
            unsafe { run(&bound, step, &mut frame, |bytes| workspace.of(bytes, call))? };
            may_refuse &= !frame.reaches_output;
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

struct Step<'a> {
    operator: &'a dyn Operator,
    phases: Phases,
    /// Whether the runtime can still take another route, if the first phase refuses.
    may_refuse: bool,
}

/// # Safety
///
/// The phases are the operator's. The regions of `frame` and from `workspace` stay valid until the
/// work has run.
unsafe fn run(
    bound: &Bound<'_>,
    Step { operator, phases, may_refuse }: Step<'_>,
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
        let is_refusal = may_refuse && REFUSALS.contains(&status);
        cann.check(name, status)
            .map_err(|error| if is_refusal { error.into_refusal() } else { error })?;
        let executor = Executor::adopt(cann, name, executor)?;
        let address = if bytes == 0 { 0 } else { workspace(bytes as usize)?.address() };
        cann.check(name, bound.launch(phases.second, executor, (pointer(address), bytes)))
    }
}
