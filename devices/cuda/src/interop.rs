//! What other libraries need in order to share the device's memory and its stream.

use std::ptr::{null_mut, without_provenance_mut};

use cudarc::driver::sys::{CUevent_flags, CUstream};
use tensorhal_hal::{Interop, Platform, Result};

use crate::graph::exclude_captures;
use crate::status::checked;
use crate::stream::CudaStream;
use crate::sys::cuda;

// SAFETY: Addresses and the stream are those of the card's primary context. A launch assumes no
// more alignment than its descriptors give, and its kernels touch only the elements that they
// describe.
unsafe impl Interop for CudaStream {
    fn platform(&self) -> Platform {
        Platform::Cuda(self.ordinal)
    }

    fn stream(&self) -> u64 {
        self.handle.addr() as u64
    }

    fn with_context(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _bound = self.bind()?;
        work()
    }

    /// If `stream` is a default-stream handle, it means the default stream of the bound context or
    /// of the calling thread.
    unsafe fn make_stream_wait(&self, stream: u64) -> Result<()> {
        const FLAGS: u32 = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let other: CUstream = without_provenance_mut(stream as usize);
        if other == self.handle {
            return Ok(());
        }
        let bound = self.bind()?;
        let mut event = null_mut();
        // SAFETY: The context is bound, the caller vouches for the stream, and the pointer is to a
        // live variable. A queued wait outlives its event, and a failure to destroy that leaves
        // nothing to be done.
        unsafe {
            checked!(cuda::cuEventCreate(&mut event, FLAGS))?;
            let queued = checked!(cuda::cuEventRecord(event, bound.raw_stream()))
                .and_then(|()| checked!(cuda::cuStreamWaitEvent(other, event, 0)));
            cuda::cuEventDestroy_v2(event);
            queued
        }
    }

    fn wait_for_other_streams(&self) -> Result<()> {
        let _bound = self.bind()?;
        let _excluded = exclude_captures();
        // SAFETY: The context is bound.
        unsafe { checked!(cuda::cuCtxSynchronize()) }
    }
}
