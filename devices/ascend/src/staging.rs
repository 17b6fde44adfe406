//! Uploads that do not wait. The bytes go to pinned memory, and the stream copies them from there.
//!
//! That memory is filled from its start, and is free again after any wait. A decoding step waits
//! once for its token, so its inputs never fill it.

use std::ptr::{NonNull, null_mut};

use tensorhal_hal::{Region, Result};

use crate::library::Cann;
use crate::memory::pointer;
use crate::queue::Bound;
use crate::sys::CopyKind;

const CAPACITY_BYTES: usize = 1 << 20;
/// What CANN asks of both addresses of a queued copy.
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub(crate) struct Staging {
    /// It is allocated for the first upload.
    start: Option<NonNull<u8>>,
    used_bytes: usize,
}

impl Staging {
    /// Notes that the stream has done every copy.
    pub(crate) fn clear(&mut self) {
        self.used_bytes = 0;
    }

    /// # Safety
    ///
    /// No queued copy reads it.
    pub(crate) unsafe fn free(&mut self, cann: &Cann) {
        if let Some(start) = self.start.take() {
            // SAFETY: The memory is CANN's, and this was its only owner.
            let status = unsafe { (cann.runtime.aclrtFreeHost)(start.as_ptr().cast()) };
            _ = cann.check("aclrtFreeHost", status);
        }
    }

    /// `None` if the host has no memory to pin.
    fn start(&mut self, cann: &Cann) -> Option<NonNull<u8>> {
        if self.start.is_none() {
            let mut address = null_mut();
            // SAFETY: The pointer is to a live variable.
            let status = unsafe { (cann.runtime.aclrtMallocHost)(&mut address, CAPACITY_BYTES) };
            cann.check("aclrtMallocHost", status).ok()?;
            self.start = NonNull::new(address.cast());
        }
        self.start
    }
}

impl Bound<'_> {
    /// False if it did nothing, because the copy is too large or cannot be queued.
    ///
    /// # Safety
    ///
    /// As for [`Device::upload`](tensorhal_hal::Device::upload).
    pub(crate) unsafe fn queue_upload(&self, destination: Region, source: &[u8]) -> Result<bool> {
        let to = pointer(destination.address());
        let bytes = source.len();
        if bytes > CAPACITY_BYTES || !to.addr().is_multiple_of(ALIGNMENT) {
            return Ok(false);
        }
        let mut backlog = self.queue.backlog();
        let Some(start) = backlog.staging.start(self.cann) else { return Ok(false) };
        if backlog.staging.used_bytes + bytes > CAPACITY_BYTES {
            self.drain(&mut backlog)?;
        }
        let offset = backlog.staging.used_bytes;
        backlog.staging.used_bytes += bytes.next_multiple_of(ALIGNMENT);
        backlog.has_own_work = true;
        let copy = self.cann.runtime.aclrtMemcpyAsync;
        let stream = self.queue.stream;
        // SAFETY: The bytes fit in a part of the pinned memory that no queued copy reads, and that
        // stays as it is until the next wait. The caller vouches for the region.
        let status = unsafe {
            let from = start.add(offset).as_ptr();
            from.copy_from_nonoverlapping(source.as_ptr(), bytes);
            copy(to, bytes, from.cast(), bytes, CopyKind::TO_DEVICE, stream)
        };
        self.cann.check("aclrtMemcpyAsync", status).map(|()| true)
    }
}
