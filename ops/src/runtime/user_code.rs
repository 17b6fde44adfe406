//! Guards around a program's own code, which runs while the device is locked.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tensorhal_hal::{Device, Error, ErrorKind, Result};

thread_local! {
    static IS_IN_CUSTOM_CODE: Cell<bool> = const { Cell::new(false) };
}

/// Custom code runs under a device lock, so taking one there would deadlock. The panic ends in
/// [`guarded`], as an error.
#[inline]
pub(super) fn refuse_reentry() {
    assert!(
        !IS_IN_CUSTOM_CODE.get(),
        "only the decomposition of a custom operation may use a Context or read a Tensor"
    );
}

/// Runs `code`, and turns its panic into an error.
pub(crate) fn guarded<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    let was_inside = IS_IN_CUSTOM_CODE.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(code));
    IS_IN_CUSTOM_CODE.set(was_inside);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("with no message");
        Err(Error::new(
            ErrorKind::DeviceFault,
            format_args!("the custom operation's code panicked: {text}"),
        ))
    })
}

pub(crate) fn in_vendor_context(
    device: &dyn Device,
    mut code: impl FnMut() -> Result<()>,
) -> Result<()> {
    match device.interop() {
        Some(interop) => interop.with_context(&mut || guarded(&mut code)),
        None => guarded(code),
    }
}

/// Drops kernels with the vendor's context current, which a custom one may need to unload itself.
pub(crate) fn drop_kernels<T>(device: &dyn Device, kernels: T) {
    let Some(interop) = device.interop() else { return };
    let mut kernels = Some(kernels);
    // Nobody could act on a failure, and the kernels are dropped either way.
    _ = interop.with_context(&mut || {
        kernels = None;
        Ok(())
    });
}
