//! Another library's memory has no slack after it, and no more alignment than its descriptor says.
//! The pool's blocks have both, which would hide a kernel that counts on either.

use std::sync::Arc;

use tensorhal::hal::{
    Device, DeviceInfo, Driver, Kernel, Launch, Memory, Offer, OpDesc, Packing, Region, TensorDesc,
};
use tensorhal::{Drivers, Fallback, Result};
use tensorhal_conformance::Kit;
use tensorhal_cuda::CudaDriver;

use crate::on_stand_ins;

struct ExactDriver;

impl Driver for ExactDriver {
    fn name(&self) -> &str {
        "exact"
    }

    fn count(&self) -> Result<usize> {
        CudaDriver::new().count()
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        Ok(Box::new(ExactDevice(CudaDriver::new().open(index)?.into())))
    }
}

/// The CUDA device, but each launch works on copies of its operands that end with their blocks.
struct ExactDevice(Arc<dyn Device>);

// SAFETY: All is passed on to the device inside.
unsafe impl Device for ExactDevice {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.0.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.0.free(memory) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.0.upload(destination, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.0.download(source, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        self.0.packing(weight)
    }

    fn prepare(&self, op: &OpDesc) -> Result<Offer> {
        Ok(match self.0.prepare(op)? {
            Offer::Kernel(kernel) => Offer::Kernel(Box::new(ExactKernel {
                device: self.0.clone(),
                op: op.clone(),
                kernel,
            })),
            declined => declined,
        })
    }
}

struct ExactKernel {
    device: Arc<dyn Device>,
    op: OpDesc,
    kernel: Box<dyn Kernel>,
}

// SAFETY: The kernel inside works on copies, and the outputs are copied back.
unsafe impl Kernel for ExactKernel {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let device = &*self.device;
        let mut blocks = Vec::new();
        let copy = |from: Region, to: Region| {
            let mut bytes = vec![0; from.bytes()];
            // SAFETY: Both regions are live and of this size.
            unsafe { device.download(from, &mut bytes).and_then(|()| device.upload(to, &bytes)) }
        };
        let mut exact = |alignment: usize, bytes: usize| {
            blocks.push(device.alloc(alignment + bytes)?);
            Ok(Region::new(blocks[blocks.len() - 1], alignment, bytes))
        };
        let mut moved = |region: Region, desc: &TensorDesc| {
            exact(desc.alignment(), region.bytes()).and_then(|to| copy(region, to).map(|()| to))
        };
        let inputs = call.inputs().iter().zip(self.op.inputs());
        let inputs = inputs.map(|(region, desc)| {
            region.zip(desc.as_ref()).map(|(region, desc)| moved(region, desc)).transpose()
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = call.outputs().iter().zip(self.op.outputs());
        let outputs =
            outputs.map(|(&region, desc)| moved(region, desc)).collect::<Result<Vec<_>>>()?;

        let mut scratch = |bytes| exact(tensorhal::hal::ALIGNMENT, bytes);
        // SAFETY: The copies are as the caller's regions are, and no work is left when they go.
        unsafe {
            self.kernel.launch(&mut Launch::new(&inputs, &outputs, &mut scratch))?;
            outputs.iter().zip(call.outputs()).try_for_each(|(&from, &to)| copy(from, to))?;
            blocks.into_iter().for_each(|block| device.free(block));
        }
        Ok(())
    }
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn no_kernel_or_product_needs_slack_or_more_alignment_than_it_was_told() {
    on_stand_ins(&[], |_| {
        let mut drivers = Drivers::new();
        drivers.register(ExactDriver).unwrap();
        let kit = Kit::default().with_cases(1).with_fallback(Fallback::Deny);
        let report = kit.check(&drivers, "exact").unwrap();
        assert!(report.conforms(), "{report}");
    });
}
