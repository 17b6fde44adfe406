//! Test equipment: a plugin whose device 0 is the CPU. Opening device 1 panics, and so do most
//! methods of device 2. Device 3 allocates whole pages.

mod paged;

pub use paged::PAGED_STREAM;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;

use tensorhal_cpu::CpuDriver;
use tensorhal_hal::*;

export_driver!(Exported);

/// Where Cargo has put this plugin, for a test or benchmark that depends on the crate.
pub fn library_path() -> PathBuf {
    let program = std::env::current_exe().expect("a test knows its own path");
    program.with_file_name(format!("{DLL_PREFIX}exported_cpu{DLL_SUFFIX}"))
}

struct Exported;

impl Driver for Exported {
    fn name(&self) -> &str {
        "exported"
    }

    fn count(&self) -> Result<usize> {
        Ok(4)
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        match index {
            0 => CpuDriver::new().open(0),
            1 => panic!("in open"),
            2 => Ok(Box::new(Panicking(CpuDriver::new().open(0)?))),
            _ => Ok(Box::new(paged::Paged::new(CpuDriver::new().open(0)?))),
        }
    }
}

/// Only its memory works.
struct Panicking(Box<dyn Device>);

// SAFETY: Memory is the CPU's own, and nothing else has any effect.
unsafe impl Device for Panicking {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.0.alloc(bytes)
    }

    unsafe fn free(&self, _: Memory) {
        panic!("in free")
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.0.upload(destination, source) }
    }

    unsafe fn download(&self, _: Region, _: &mut [u8]) -> Result<()> {
        panic!("in download")
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, desc: &OpDesc) -> Result<Offer> {
        assert!(matches!(desc.op(), Op::Unary(_) | Op::Copy), "in prepare");
        Ok(Offer::Kernel(Box::new(PanickingKernel)))
    }

    fn packing(&self, _: &TensorDesc) -> Option<Packing> {
        panic!("in packing")
    }
}

struct PanickingKernel;

// SAFETY: A launch never succeeds, and touches nothing.
unsafe impl Kernel for PanickingKernel {
    fn name(&self) -> &str {
        "panicking"
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        panic!("in launch, with the host copy {:?}", call.host_copy(0))
    }
}

impl Drop for PanickingKernel {
    fn drop(&mut self) {
        panic!("in drop")
    }
}
