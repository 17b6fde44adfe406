//! A device that launches each of another's kernels on shadows of the operands.

use std::sync::{Arc, PoisonError};

use tensorhal::hal::{Device, Kernel, Launch, Memory, Offer, OpDesc, Packing, Region, TensorDesc};
use tensorhal::{DeviceInfo, Result};

use super::shadow::{Shadow, Use};
use super::{Finding, KernelUse, Launched};

#[derive(Clone)]
pub(super) struct Guarded {
    pub(super) device: Arc<dyn Device>,
    pub(super) finding: Finding,
    pub(super) launched: Launched,
}

// SAFETY: Memory and ordering are the wrapped device's own.
unsafe impl Device for Guarded {
    fn info(&self) -> &DeviceInfo {
        self.device.info()
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.device.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.device.free(memory) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.device.upload(destination, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.device.download(source, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        self.device.synchronize()
    }

    fn prepare(&self, desc: &OpDesc) -> Result<Offer> {
        let guarded = |kernel| GuardedKernel { kernel, desc: desc.clone(), on: self.clone() };
        Ok(match self.device.prepare(desc)? {
            Offer::Kernel(kernel) => Offer::Kernel(Box::new(guarded(kernel))),
            declined => declined,
        })
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        self.device.packing(weight)
    }
}

struct GuardedKernel {
    kernel: Box<dyn Kernel>,
    desc: OpDesc,
    on: Guarded,
}

impl GuardedKernel {
    /// Each distinct region of `call`, with its name and use. An output comes before an input
    /// that is the same region, and stands for both.
    fn operands(&self, call: &Launch<'_>) -> Vec<(String, Region, Use<'_>)> {
        let mut operands = Vec::new();
        for (slot, (&region, desc)) in call.outputs().iter().zip(self.desc.outputs()).enumerate() {
            let is_read = self.desc.op().writes_part() || call.inputs().contains(&Some(region));
            operands.push((format!("output {slot}"), region, Use::Output { desc, is_read }));
        }
        for (slot, &region) in call.inputs().iter().enumerate() {
            if let Some(region) = region
                && operands.iter().all(|&(_, known, _)| known != region)
            {
                operands.push((format!("input {slot}"), region, Use::Input));
            }
        }
        operands
    }
}

// SAFETY: The wrapped kernel works on scratch, and only outputs are copied back.
unsafe impl Kernel for GuardedKernel {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let used = KernelUse::new(self.name(), &self.desc);
        self.on.launched.lock().unwrap_or_else(PoisonError::into_inner).insert(used);
        let (device, mut shadows) = (&*self.on.device, Vec::new());
        for (name, region, usage) in self.operands(call) {
            // SAFETY: The region is an operand of this launch, which the caller vouches for.
            shadows.push((name, unsafe { Shadow::cast(device, call, region, usage) }?));
        }
        let moved = |region: Region| {
            let found = shadows.iter().find(|(_, shadow)| shadow.original == region);
            found.map_or(region, |(_, shadow)| shadow.inner)
        };
        let inputs: Vec<_> = call.inputs().iter().map(|input| input.map(moved)).collect();
        let outputs: Vec<_> = call.outputs().iter().copied().map(moved).collect();
        let host_copies: Vec<_> = (0..inputs.len()).map(|slot| call.host_copy(slot)).collect();
        let mut scratch = |bytes| call.scratch(bytes);
        let mut shadowed =
            Launch::new(&inputs, &outputs, &mut scratch).with_host_copies(&host_copies);
        // SAFETY: The shadows have the operands' sizes, alignments and contents, and operands that
        // were one region share one shadow.
        unsafe { self.kernel.launch(&mut shadowed) }?;

        for (name, shadow) in &shadows {
            // SAFETY: The launch that the shadow was cast for is still in progress.
            if let Some(fault) = unsafe { shadow.settle(device) }? {
                self.on.finding.record(format!("the kernel {} {fault} {name}", self.name()));
            }
        }
        Ok(())
    }
}
