//! Device memory and transfers.
//!
//! A small upload is [staged](super::staging) and queued. CANN's other copies act at once, without
//! regard to the stream, so each waits for it first. An upload must too: its block may have come
//! from the pool while queued work still reads the old contents.

use std::ffi::c_void;
use std::ptr::null_mut;

use tensorhal_hal::{Memory, Region, Result};

use super::BoundStream;
use crate::sys::{CopyKind, MemoryKind, PagePolicy, pointer};

impl BoundStream<'_> {
    pub(crate) fn total_memory(&self) -> Result<u64> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: The context is bound, and both pointers are to live variables.
        let status =
            unsafe { (self.cann.runtime.aclrtGetMemInfo)(MemoryKind::HBM, &mut free, &mut total) };
        self.cann.check("aclrtGetMemInfo", status).map(|()| total as u64)
    }

    /// CANN aligns a block to 64 bytes, and adds the slack that its kernels may read beyond it.
    pub(crate) fn alloc(&self, bytes: usize) -> Result<Memory> {
        let mut address = null_mut();
        // SAFETY: The context is bound, and the pointer is to a live variable.
        let status =
            unsafe { (self.cann.runtime.aclrtMalloc)(&mut address, bytes, PagePolicy::HUGE_FIRST) };
        self.cann.check(&format!("aclrtMalloc of {bytes} bytes"), status)?;
        Ok(Memory::new(address.addr() as u64, bytes))
    }

    /// # Safety
    ///
    /// As for [`Device::free`](tensorhal_hal::Device::free).
    pub(crate) unsafe fn free(&self, memory: Memory) -> Result<()> {
        // SAFETY: The caller vouches for the block.
        let status = unsafe { (self.cann.runtime.aclrtFree)(pointer(memory.address())) };
        self.cann.check("aclrtFree", status)
    }

    /// # Safety
    ///
    /// As for [`Device::upload`](tensorhal_hal::Device::upload).
    pub(crate) unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        self.refuse_in_graph("an upload")?;
        // SAFETY: The caller's promise is passed on.
        if unsafe { self.stage_upload(destination, source) }? {
            return Ok(());
        }
        let to = pointer(destination.address());
        let from = source.as_ptr().cast();
        // SAFETY: The caller vouches for the region, which is as long as the slice.
        unsafe { self.copy(to, from, source.len(), CopyKind::TO_DEVICE) }
    }

    /// # Safety
    ///
    /// As for [`Device::download`](tensorhal_hal::Device::download).
    pub(crate) unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        self.refuse_in_graph("a read-back")?;
        let to = destination.as_mut_ptr().cast();
        let from = pointer(source.address());
        // SAFETY: The caller vouches for the region, which is as long as the slice.
        unsafe { self.copy(to, from, destination.len(), CopyKind::TO_HOST) }
    }

    /// # Safety
    ///
    /// Both ranges are valid for `bytes`, on the sides that `kind` says.
    unsafe fn copy(
        &self,
        to: *mut c_void,
        from: *const c_void,
        bytes: usize,
        kind: CopyKind,
    ) -> Result<()> {
        self.wait()?;
        // SAFETY: The caller vouches for the ranges, and no queued work is left to use them.
        let status = unsafe { (self.cann.runtime.aclrtMemcpy)(to, bytes, from, bytes, kind) };
        self.cann.check("aclrtMemcpy", status)
    }
}
