//! Turns Vulkan's results into errors that say what to do.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ash::prelude::VkResult;
use ash::vk;
use tensorhal_hal::{Error, ErrorKind, Result};

pub(crate) trait Check<T> {
    /// Names the `function` in the error if it failed.
    fn check(self, function: impl Display) -> Result<T>;
}

impl<T> Check<T> for VkResult<T> {
    fn check(self, function: impl Display) -> Result<T> {
        self.map_err(|status| {
            let (kind, hint) = diagnose(status);
            Error::new(kind, format_args!("{function} failed{hint}"))
                .with_vendor(status.as_raw().into(), status)
        })
    }
}

/// The kind of a failure, and the end of its message.
fn diagnose(status: vk::Result) -> (ErrorKind, &'static str) {
    match status {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_TOO_MANY_OBJECTS => {
            (ErrorKind::OutOfMemory, ": the device is out of memory")
        }
        vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
            (ErrorKind::OutOfMemory, ": the host is out of memory")
        }
        vk::Result::ERROR_DEVICE_LOST => (
            ErrorKind::DeviceFault,
            ": the device was lost, and its tensors with it; open it again",
        ),
        _ => (ErrorKind::DeviceFault, ""),
    }
}

/// There is no device to use, for this reason.
pub(crate) fn absent(reason: impl Display) -> Error {
    Error::new(ErrorKind::DeviceAbsent, reason)
}

/// What these locks guard stays usable after a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
