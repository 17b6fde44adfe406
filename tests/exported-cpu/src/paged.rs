//! A device that rounds its blocks up, and objects if it is later told another size for one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tensorhal_hal::*;

const PAGE_BYTES: usize = 4096;
/// What the paged device calls its queue.
pub const PAGED_STREAM: u64 = 0x5eed_0000_0001;

pub(crate) struct Paged {
    cpu: Box<dyn Device>,
    was_misinformed: AtomicBool,
}

impl Paged {
    pub(crate) fn new(cpu: Box<dyn Device>) -> Self {
        Self { cpu, was_misinformed: AtomicBool::new(false) }
    }

    fn check(&self, memory: Memory) {
        self.was_misinformed.fetch_or(!memory.bytes().is_multiple_of(PAGE_BYTES), Relaxed);
    }
}

// SAFETY: Memory is the CPU's own, and there are no kernels.
unsafe impl Device for Paged {
    fn info(&self) -> &DeviceInfo {
        self.cpu.info()
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.cpu.alloc(bytes.next_multiple_of(PAGE_BYTES))
    }

    unsafe fn free(&self, memory: Memory) {
        self.check(memory);
        // SAFETY: The caller's promise is passed on.
        unsafe { self.cpu.free(memory) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        self.check(destination.memory());
        // SAFETY: The caller's promise is passed on.
        unsafe { self.cpu.upload(destination, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        self.check(source.memory());
        // SAFETY: The caller's promise is passed on.
        unsafe { self.cpu.download(source, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        if self.was_misinformed.load(Relaxed) {
            return Err(Error::new(ErrorKind::DeviceFault, "a block came back with another size"));
        }
        Ok(())
    }

    fn prepare(&self, _: &OpDesc) -> Result<Offer> {
        Ok(Offer::Declined("it has only memory".to_owned()))
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }
}

// SAFETY: This platform promises nothing.
unsafe impl Interop for Paged {
    fn platform(&self) -> Platform {
        Platform::Other
    }

    fn stream(&self) -> u64 {
        PAGED_STREAM
    }
}
