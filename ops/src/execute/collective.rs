//! A group's collectives as kernels.

use std::sync::{Arc, Weak};

use tensorhal_hal::{
    Collective, DType, Device, Kernel, Launch, OpDesc, Region, Result, TensorDesc,
};

use crate::ranks::{Member, Operands};

/// One collective of one group.
#[derive(Clone)]
pub(crate) struct GroupOperation {
    pub(crate) member: Arc<Member>,
    pub(crate) collective: Collective,
}

impl GroupOperation {
    pub(crate) fn name(&self) -> &'static str {
        match self.collective {
            Collective::AllReduce => "all_reduce",
            Collective::AllGather => "all_gather",
            _ => "broadcast",
        }
    }

    /// All that the ranks must agree on.
    pub(crate) fn describe(&self, source: &TensorDesc) -> String {
        let call = format!("{} of {} {:?}", self.name(), source.dtype(), source.shape());
        match self.collective {
            Collective::Broadcast(root) => format!("{call} from rank {root}"),
            _ => call,
        }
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
    /// The device caches its kernels, which must not keep the rank from leaving.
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
            let operands = OnDevice { device: member.runtime().device(), source, destination };
            return member.run_on_host(
                self.collective,
                &self.call,
                self.dtype,
                source.bytes(),
                &operands,
            );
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
