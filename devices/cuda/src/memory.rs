//! Device memory, and transfers in the order of the stream.

use tensorhal_hal::{Memory, Region, Result};

use crate::queue::Bound;
use crate::status::{Check, checked};
use crate::sys::cuda;

/// Copies of the sources of uploads that may not have happened yet. They never move.
pub(crate) struct Uploads(Vec<u8>);

impl Uploads {
    const CAPACITY: usize = 1 << 20;

    pub(crate) fn new() -> Self {
        Self(Vec::with_capacity(Self::CAPACITY))
    }

    /// A copy of `source` that stays until [`clear`](Self::clear), if there is room.
    fn keep(&mut self, source: &[u8]) -> Option<*const u8> {
        let start = self.0.len();
        (source.len() <= Self::CAPACITY - start).then(|| {
            self.0.extend_from_slice(source);
            self.0.as_ptr().wrapping_add(start)
        })
    }

    /// For when the stream has been waited for.
    pub(crate) fn clear(&mut self) {
        self.0.clear();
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
        let kept = uploads.keep(source);
        let (to, from) = (destination.address(), kept.unwrap_or(source.as_ptr()).cast());
        // SAFETY: The caller vouches for the region, which is as long as the source.
        unsafe { checked!(cuda::cuMemcpyHtoDAsync_v2(to, from, source.len(), self.stream())) }?;
        drop(uploads);
        if kept.is_some() { Ok(()) } else { self.wait() }
    }

    /// # Safety
    ///
    /// As for [`Device::download`](tensorhal_hal::Device::download).
    pub(crate) unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        let (to, bytes) = (destination.as_mut_ptr().cast(), destination.len());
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
