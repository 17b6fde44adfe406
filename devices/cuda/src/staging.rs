//! Page-locked host memory for uploads that do not wait.

use std::ptr::{NonNull, null_mut};

use tensorhal_hal::Result;

use crate::context::BoundContext;
use crate::status::checked;
use crate::sys::cuda;

/// Copies of the sources of uploads that may not have happened yet. They are in page-locked memory,
/// because the driver may wait for the stream before it copies from any other kind.
#[derive(Default)]
pub(crate) struct StagingBuffer {
    /// Allocated for the first upload.
    buffer: Option<NonNull<u8>>,
    used_bytes: usize,
}

impl StagingBuffer {
    const CAPACITY: usize = 1 << 20;

    /// A copy of `source` that stays until [`clear`](Self::clear), if there is room.
    pub(crate) fn stage(
        &mut self,
        _: &BoundContext<'_>,
        source: &[u8],
    ) -> Result<Option<*const u8>> {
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

    /// Makes the whole buffer reusable. The stream must have been waited for.
    pub(crate) fn clear(&mut self) {
        self.used_bytes = 0;
    }

    /// # Safety
    ///
    /// No upload is queued.
    pub(crate) unsafe fn release(&mut self, _: &BoundContext<'_>) {
        if let Some(buffer) = self.buffer.take() {
            // SAFETY: The caller vouches for it. A failure leaves nothing to be done.
            unsafe { cuda::cuMemFreeHost(buffer.as_ptr().cast()) };
        }
    }
}
