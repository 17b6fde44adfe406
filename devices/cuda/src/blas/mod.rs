//! Matrix products on cuBLASLt, planned once for each descriptor.
//!
//! cudarc's safe wrapper is not used: it always rounds `f32` to TF32, and repeats the heuristic on
//! every call.

mod descriptors;
mod matrix;
mod product;

use std::ptr::null_mut;

use cudarc::cublaslt::sys::cublasLtHandle_t;
use tensorhal_hal::{ErrorKind, Result};

pub(crate) use matrix::Matrix;
pub(crate) use product::{Epilogue, Problem};

use crate::queue::Bound;
use crate::status::checked;
use crate::sys::lt;

/// The library's handle for one open device. It is dropped with its context bound.
pub(crate) struct Blas(cublasLtHandle_t);

impl Blas {
    /// `None` if the library is missing, or does not start, as when it is newer than the driver.
    pub(crate) fn open(_: &Bound<'_>) -> Result<Option<Self>> {
        let mut handle = null_mut();
        let reason = match lt::probe("libcublasLt.so") {
            Err(reason) => reason,
            // SAFETY: The library has been probed, a context is bound, and the pointer is to a live
            // variable.
            Ok(()) => match unsafe { checked!(lt::cublasLtCreate(&mut handle)) } {
                Ok(()) => return Ok(Some(Self(handle))),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error),
                Err(error) => error.to_string(),
            },
        };
        log::warn!("{reason}, so matrix products on CUDA use a slower kernel");
        Ok(None)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: This is the handle's only owner. A failure leaves nothing to be done.
        unsafe { lt::cublasLtDestroy(self.0) };
    }
}
