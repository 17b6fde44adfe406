//! The CPU as a [`Device`]. It is synchronous: work is done before a call returns.

use std::ptr;
use std::sync::Arc;

use tensorhal_hal::{
    DType, Device, DeviceInfo, Error, ErrorKind, Format, Fusions, Interop, Memory, Offer, OpDesc,
    Packing, Platform, Region, Result, TensorDesc,
};

use crate::kernels;
use crate::memory::{Heap, pointer_to};
use crate::simd::Isa;
use crate::threads::{Panic, ThreadPool};

pub(crate) struct CpuDevice<S> {
    simd: S,
    info: DeviceInfo,
    heap: Heap,
    threads: Arc<ThreadPool>,
}

impl<S: Isa> CpuDevice<S> {
    pub(crate) fn new(simd: S, threads: usize) -> Self {
        let plural = if threads == 1 { "" } else { "s" };
        let name = format!("{} CPU, {}, {threads} thread{plural}", std::env::consts::ARCH, S::NAME);
        let heap = Heap::new();
        let mut info = DeviceInfo::new(name, kernels::REVISION);
        info.memory_bytes = heap.capacity();
        info.dtypes = DType::ALL.to_vec();
        info.formats = Format::ALL.to_vec();
        info.fusions = Fusions::all();
        Self { simd, info, heap, threads: Arc::new(ThreadPool::new(threads)) }
    }
}

// SAFETY: The heap's blocks are disjoint, aligned and kept until freed. Every call finishes its
// work before it returns, so calls take effect in order.
unsafe impl<S: Isa> Device for CpuDevice<S> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.heap.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        self.heap.free(memory);
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        // SAFETY: The caller vouches for the region, and safe code cannot borrow device memory.
        unsafe { ptr::copy_nonoverlapping(source.as_ptr(), pointer_to(destination), source.len()) };
        Ok(())
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        // SAFETY: As for `upload`.
        unsafe {
            ptr::copy_nonoverlapping(pointer_to(source), destination.as_mut_ptr(), source.bytes())
        };
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, op: &OpDesc) -> Result<Offer> {
        op.validate()?;
        Ok(kernels::prepare(self.simd, op, &self.threads))
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        kernels::packing::<S>(weight)
    }

    fn rows_packed_together(&self) -> Option<usize> {
        Some(S::PANEL_WIDTH)
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }
}

// SAFETY: Addresses are pointers, the heap zeroes its blocks, and kernels keep to their operands'
// elements wherever those lie.
unsafe impl<S: Isa> Interop for CpuDevice<S> {
    fn platform(&self) -> Platform {
        Platform::Host
    }

    fn share_tasks(&self, count: usize, task: &(dyn Fn(usize) + Sync)) -> Result<()> {
        let outcome = self.threads.run(count, count, &|_, tasks| tasks.for_each(task));
        outcome.map_err(|Panic { message }| {
            Error::new(ErrorKind::DeviceFault, format!("a task panicked: {message}"))
        })
    }
}
