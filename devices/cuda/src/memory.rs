//! Device memory, and transfers in the order of the stream.

use std::ptr::{NonNull, null_mut};

use tensorhal_hal::{Memory, Region, Result};

use crate::queue::Bound;
use crate::status::{Check, checked};
use crate::sys::cuda;

/// Copies of the sources of uploads that may not have happened yet. They are in page-locked memory,
/// because the driver may wait for the stream before it copies from any other kind.
#[derive(Default)]
pub(crate) struct Uploads {
    /// Allocated for the first upload.
    buffer: Option<NonNull<u8>>,
    used_bytes: usize,
}

impl Uploads {
    const CAPACITY: usize = 1 << 20;

    /// A copy of `source` that stays until [`clear`](Self::clear), if there is room.
    fn keep(&mut self, _: &Bound<'_>, source: &[u8]) -> Result<Option<*const u8>> {
        if source.len() > Self::CAPACITY - self.used_bytes {
            return Ok(None);
        }
        if self.buffer.is_none() {
            let mut pointer = null_mut();
            // SAFETY: The context is bound, and the pointer is to a live variable.
            unsafe { checked!(cuda::cuMemAllocHost_v2(&mut pointer, Self::CAPACITY)) }?;
            self.buffer = NonNull::new(pointer.cast());
        }
        Ok(self.buffer.map(|buffer| {
            let copy = buffer.as_ptr().wrapping_add(self.used_bytes);
            // SAFETY: The buffer has this much room after the part that queued uploads read.
            unsafe { copy.copy_from_nonoverlapping(source.as_ptr(), source.len()) };
            self.used_bytes += source.len();
            copy.cast_const()
        }))
    }

    /// For when the stream has been waited for.
    pub(crate) fn clear(&mut self) {
        self.used_bytes = 0;
    }

    /// # Safety
    ///
    /// No upload is queued.
    pub(crate) unsafe fn release(&mut self, _: &Bound<'_>) {
        if let Some(buffer) = self.buffer.take() {
            // SAFETY: The caller vouches for it. A failure leaves nothing to be done.
            unsafe { cuda::cuMemFreeHost(buffer.as_ptr().cast()) };
        }
    }
}

impl Bound<'_> {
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

    /// The driver may read the source after it has returned. So a small one is copied and kept
    /// until the next wait, and a large one is waited for.
    ///
    /// # Safety
    ///
    /// As for [`Device::upload`](tensorhal_hal::Device::upload).
    pub(crate) unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        let mut uploads = self.uploads();
        let kept = uploads.keep(self, source)?;
        let to = destination.address();
        let from = kept.unwrap_or(source.as_ptr()).cast();
        // SAFETY: The caller vouches for the region, which is as long as the source.
        unsafe { checked!(cuda::cuMemcpyHtoDAsync_v2(to, from, source.len(), self.stream())) }?;
        drop(uploads);
        if kept.is_some() { Ok(()) } else { self.wait() }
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
            checked!(cuda::cuMemcpyDtoHAsync_v2(to, source.address(), bytes, self.stream()))
        }?;
        self.wait()
    }

    /// # Safety
    ///
    /// The `bytes` at `address` are live, and may be overwritten.
    pub(crate) unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: The caller vouches for the range.
        unsafe { checked!(cuda::cuMemsetD8Async(address, 0, bytes, self.stream())) }
    }
}
