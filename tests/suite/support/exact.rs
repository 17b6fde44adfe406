//! The CPU with each operand, and each piece of scratch, in an allocation of exactly its size.
//!
//! The pool rounds blocks up and a view lies inside a larger block, so a memory checker would
//! otherwise miss a kernel that strays by a few bytes.

use std::alloc::{self, Layout};

use tensorhal::hal::*;
use tensorhal::{CpuDriver, Drivers, InstructionSet};

pub(crate) const NAME: &str = "exact";

/// Drivers that have such a device, for each instruction set.
pub(crate) fn each_cpu() -> impl Iterator<Item = Drivers> {
    InstructionSet::available().into_iter().map(|set| {
        let mut drivers = Drivers::new();
        drivers.register(Exact(CpuDriver::new().with_instruction_set(set))).unwrap();
        drivers
    })
}

/// The CPU's driver or device.
struct Exact<T>(T);

impl Driver for Exact<CpuDriver> {
    fn name(&self) -> &str {
        NAME
    }

    fn count(&self) -> Result<usize> {
        self.0.count()
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        Ok(Box::new(Exact(self.0.open(index)?)))
    }
}

// SAFETY: Memory and ordering are the CPU's own.
unsafe impl Device for Exact<Box<dyn Device>> {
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

    fn prepare(&self, desc: &OpDesc) -> Result<Offer> {
        Ok(match self.0.prepare(desc)? {
            Offer::Kernel(kernel) => Offer::Kernel(Box::new(ExactKernel(kernel))),
            declined => declined,
        })
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        self.0.packing(weight)
    }
}

struct ExactKernel(Box<dyn Kernel>);

// SAFETY: The CPU's kernel works on copies, and only its outputs are copied back.
unsafe impl Kernel for ExactKernel {
    fn name(&self) -> &str {
        self.0.name()
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let mut blocks = Vec::new();
        let mut allocate = |bytes| {
            blocks.push(Allocation::new(bytes));
            blocks[blocks.len() - 1].region()
        };
        // SAFETY: The caller vouches for the operands. Each copy is live, as long and as aligned.
        unsafe {
            let mut copy_of = |operand: Region| copy(operand, allocate(operand.bytes()));
            let inputs: Vec<_> =
                call.inputs().iter().map(|input| input.map(&mut copy_of)).collect();
            let outputs: Vec<_> = call.outputs().iter().copied().map(copy_of).collect();
            self.0.launch(&mut Launch::new(&inputs, &outputs, &mut |bytes| Ok(allocate(bytes))))?;
            for (&written, &output) in outputs.iter().zip(call.outputs()) {
                copy(written, output);
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// Both regions are live, equally long and apart.
unsafe fn copy(source: Region, destination: Region) -> Region {
    let [from, to] = [source, destination]
        .map(|region| std::ptr::with_exposed_provenance_mut::<u8>(region.address() as usize));
    // SAFETY: The caller vouches for both, and the CPU's addresses are the host's.
    unsafe { to.copy_from_nonoverlapping(from, source.bytes()) };
    destination
}

struct Allocation {
    start: *mut u8,
    layout: Layout,
}

impl Allocation {
    fn new(bytes: usize) -> Self {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).unwrap();
        // SAFETY: The size is not zero.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        assert!(!start.is_null());
        Self { start, layout }
    }

    fn region(&self) -> Region {
        let bytes = self.layout.size();
        Region::new(Memory::new(self.start.expose_provenance() as u64, bytes), 0, bytes)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start, self.layout) }
    }
}
