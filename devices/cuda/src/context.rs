//! A card's primary context, which other libraries in the process share.

use std::marker::PhantomData;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUcontext, CUdevice};
use tensorhal_hal::Result;

use crate::status::checked;
use crate::sys::cuda;

/// One reference to the context, which is released on drop.
pub(crate) struct PrimaryContext {
    pub(crate) device: CUdevice,
    handle: CUcontext,
}

impl PrimaryContext {
    /// # Safety
    ///
    /// The driver has been loaded and started, and `device` came from it.
    pub(crate) unsafe fn retain(device: CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: The caller vouches for the driver, and the pointer is to a live variable.
        unsafe { checked!(cuda::cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        Ok(Self { device, handle })
    }

    /// Makes the context current until the result is dropped. The thread then has its own context
    /// back, which another library may be relying on to choose its card.
    pub(crate) fn bind(&self) -> Result<BoundContext<'_>> {
        // SAFETY: The context is retained for as long as `self` lives.
        unsafe { checked!(cuda::cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(BoundContext(PhantomData))
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // SAFETY: This releases its own reference, once. A failure leaves nothing to be done.
        unsafe { cuda::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// Proof that a context is current on this thread. It is neither `Send` nor `Sync`.
pub(crate) struct BoundContext<'a>(PhantomData<&'a PrimaryContext>);

impl Drop for BoundContext<'_> {
    fn drop(&mut self) {
        let mut popped = null_mut();
        // SAFETY: This thread pushed the context. A failure leaves nothing to be done.
        unsafe { cuda::cuCtxPopCurrent_v2(&mut popped) };
    }
}
