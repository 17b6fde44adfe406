//! Turns the status codes of NVIDIA's libraries into errors that say what to do.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::ptr::{null, null_mut};

use cudarc::cublaslt::sys::cublasStatus_t::*;
use cudarc::driver::sys::CUresult::*;
use cudarc::nccl::sys::ncclResult_t::{ncclInProgress, ncclSuccess};
use tensorhal_hal::{Error, ErrorKind, Result};

use crate::sys::{cuda, lt, nccl};

/// Calls a function of one of them, and names it in the error if it fails.
macro_rules! checked {
    ($library:ident::$function:ident($($argument:expr),* $(,)?)) => {
        $crate::status::Check::check($library::$function($($argument),*), stringify!($function))
    };
}
pub(crate) use checked;

pub(crate) trait Check {
    fn check(self, function: &str) -> Result<()>;
}

impl Check for cuda::Status {
    fn check(self, function: &str) -> Result<()> {
        if self.is(CUDA_SUCCESS) {
            return Ok(());
        }
        let (kind, hint) = diagnose(self);
        let mut name = null();
        let mut description = null();
        // SAFETY: The driver has been loaded, as it gave this status. Its strings are static, and
        // for a code that it does not know it leaves null.
        let message = unsafe {
            cuda::cuGetErrorName(self, &mut name);
            cuda::cuGetErrorString(self, &mut description);
            format!("{}, {}", text(name), text(description))
        };
        let error = Error::new(kind, format_args!("{function} failed{hint}"));
        Err(error.with_vendor(self.0.into(), message))
    }
}

/// The kind of a failure, and the end of its message.
fn diagnose(status: cuda::Status) -> (ErrorKind, &'static str) {
    let kernel_faults = [
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_LAUNCH_FAILED,
    ];
    if status.is(CUDA_ERROR_OUT_OF_MEMORY) {
        (ErrorKind::OutOfMemory, ": the device is out of memory")
    } else if status.is(CUDA_ERROR_NO_DEVICE) {
        (ErrorKind::DeviceAbsent, ": no GPU was found; see nvidia-smi and CUDA_VISIBLE_DEVICES")
    } else if status.is(CUDA_ERROR_STUB_LIBRARY) {
        (ErrorKind::DeviceAbsent, ": a toolkit's stub of libcuda.so is on the library path")
    } else if kernel_faults.into_iter().any(|fault| status.is(fault)) {
        let hint = ": a kernel faulted, which makes the device unusable in this process; \
                    Context::with_blocking or --blocking shows which";
        (ErrorKind::DeviceFault, hint)
    } else {
        (ErrorKind::DeviceFault, "")
    }
}

impl Check for lt::Status {
    fn check(self, function: &str) -> Result<()> {
        let kind = if self.is(CUBLAS_STATUS_SUCCESS) {
            return Ok(());
        } else if self.is(CUBLAS_STATUS_ALLOC_FAILED) {
            ErrorKind::OutOfMemory
        } else if self.is(CUBLAS_STATUS_NOT_SUPPORTED) || self.is(CUBLAS_STATUS_INVALID_VALUE) {
            // Some releases call a valid product invalid, such as one with a single row.
            ErrorKind::Unsupported
        } else {
            ErrorKind::DeviceFault
        };
        // SAFETY: cuBLASLt has been loaded, as it gave this status, and its strings are static.
        let message = unsafe { text(lt::cublasLtGetStatusString(self)) };
        Err(Error::new(kind, format_args!("{function} failed")).with_vendor(self.0.into(), message))
    }
}

impl Check for nccl::Status {
    /// A call that is still in progress has not failed.
    fn check(self, function: &str) -> Result<()> {
        if self.is(ncclSuccess) || self.is(ncclInProgress) {
            return Ok(());
        }
        // SAFETY: NCCL has been loaded, as it gave this status, and keeps its strings.
        let message = unsafe {
            let details = text(nccl::ncclGetLastError(null_mut()));
            format!("{}; {details}", text(nccl::ncclGetErrorString(self)))
        };
        let error = Error::new(ErrorKind::DeviceFault, format_args!("{function} failed"));
        Err(error.with_vendor(self.0.into(), message.trim_end_matches([';', ' ', '\n'])))
    }
}

/// There is no device to use, for this reason.
pub(crate) fn absent(reason: impl Display) -> Error {
    Error::new(ErrorKind::DeviceAbsent, reason)
}

/// # Safety
///
/// `pointer` is null or points to a terminated string.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: The caller vouches for a pointer that is not null.
    let text = if pointer.is_null() { c"unknown" } else { unsafe { CStr::from_ptr(pointer) } };
    text.to_string_lossy().into_owned()
}
