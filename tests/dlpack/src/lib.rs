//! The few C functions through which `exchange.py` hands tensors to the layer and takes them back.
//!
//! A tensor is a boxed [`Tensor`] on one shared CPU. A call that fails gives null, and leaves its
//! message for [`last_error`].

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use tensorhal::foreign::Dlpack;
use tensorhal::{Context, Result, Tensor};

static CPU: LazyLock<Context> = LazyLock::new(|| tensorhal::open("cpu").expect("there is a CPU"));

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn answer<T>(result: Result<T>) -> Option<T> {
    result.map_err(|error| LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default())).ok()
}

fn kind(is_versioned: bool) -> Dlpack {
    if is_versioned { Dlpack::Versioned } else { Dlpack::Legacy }
}

/// Valid until the next failure on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// # Safety
///
/// As for [`Context::import_dlpack`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn import_tensor(
    record: NonNull<c_void>,
    is_versioned: bool,
) -> Option<Box<Tensor>> {
    // SAFETY: The caller's promise is passed on.
    answer(unsafe { CPU.import_dlpack(record, kind(is_versioned)) }).map(Box::new)
}

/// # Safety
///
/// As for [`Context::export_dlpack`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn export_tensor(tensor: &Tensor, is_versioned: bool) -> *mut c_void {
    // SAFETY: The caller's promise is passed on.
    let record = unsafe { CPU.export_dlpack(tensor, kind(is_versioned), None) };
    answer(record).map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// The transpose of `a · b`, as a view.
#[unsafe(no_mangle)]
pub extern "C" fn transposed_product(a: &Tensor, b: &Tensor) -> Option<Box<Tensor>> {
    answer(CPU.matmul(a, b).and_then(|product| product.transpose(0, 1))).map(Box::new)
}

/// Sets every element to 1, in place, and returns the same tensor.
#[unsafe(no_mangle)]
pub extern "C" fn set_to_one(tensor: &Tensor) -> Option<&Tensor> {
    answer(CPU.fill(tensor, 1.0)).map(|()| tensor)
}

/// Drops a tensor.
#[unsafe(no_mangle)]
pub extern "C" fn release(_tensor: Box<Tensor>) {}

/// The bytes of the pool that tensors hold.
#[unsafe(no_mangle)]
pub extern "C" fn used_bytes() -> usize {
    CPU.memory().used_bytes
}
