//! Presents a Rust driver as a C table.

mod device;
mod handle;
mod recording;
mod slots;

use std::ffi::CString;
use std::ptr;
use std::sync::OnceLock;

use super::failure::catch_panics;
use super::*;
use crate::{Driver, Error};

/// Makes a `cdylib` crate a plugin, by exporting the [`Driver`] that the expression gives.
///
/// The expression is evaluated once, when the plugin is first loaded. A panic in it, or in any
/// method, reaches the program as an error, unless the plugin is built with `panic = "abort"`.
///
/// ```
/// # use tensorhal_hal::*;
/// struct Accelerator;
///
/// impl Driver for Accelerator {
///     fn name(&self) -> &str {
///         "accel"
///     }
///     fn count(&self) -> Result<usize> {
///         Err(Error::new(ErrorKind::DeviceAbsent, "no card is plugged in"))
///     }
///     fn open(&self, _index: usize) -> Result<Box<dyn Device>> {
///         Err(Error::new(ErrorKind::DeviceAbsent, "no card is plugged in"))
///     }
/// }
///
/// tensorhal_hal::export_driver!(Accelerator);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export_driver {
    ($driver:expr) => {
        /// The entry point of this tensorhal plugin.
        ///
        /// # Safety
        ///
        /// `error` is null or points to a writable record.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn tensorhal_plugin(
            error: *mut $crate::abi::ThError,
        ) -> *const $crate::abi::ThPlugin {
            static EXPORTED: $crate::abi::Exported = $crate::abi::Exported::new();
            let make = || ::std::boxed::Box::new($driver) as ::std::boxed::Box<dyn $crate::Driver>;
            // SAFETY: The caller vouches for the record.
            unsafe { EXPORTED.table(make, error) }
        }
    };
}

/// The state behind one use of [`export_driver!`].
#[derive(Default)]
pub struct Exported(OnceLock<Result<Table, Error>>);

struct Table(ThPlugin);

// SAFETY: Its pointers lead to a name that is never written, and to a driver that is `Sync`.
unsafe impl Sync for Table {}
// SAFETY: Both are leaked, so no thread ever drops them.
unsafe impl Send for Table {}

impl Exported {
    /// No driver has been made yet.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The table of the driver that `make` gave on the first call, or null if that panicked.
    ///
    /// # Safety
    ///
    /// `error` is null or points to a writable record.
    pub unsafe fn table(
        &'static self,
        make: impl FnOnce() -> Box<dyn Driver>,
        error: *mut ThError,
    ) -> *const ThPlugin {
        match self.0.get_or_init(|| catch_panics(|| Table(slots::table_for(make())))) {
            Ok(Table(table)) => table,
            Err(failure) => {
                // SAFETY: The caller vouches for the record.
                unsafe { ThError::answer(error, || Err(failure.clone())) };
                ptr::null()
            }
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_while_the_driver_is_made_gives_no_table_and_the_reason() {
        static EXPORTED: Exported = Exported::new();
        let mut error = ThError::default();
        // SAFETY: The record is live.
        let table = unsafe { EXPORTED.table(|| panic!("no licence"), &raw mut error) };
        assert_eq!((table, &*error.message()), (ptr::null(), "the plugin panicked: no licence"));
    }
}
