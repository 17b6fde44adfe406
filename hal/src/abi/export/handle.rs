//! Rust objects as the handles that C holds.
//!
//! The unsafe functions share one contract: the handle came from [`into_handle`] for that type, and
//! is still live.

#![allow(clippy::missing_safety_doc, reason = "the module states the one contract")]

use std::ffi::{CString, c_void};

use super::device::ExportedDevice;
use crate::abi::failure::catch_panics;

/// A driver, device, kernel or recording, with the name that C is given a pointer to.
pub(super) struct Named<T> {
    pub(super) object: T,
    pub(super) name: CString,
}

pub(super) fn into_handle<T>(name: CString, object: T) -> *mut c_void {
    Box::into_raw(Box::new(Named { object, name })).cast()
}

pub(super) unsafe fn named<'a, T>(handle: *mut c_void) -> &'a Named<T> {
    // SAFETY: The handle came from `into_handle`, for this type.
    unsafe { &*handle.cast::<Named<T>>() }
}

pub(super) unsafe fn exported<'a>(handle: *mut c_void) -> &'a ExportedDevice {
    // SAFETY: The module's contract.
    unsafe { &named(handle).object }
}

pub(super) unsafe extern "C" fn release<T>(handle: *mut c_void) {
    // SAFETY: The handle came from `into_handle`, for this type, and is not used again.
    let object = unsafe { Box::from_raw(handle.cast::<Named<T>>()) };
    // The slot cannot fail, and the panic hook has already reported a panic.
    let _ = catch_panics(|| drop(object));
}
