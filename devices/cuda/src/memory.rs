//! Device memory, and transfers in the order of the stream.

use tensorhal_hal::{Memory, Region, Result};

use crate::status::{Check, checked};
use crate::stream::BoundStream;
use crate::sys::cuda;

impl BoundStream<'_> {
    pub(crate) fn alloc(&self, bytes: usize) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: The context is bound, and the pointer is to a live variable.
        let status = unsafe { cuda::cuMemAlloc_v2(&mut address, bytes) };
        status.check(&format!("cuMemAlloc of {bytes} bytes"))?;
        Ok(Memory::new(address, bytes))
    }

    /// # Safety
    ///
    /// As for [`Device::free`](tensorhal_hal::Device::free).
    pub(crate) unsafe fn free(&self, memory: Memory) -> Result<()> {
        // SAFETY: The caller vouches for the block.
        unsafe { checked!(cuda::cuMemFree_v2(memory.address())) }
    }

    /// The driver may read the source after it has returned. So a small one is staged until the
    /// next wait, and a large one is waited for.
    ///
    /// # Safety
    ///
    /// As for [`Device::upload`](tensorhal_hal::Device::upload).
    pub(crate) unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        let mut staging = self.staging();
        let staged = staging.stage(&self.context, source)?;
        let to = destination.address();
        let from = staged.unwrap_or(source.as_ptr()).cast();
        // SAFETY: The caller vouches for the region, which is as long as the source.
        unsafe { checked!(cuda::cuMemcpyHtoDAsync_v2(to, from, source.len(), self.raw_stream())) }?;
        drop(staging);
        if staged.is_some() { Ok(()) } else { self.wait() }
    }

    /// # Safety
    ///
    /// As for [`Device::download`](tensorhal_hal::Device::download).
    pub(crate) unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        let to = destination.as_mut_ptr().cast();
        let bytes = destination.len();
        // SAFETY: The caller vouches for the region, which is as long as the slice. The slice stays
        // borrowed until the copy has been waited for.
        unsafe {
            checked!(cuda::cuMemcpyDtoHAsync_v2(to, source.address(), bytes, self.raw_stream()))
        }?;
        self.wait()
    }

    /// # Safety
    ///
    /// The `bytes` at `address` are live, and may be overwritten.
    pub(crate) unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: The caller vouches for the range.
        unsafe { checked!(cuda::cuMemsetD8Async(address, 0, bytes, self.raw_stream())) }
    }
}
