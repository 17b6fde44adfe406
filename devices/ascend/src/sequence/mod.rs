//! A kernel as a list of operator calls over its operands and some temporaries.
//!
//! A sequence holds no address but those of its constants. Each launch makes its descriptors and
//! executors anew, because an executor serves one launch and a first phase may rewrite the
//! descriptors that it is given.

mod constants;
mod drop_mask;
mod launch;
mod lengths;
mod planner;
mod precondition;

use std::sync::{Arc, OnceLock};

use tensorhal_hal::{Kernel, Launch, Region, Result};

use constants::{Constant, Constants, DeviceConstant};
pub(crate) use drop_mask::DropMask;
pub(crate) use lengths::{LengthSource, PageWindow};
pub(crate) use planner::Planner;
pub(crate) use precondition::Precondition;

use crate::fast_paths::FastPath;
use crate::library::Phases;
use crate::operators::Operator;
use crate::stream::{AscendStream, BoundStream};

/// What the sequences of one open device share.
pub(crate) struct Resources {
    pub(crate) stream: Arc<AscendStream>,
    constants: Constants,
}

impl Resources {
    pub(crate) fn new(stream: Arc<AscendStream>) -> Self {
        Self { stream, constants: Constants::default() }
    }
}

pub(crate) struct OperatorSequence {
    name: String,
    resources: Arc<Resources>,
    temporaries: Vec<Temporary>,
    /// For each temporary that is a constant, its block, from the first launch on.
    constants: Vec<OnceLock<Arc<DeviceConstant>>>,
    steps: Vec<Step>,
    length_step: Option<LengthStep>,
    alternative: Option<Box<Alternative>>,
    pub(crate) fast_paths: Vec<FastPath>,
    /// Whether a refusal by CANN sends the operation down another route. For a plain primitive it
    /// is an error, so that a broken installation is noticed.
    has_fallback: bool,
}

struct Step {
    operator: Box<dyn Operator>,
    phases: Phases,
}

/// The one step that takes key lengths from the host, which a graph would freeze.
#[derive(Clone, Copy)]
struct LengthStep {
    number: usize,
    source: LengthSource,
}

/// The general sequence, which runs instead for a launch that fails the precondition.
struct Alternative {
    precondition: Precondition,
    general: OperatorSequence,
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

impl OperatorSequence {
    /// This sequence for the launches that meet `precondition`, and `general` for the others.
    pub(crate) fn with_alternative(self, precondition: Precondition, general: Self) -> Self {
        Self { alternative: Some(Box::new(Alternative { precondition, general })), ..self }
    }

    /// The memory of a temporary, with its contents if it has any before the first step.
    ///
    /// # Safety
    ///
    /// `call` is a launch of this sequence that is in progress.
    unsafe fn place(
        &self,
        number: usize,
        bound: &BoundStream<'_>,
        call: &mut Launch<'_>,
    ) -> Result<Region> {
        let constant = match self.temporaries[number] {
            Temporary::Scratch { bytes } => return call.scratch(bytes),
            Temporary::Output(slot) => return Ok(call.outputs()[slot]),
            // SAFETY: The caller's promise is passed on.
            Temporary::DropMask(mask) => return unsafe { mask.upload(bound, call) },
            Temporary::Constant(constant) => constant,
        };
        if let Some(uploaded) = self.constants[number].get() {
            return Ok(uploaded.region());
        }
        bound.refuse_in_graph("a constant that is not on the device")?;
        if let Some(uploaded) = self.resources.constants.hold(constant, &self.resources.stream)? {
            return Ok(self.constants[number].get_or_init(|| uploaded).region());
        }
        let bytes = constant.bytes();
        let region = call.scratch(bytes.len())?;
        // SAFETY: The scratch is live, and as long as the bytes.
        unsafe { bound.upload(region, &bytes) }?;
        Ok(region)
    }
}

// SAFETY: `kernels` gives each operator views within the operands or the scratch, and ends each
// sequence by writing the whole of its outputs.
unsafe impl Kernel for OperatorSequence {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let alternative = self.alternative.as_ref().filter(|it| !it.precondition.holds(call));
        let general = alternative.map(|alternative| &alternative.general);
        if general.is_some_and(|general| general.length_step.is_some()) {
            // A task group belongs to one sequence, and cannot be updated by another.
            self.resources.stream.bind()?.refuse_in_graph("attention over shared pages")?;
        }
        // SAFETY: The caller's promise is passed on.
        unsafe { general.unwrap_or(self).run(call) }
    }
}
