//! A plugin as a [`Driver`].

use std::path::Path;

use tensorhal_hal::abi::{ThEntry, ThError};
use tensorhal_hal::{Device, Driver, Error, ErrorKind, Result};

use crate::device::PluginDevice;
use crate::library::load_entry;
use crate::table::{Table, read_text, slot};

/// The driver that a plugin exports.
#[derive(Clone, Debug)]
pub struct PluginDriver {
    name: String,
    table: Table,
}

impl PluginDriver {
    /// Loads the shared library at `path`.
    ///
    /// A file that is missing, truncated, not a plugin or built for another ABI is an error.
    ///
    /// # Safety
    ///
    /// This runs the library's code, which must be sound and keep the contract in `tensorhal.h`.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: The caller vouches for the library.
        let loaded = unsafe { load_entry(path).and_then(|entry| Self::start(entry)) };
        loaded.map_err(|cause| {
            Error::new(ErrorKind::DeviceAbsent, format_args!("plugin {}: {cause}", path.display()))
        })
    }

    /// # Safety
    ///
    /// `entry` and its table must keep the contract in `tensorhal.h`.
    unsafe fn start(entry: ThEntry) -> Result<Self, String> {
        let mut error = ThError::default();
        // SAFETY: The caller vouches for the entry point, for its table and for the name in that.
        unsafe {
            let table = entry(&raw mut error);
            if table.is_null() {
                let reason = Some(error.message()).filter(|reason| !reason.is_empty());
                return Err(format!(
                    "it failed to start: {}",
                    reason.as_deref().unwrap_or("it gave no reason")
                ));
            }
            let table = Table::read(table)?;
            Ok(Self { name: read_text(table.0.name).unwrap_or_default(), table })
        }
    }
}

impl Driver for PluginDriver {
    fn name(&self) -> &str {
        &self.name
    }

    fn count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: The driver handle is the table's own, and the other pointers are live.
        ThError::check("count", |error| unsafe {
            slot!(self.table, count)(self.table.0.driver, &raw mut count, error)
        })?;
        Ok(count as usize)
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        // A plugin may trust the index, and this method is safe to call with any.
        let count = self.count()?;
        if index >= count {
            let kind = ErrorKind::DeviceAbsent;
            let expected = format!("a number below {count}");
            return Err(Error::mismatch(kind, "no such device", expected, index));
        }
        Ok(Box::new(PluginDevice::open(self.table, index as u32)?))
    }
}
