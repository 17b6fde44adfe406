//! A device that launches each of another's kernels on guarded copies of the operands.

use std::sync::{Arc, Mutex, PoisonError};

use tensorhal::hal::{Device, Kernel, Launch, Memory, Offer, OpDesc, Packing, Region, TensorDesc};
use tensorhal::{DeviceInfo, Result};

use super::guarded_copy::{GuardedCopy, Use};
use super::rearranged::{copy_to_contiguous, with_outputs_in};
use super::{FirstFault, KernelUse, LaunchOptions, Launched};

/// More than a small case can need. It is then a library's fixed workspace, and slow to fill.
const LARGEST_GUARDED_SCRATCH: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct GuardedDevice {
    pub(super) device: Arc<dyn Device>,
    pub(super) first_fault: FirstFault,
    pub(super) launched: Launched,
    pub(super) options: Arc<Mutex<LaunchOptions>>,
}

// SAFETY: Memory and ordering are the wrapped device's own.
unsafe impl Device for GuardedDevice {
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
    on: GuardedDevice,
}

/// A distinct region of a launch.
struct Operand<'a> {
    /// For the report of a fault.
    name: String,
    region: Region,
    usage: Use<'a>,
}

/// Lends scratch to a launch.
type Allocator<'a> = &'a mut dyn FnMut(usize) -> Result<Region>;

impl GuardedKernel {
    /// An output comes before an input that is the same region, and stands for both.
    fn operands(&self, call: &Launch<'_>) -> Vec<Operand<'_>> {
        let mut operands = Vec::new();
        for (slot, (&region, desc)) in call.outputs().iter().zip(self.desc.outputs()).enumerate() {
            let is_read =
                self.desc.op().writes_part_of(slot) || call.inputs().contains(&Some(region));
            let usage = Use::Output { desc, is_read };
            operands.push(Operand { name: format!("output {slot}"), region, usage });
        }
        for (slot, &region) in call.inputs().iter().enumerate() {
            if let Some(region) = region
                && operands.iter().all(|known| known.region != region)
            {
                operands.push(Operand { name: format!("input {slot}"), region, usage: Use::Input });
            }
        }
        operands
    }

    /// # Safety
    ///
    /// As for [`Kernel::launch`].
    unsafe fn launch_on_copies(&self, call: &mut Launch<'_>, guard_scratch: bool) -> Result<()> {
        let used = KernelUse::new(self.name(), &self.desc);
        self.on.launched.lock().unwrap_or_else(PoisonError::into_inner).insert(used);
        let device = &*self.on.device;
        let mut copies = Vec::new();
        for Operand { name, region, usage } in self.operands(call) {
            // SAFETY: The region is an operand of this launch, which the caller vouches for.
            copies.push((name, unsafe { GuardedCopy::new(device, call, region, usage) }?));
        }
        let copy_of = |region: Region| {
            let found = copies.iter().find(|(_, copy)| copy.original == region);
            found.map_or(region, |(_, copy)| copy.inner)
        };
        let inputs: Vec<_> = call.inputs().iter().map(|input| input.map(copy_of)).collect();
        let outputs: Vec<_> = call.outputs().iter().copied().map(copy_of).collect();
        let host_copies: Vec<_> = (0..inputs.len()).map(|slot| call.host_copy(slot)).collect();
        let launch = |scratch: Allocator<'_>| {
            let mut on_copies =
                Launch::new(&inputs, &outputs, scratch).with_host_copies(&host_copies);
            // SAFETY: The copies have the operands' sizes, alignments and contents, and operands
            // that were one region share one copy.
            unsafe { self.kernel.launch(&mut on_copies) }
        };
        let mut scratch = Vec::new();
        launch(&mut |bytes| call.scratch(bytes).inspect(|&region| scratch.push(region)))?;

        // Nothing may be uploaded from within a launch, so scratch can be guarded only in a second
        // one, when its sizes are known.
        scratch.retain(|region| region.bytes() <= LARGEST_GUARDED_SCRATCH);
        if guard_scratch && !scratch.is_empty() {
            for (_, copy) in &copies {
                // SAFETY: The launch that the copy was made for is still in progress.
                unsafe { copy.reset(device) }?;
            }
            let mut guarded = Vec::new();
            for region in scratch {
                // SAFETY: The region is scratch of this launch.
                let copy = unsafe { GuardedCopy::new(device, call, region, Use::Scratch) }?;
                guarded.push(copy.inner);
                copies.push(("its scratch".to_owned(), copy));
            }
            launch(&mut |bytes| match guarded.iter().position(|region| region.bytes() == bytes) {
                Some(at) => Ok(guarded.remove(at)),
                None => call.scratch(bytes),
            })?;
        }

        for (name, copy) in &copies {
            // SAFETY: The launch that the copy was made for is still in progress.
            if let Some(fault) = unsafe { copy.check_and_copy_back(device) }? {
                self.on.first_fault.record(format!("the kernel {} {fault} {name}", self.name()));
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
        let guard_scratch = false;
        // SAFETY: The inputs are the caller's, and each output is fresh and has its span. Without
        // host copies, this also shows that the kernel can do without them.
        let launched = unsafe {
            other.launch_on_copies(&mut Launch::new(inputs, &outputs, &mut scratch), guard_scratch)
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
            // SAFETY: The source is scratch of this launch, and the output is contiguous, of that
            // shape.
            unsafe { copy_to_contiguous(device, desc, source, output) }?;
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
        let options = *self.on.options.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(desc) = options.outputs.and_then(|layout| with_outputs_in(&self.desc, layout))
            // SAFETY: The caller's promise is passed on, and only the outputs' layout differs.
            && unsafe { self.launch_rearranged(call, desc) }?
        {
            return Ok(());
        }
        // SAFETY: The caller's promise is passed on.
        unsafe { self.launch_on_copies(call, options.guard_scratch) }
    }
}
