//! A device that launches each of another's kernels on shadows of the operands.

use std::sync::{Arc, Mutex, PoisonError};

use tensorhal::hal::{Device, Kernel, Launch, Memory, Offer, OpDesc, Packing, Region, TensorDesc};
use tensorhal::{DeviceInfo, Result};

use super::rearranged::{collect, with_outputs_in};
use super::shadow::{Shadow, Use};
use super::{Demands, Finding, KernelUse, Launched};

/// More than a small case can need. It is then a library's fixed workspace, and slow to fill.
const LARGEST_GUARDED_SCRATCH: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Guarded {
    pub(super) device: Arc<dyn Device>,
    pub(super) finding: Finding,
    pub(super) launched: Launched,
    pub(super) demands: Arc<Mutex<Demands>>,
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
            let is_read =
                self.desc.op().writes_part_of(slot) || call.inputs().contains(&Some(region));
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

    /// # Safety
    ///
    /// As for [`Kernel::launch`].
    unsafe fn launch_on_shadows(&self, call: &mut Launch<'_>, guard_scratch: bool) -> Result<()> {
        let used = KernelUse::new(self.name(), &self.desc);
        self.on.launched.lock().unwrap_or_else(PoisonError::into_inner).insert(used);
        let device = &*self.on.device;
        let mut shadows = Vec::new();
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
        let launch = |scratch: &mut dyn FnMut(usize) -> Result<Region>| {
            let mut shadowed =
                Launch::new(&inputs, &outputs, scratch).with_host_copies(&host_copies);
            // SAFETY: The shadows have the operands' sizes, alignments and contents, and operands
            // that were one region share one shadow.
            unsafe { self.kernel.launch(&mut shadowed) }
        };
        let mut asked = Vec::new();
        launch(&mut |bytes| call.scratch(bytes).inspect(|&region| asked.push(region)))?;

        // Nothing may be uploaded from within a launch, so scratch can be guarded only in a second
        // one, when its sizes are known.
        asked.retain(|region| region.bytes() <= LARGEST_GUARDED_SCRATCH);
        if guard_scratch && !asked.is_empty() {
            for (_, shadow) in &shadows {
                // SAFETY: The launch that the shadow was cast for is still in progress.
                unsafe { shadow.reset(device) }?;
            }
            let mut ready = Vec::new();
            for region in asked {
                // SAFETY: The region is scratch of this launch.
                let shadow = unsafe { Shadow::cast(device, call, region, Use::Scratch) }?;
                ready.push((region.bytes(), shadow.inner));
                shadows.push(("its scratch".to_owned(), shadow));
            }
            launch(&mut |bytes| match ready.iter().position(|&(size, _)| size == bytes) {
                Some(at) => Ok(ready.remove(at).1),
                None => call.scratch(bytes),
            })?;
        }

        for (name, shadow) in &shadows {
            // SAFETY: The launch that the shadow was cast for is still in progress.
            if let Some(fault) = unsafe { shadow.settle(device) }? {
                self.on.finding.record(format!("the kernel {} {fault} {name}", self.name()));
            }
        }
        Ok(())
    }

    /// Has the device write the outputs as `desc` lays them out, and says whether it would.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`]. `desc` is the kernel's own, but for the layout of its outputs.
    unsafe fn launch_rearranged(&self, call: &mut Launch<'_>, desc: OpDesc) -> Result<bool> {
        let device = &*self.on.device;
        let Offer::Kernel(kernel) = device.prepare(&desc)? else { return Ok(false) };
        let mut outputs = Vec::new();
        for output in desc.outputs() {
            let region = call.scratch(output.span_bytes())?;
            // SAFETY: The scratch is live, and as long as the bytes.
            unsafe { device.upload(region, &vec![0; region.bytes()]) }?;
            outputs.push(region);
        }
        let other = Self { kernel, desc, on: self.on.clone() };
        let inputs = call.inputs();
        let mut scratch = |bytes| call.scratch(bytes);
        // SAFETY: The inputs are the caller's, and each output is fresh and has its span. Without
        // host copies, this also shows that the kernel can do without them.
        let launched = unsafe {
            other.launch_on_shadows(&mut Launch::new(inputs, &outputs, &mut scratch), false)
        };
        // The other kernel is about to be dropped, and must have no work queued.
        device.synchronize()?;
        if launched.as_ref().is_err_and(|error| error.is_refusal()) {
            return Ok(false);
        }
        launched?;
        for ((desc, source), &output) in
            other.desc.outputs().iter().zip(outputs).zip(call.outputs())
        {
            // SAFETY: The source is scratch of this launch, and the output is its contiguous twin.
            unsafe { collect(device, desc, source, output) }?;
        }
        Ok(true)
    }
}

// SAFETY: The wrapped kernel works on scratch, and only outputs are copied back.
unsafe impl Kernel for GuardedKernel {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let demands = *self.on.demands.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(desc) = demands.outputs.and_then(|layout| with_outputs_in(&self.desc, layout))
            // SAFETY: The caller's promise is passed on, and only the outputs' layout differs.
            && unsafe { self.launch_rearranged(call, desc) }?
        {
            return Ok(());
        }
        // SAFETY: The caller's promise is passed on.
        unsafe { self.launch_on_shadows(call, demands.guard_scratch) }
    }
}
