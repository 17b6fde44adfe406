//! The exported C functions.
//!
//! Each has the contract that `cublasLt.h` gives it, which is also its safety contract. Opaque
//! pointers arrive as [`Handle`]s, device pointers as `u64`, and results leave through [`Out`].

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod descriptors;
mod matmul;

use std::ffi::c_char;
use std::mem::MaybeUninit;

use stand_in_cuda_bridge::{BlasQuirks, Fault, Object};

use crate::error::{Driver, Error, Result, Status, call, driver, releasing_call};
use crate::registry::{Handle, Registry};

/// The context that each handle was created in.
static HANDLES: Registry<Handle> = Registry::new(Object::BlasHandle);

/// A pointer to where a result goes.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Stores a result, which is not made if it has nowhere to go.
fn give<T>(out: Out<'_, T>, make: impl FnOnce() -> Result<T>) -> Result {
    out.ok_or_else(|| Error::invalid("the result pointer is null"))?.write(make()?);
    Ok(())
}

fn wrong_context(message: &str) -> Error {
    Error::new(Status::NOT_INITIALIZED, Fault::Context, message)
}

/// The context of a handle, which must be the calling thread's.
fn context_of(driver: Driver, handle: Handle) -> Result<Handle> {
    let context =
        HANDLES.get(handle).map_err(|it| Error { status: Status::NOT_INITIALIZED, ..it })?;
    let bound = context == (driver.current_context)();
    bound.then_some(context).ok_or_else(|| wrong_context("the handle's context is not bound"))
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtCreate(handle: Out<Handle>) -> Status {
    call("cublasLtCreate", |driver| match (driver.current_context)() {
        0 => Err(wrong_context("no context is bound to this thread")),
        context => give(handle, || Ok(HANDLES.create(driver, context))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtDestroy(handle: Handle) -> Status {
    releasing_call("cublasLtDestroy", |driver| {
        context_of(driver, handle)?;
        HANDLES.destroy(driver, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    driver().map_or(BlasQuirks::NONE, |driver| (driver.blas_quirks)()).version
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusString(status: Status) -> *const c_char {
    status.meaning().as_ptr()
}
