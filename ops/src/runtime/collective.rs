//! A group's collectives as kernels, and what a wait for the device must know of them.

use std::mem;
use std::sync::{Arc, Weak};

use tensorhal_hal::{
    Collective, Collectives, DType, Device, Error, ErrorKind, Kernel, Launch, OpDesc, Region,
    Result,
};

use super::fork::try_lock;
use super::queue::Queue;
use super::{Runtime, lock};
use crate::group::{GroupOperation, Health, Member, Operands};

/// The groups that have put their vendor's collectives on a device.
#[derive(Default)]
pub(super) struct QueuedCollectives {
    since_last_wait: Vec<Health>,
    /// Those that had ended by then, and so may have left rubbish in their results.
    spoilt: Vec<Health>,
    launches: u64,
}

impl Runtime {
    /// Called while the device is held, as a group's collectives are queued on it.
    pub(crate) fn expect_collectives(&self, group: Health) {
        let mut queued = lock(&self.collectives);
        queued.launches += 1;
        if !queued.since_last_wait.contains(&group) {
            queued.since_last_wait.push(group);
        }
    }

    pub(crate) fn has_collectives_of(&self, group: &Health) -> bool {
        lock(&self.collectives).since_last_wait.contains(group)
    }

    /// If a thread holds the device while collectives are queued, how many there have ever been.
    pub(crate) fn waiting_behind_collectives(&self) -> Option<u64> {
        let is_held = try_lock(&self.plans).is_none();
        let queued = lock(&self.collectives);
        (is_held && !queued.since_last_wait.is_empty()).then_some(queued.launches)
    }

    /// An aborted collective ends as if it had succeeded, so every wait has to ask.
    pub(super) fn check_collectives(&self) -> Result<()> {
        let waited_for = mem::take(&mut lock(&self.collectives).since_last_wait);
        let mut outcome = Ok(());
        for group in waited_for {
            if let Err(failure) = group.check() {
                outcome = outcome.and(Err(failure));
                lock(&self.collectives).spoilt.push(group);
            }
        }
        outcome
    }

    /// Nothing says which tensors are rubbish, so none is read until the rank has left that group.
    pub(super) fn refuse_if_spoilt(&self) -> Result<()> {
        let mut queued = lock(&self.collectives);
        queued.spoilt.retain(Health::has_member);
        queued.spoilt.iter().try_for_each(Health::check)
    }

    /// Keeps what would explain to its group why a rank has left.
    #[cold]
    pub(super) fn note_fault(&self, error: &Error) {
        if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceFault)
            && let Some(mut last) = try_lock(&self.last_fault)
        {
            *last = Some(error.clone());
        }
    }

    pub(crate) fn last_fault(&self) -> Option<String> {
        try_lock(&self.last_fault)?.as_ref().map(Error::to_string)
    }
}

impl Queue<'_> {
    pub(crate) fn collectives(&self) -> Option<&dyn Collectives> {
        self.device().collectives()
    }

    /// For a wait that nobody asked for: the next one reports its failure again.
    pub(crate) fn synchronize_keeping_fault(&self) -> Result<()> {
        self.synchronize()
            .inspect_err(|fault| *lock(&self.runtime().unreported_fault) = Some(fault.clone()))
    }
}

pub(super) fn kernel(operation: &GroupOperation, desc: &OpDesc) -> Box<dyn Kernel> {
    let source = desc.operands().next().expect("a collective has a source");
    Box::new(CollectiveKernel {
        name: format!("{}.{}.{}", operation.member.engine, source.dtype(), operation.name()),
        member: Arc::downgrade(&operation.member),
        collective: operation.collective,
        dtype: source.dtype(),
        call: operation.describe(source),
    })
}

struct CollectiveKernel {
    name: String,
    /// The device remembers its kernels, which must not keep the rank from leaving.
    member: Weak<Member>,
    collective: Collective,
    dtype: DType,
    call: String,
}

// SAFETY: Either way it writes the whole of its output and nothing else, and the runtime assumes
// nothing of a custom operation's integers.
unsafe impl Kernel for CollectiveKernel {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, launch: &mut Launch<'_>) -> Result<()> {
        let member = self.member.upgrade().expect("the call holds its group");
        let source = launch.inputs()[0].expect("as prepared");
        let destination = launch.outputs()[0];
        let Some(communicator) = member.communicator() else {
            let operands = OnDevice { device: &*member.runtime().device, source, destination };
            let size = (self.dtype, source.bytes());
            return member.run_on_host(self.collective, &self.call, size, &operands);
        };
        member.agree(&self.call)?;
        if source.bytes() == 0 {
            return Ok(());
        }
        member.runtime().expect_collectives(member.health());
        // SAFETY: The ranks have agreed on the call, whose operands are contiguous, and the caller
        // vouches for the rest.
        let launched =
            unsafe { communicator.launch(self.collective, self.dtype, source, destination) };
        launched.or_else(|error| member.health().check().and(Err(error)))?;
        member.after_launch()
    }
}

/// The operands of a launch that is in progress.
struct OnDevice<'a> {
    device: &'a dyn Device,
    source: Region,
    destination: Region,
}

fn part_of(region: Region, offset: usize, bytes: usize) -> Option<Region> {
    assert!(offset + bytes <= region.bytes(), "a piece reaches beyond its tensor");
    (bytes > 0).then(|| Region::new(region.memory(), region.offset_bytes() + offset, bytes))
}

impl Operands for OnDevice<'_> {
    fn read_source(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let Some(part) = part_of(self.source, offset, bytes.len()) else { return Ok(()) };
        // SAFETY: It is a part of a live region, and the launch holds the device.
        unsafe { self.device.download(part, bytes) }
    }

    fn write_destination(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let Some(part) = part_of(self.destination, offset, bytes.len()) else { return Ok(()) };
        // SAFETY: Likewise.
        unsafe { self.device.upload(part, bytes) }
    }
}
