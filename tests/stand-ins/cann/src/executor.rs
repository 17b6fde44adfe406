//! The two phases that all operators share.

use crate::call::Out;
use crate::descriptors::DESCRIPTORS;
use crate::failure::{
    BAD_ARGUMENT, CORE_EXCEPTION, Failure, NULL_ARGUMENT, RUNTIME_CALL_FAILED, Result,
    VECTOR_EXCEPTION, require, uphold,
};
use crate::handles::{Handle, Registry};
use crate::ledger::ledger;
use crate::runtime::memory::{POISON, Span};
use crate::runtime::stream::{self, Task};
use crate::runtime::{context, system};

const ALIGNMENT: usize = 32;

/// What a call refers to, noted as its arguments are received.
#[derive(Default)]
pub(crate) struct Operands {
    pub(crate) descriptors: Vec<Handle>,
    pub(crate) storages: Vec<Span>,
    /// The size of the largest view.
    pub(crate) largest_bytes: usize,
}

impl Operands {
    /// Never zero, and growing with the work, so that no fixed buffer serves by luck. The cap
    /// keeps overwriting it cheap.
    fn workspace_bytes(&self) -> usize {
        512 + self.largest_bytes.min(1 << 20).next_multiple_of(ALIGNMENT)
    }
}

pub(crate) struct Executor {
    operator: &'static str,
    device: i32,
    operands: Operands,
    kernel: Task,
}

pub(crate) static EXECUTORS: Registry<Executor> = Registry::new();

/// Operators report any failure of the runtime under one code.
fn through_operator(failure: Failure) -> Failure {
    Failure::new(RUNTIME_CALL_FAILED, format!("{} ({})", failure.message, failure.code))
}

/// Phase 1. It looks at no address, so a caller may plan before it allocates.
pub(crate) fn plan(
    operator: &'static str,
    workspace_bytes: Out<u64>,
    executor: Out<Handle>,
    check: impl FnOnce(&mut Operands) -> Result<Task>,
) -> Result {
    let (Some(workspace_bytes), Some(executor)) = (workspace_bytes, executor) else {
        return Err(Failure::new(NULL_ARGUMENT, "a result pointer is null"));
    };
    let device = context::current().map_err(through_operator)?.device;
    system::machine()?.refusals.check(operator)?;
    let mut operands = Operands::default();
    let kernel = check(&mut operands)?;
    workspace_bytes.write(operands.workspace_bytes() as u64);
    executor.write(EXECUTORS.insert(Executor { operator, device, operands, kernel }));
    Ok(())
}

/// Phase 2, on an executor that has already been taken from its owner.
pub(crate) fn launch(
    operator: &'static str,
    workspace: Span,
    executor: Option<Executor>,
    stream: Handle,
) -> Result {
    let Some(Executor { operator: planned, device, operands, kernel }) = executor else {
        let message = format!("{operator} was launched with an executor that is not alive");
        return Err(Failure::violation(NULL_ARGUMENT, message));
    };
    uphold!(planned == operator, BAD_ARGUMENT, "{operator} was given an executor of {planned}");
    let stream = stream::find(stream).map_err(through_operator)?;
    uphold!(
        stream.owner.device == device,
        BAD_ARGUMENT,
        "{operator} was planned on device {device}"
    );
    let alive = operands.descriptors.iter().all(|handle| DESCRIPTORS.all().contains_key(handle));
    uphold!(alive, BAD_ARGUMENT, "a descriptor was destroyed before {operator} was launched");

    let needed = operands.workspace_bytes();
    require!(workspace.address != 0, NULL_ARGUMENT, "the workspace is null");
    uphold!(workspace.length >= needed, BAD_ARGUMENT, "{operator} needs a workspace of {needed}");
    for span in operands.storages.iter().chain([&workspace]) {
        let aligned = span.address.is_multiple_of(ALIGNMENT);
        uphold!(aligned, BAD_ARGUMENT, "{operator} was given an address off {ALIGNMENT} bytes");
        span.check(device).map_err(|failure| failure.with_code(BAD_ARGUMENT))?;
    }

    let workspace = Span { length: needed, ..workspace };
    let faults = ledger().faulting_operator.tick();
    let is_sabotaged = system::machine()?.sabotage.as_ref().is_some_and(|it| it.strikes(operator));
    let spoilt = operands.storages.last().copied().filter(|_| is_sabotaged);
    stream.enqueue(Box::new(move || {
        require!(!faults, CORE_EXCEPTION, "{operator}: a fault injected by the test");
        run(kernel, workspace)
            .map_err(|fault| Failure::new(fault.code, format!("{operator}: {}", fault.message)))?;
        spoilt.map_or(Ok(()), |output| output.access(|bytes| bytes.fill(0)))
    }));
    Ok(())
}

/// The first overwrite spoils an input that overlaps the workspace, and the second an output.
fn run(kernel: Task, workspace: Span) -> Result {
    let overwrite = || {
        let written = workspace.access(|bytes| bytes.fill(POISON));
        written.map_err(|failure| failure.with_code(VECTOR_EXCEPTION))
    };
    overwrite()?;
    kernel()?;
    overwrite()
}

pub(crate) fn destroy(handle: Handle) -> Result {
    require!(handle != Handle::NULL, NULL_ARGUMENT, "the executor is null");
    let executor = EXECUTORS.all().remove(&handle);
    uphold!(executor.is_some(), BAD_ARGUMENT, "an executor was destroyed twice, or after launch");
    Ok(())
}
