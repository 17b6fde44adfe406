//! Uploads that do not wait. The bytes go to pinned memory, and the stream copies them from there.
//!
//! That memory is filled from its start, and is free again after any wait. A decoding step waits
//! once for its token, so its inputs never fill it.

use std::ptr::{NonNull, null_mut};

use tensorhal_hal::{Region, Result};

use super::BoundStream;
use crate::library::Cann;
use crate::sys::{CopyKind, pointer};

const CAPACITY_BYTES: usize = 1 << 20;
/// What CANN asks of both addresses of a queued copy.
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub(super) struct Staging {
    /// It is allocated for the first upload.
    start: Option<NonNull<u8>>,
    used_bytes: usize,
}

impl Staging {
    /// Makes the whole buffer reusable. The stream must have been waited for.
    pub(super) fn clear(&mut self) {
        self.used_bytes = 0;
    }

    /// # Safety
    ///
    /// No queued copy reads it.
    pub(super) unsafe fn free(&mut self, cann: &Cann) {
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

impl BoundStream<'_> {
    /// False if it did nothing, because the copy is too large or cannot be queued.
    ///
    /// # Safety
    ///
    /// As for [`Device::upload`](tensorhal_hal::Device::upload).
    pub(super) unsafe fn stage_upload(&self, destination: Region, source: &[u8]) -> Result<bool> {
        let to = pointer(destination.address());
        let bytes = source.len();
        if bytes > CAPACITY_BYTES || !to.addr().is_multiple_of(ALIGNMENT) {
            return Ok(false);
        }
        let mut state = self.stream.state();
        let Some(start) = state.staging.start(self.cann) else { return Ok(false) };
        if state.staging.used_bytes + bytes > CAPACITY_BYTES {
            self.drain(&mut state)?;
        }
        let offset = state.staging.used_bytes;
        state.staging.used_bytes += bytes.next_multiple_of(ALIGNMENT);
        state.has_pending_work = true;
        let copy = self.cann.runtime.aclrtMemcpyAsync;
        let raw_stream = self.stream.handle;
        // SAFETY: The bytes fit in a part of the pinned memory that no queued copy reads, and that
        // stays as it is until the next wait. The caller vouches for the region.
        let status = unsafe {
            let from = start.add(offset).as_ptr();
            from.copy_from_nonoverlapping(source.as_ptr(), bytes);
            copy(to, bytes, from.cast(), bytes, CopyKind::TO_DEVICE, raw_stream)
        };
        self.cann.check("aclrtMemcpyAsync", status).map(|()| true)
    }
}
