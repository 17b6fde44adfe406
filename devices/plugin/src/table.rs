//! Reads a plugin's table, which may be older or newer than ours.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;
use std::ptr;

use tensorhal_hal::abi::{TH_ABI_VERSION, ThPlugin};

/// Everything before the first optional slot.
const MIN_TABLE_BYTES: usize = offset_of!(ThPlugin, kernel_name);

/// A copy of a plugin's table in which every required slot is set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Table(pub(crate) ThPlugin);

// SAFETY: The interface lets any thread call a plugin.
unsafe impl Send for Table {}
// SAFETY: It also lets the driver, and different devices, be used at the same time.
unsafe impl Sync for Table {}

/// A required slot of a [`Table`].
macro_rules! slot {
    ($table:expr, $slot:ident) => {
        $table.0.$slot.expect("required slots are checked when a table is read")
    };
}
pub(crate) use slot;

impl Table {
    /// # Safety
    ///
    /// `source` must point to a size and a version, and to as many bytes as that size says.
    pub(crate) unsafe fn read(source: *const ThPlugin) -> Result<Self, String> {
        // SAFETY: Every version of the table starts with its size and its version.
        let [size, version] = unsafe { source.cast::<[u32; 2]>().read() };
        if version != TH_ABI_VERSION {
            return Err(format!(
                "incompatible ABI: expected version {TH_ABI_VERSION}, got {version}"
            ));
        }
        if (size as usize) < MIN_TABLE_BYTES {
            return Err(format!(
                "incompatible ABI: expected a table of at least {MIN_TABLE_BYTES} bytes, got {size}"
            ));
        }
        // Only whole slots are copied. Those that an older table lacks stay null.
        let bytes = size_of::<ThPlugin>().min(size as usize - size as usize % size_of::<usize>());
        let mut table = ThPlugin::default();
        // SAFETY: Both records have that many bytes, and any bytes are a valid table.
        unsafe { ptr::copy_nonoverlapping(source.cast::<u8>(), (&raw mut table).cast(), bytes) };

        let required = [
            ("name", !table.name.is_null()),
            ("count", table.count.is_some()),
            ("open", table.open.is_some()),
            ("close", table.close.is_some()),
            ("info", table.info.is_some()),
            ("alloc", table.alloc.is_some()),
            ("free", table.free.is_some()),
            ("upload", table.upload.is_some()),
            ("download", table.download.is_some()),
            ("synchronize", table.synchronize.is_some()),
            ("prepare", table.prepare.is_some()),
            ("launch", table.launch.is_some()),
            ("release_kernel", table.release_kernel.is_some()),
        ];
        match required.into_iter().find(|(_, is_set)| !is_set) {
            Some((slot, _)) => Err(format!("its table lacks the required slot `{slot}`")),
            None => Ok(Self(table)),
        }
    }
}

/// # Safety
///
/// `text` is null or ends at a NUL.
pub(crate) unsafe fn read_text(text: *const c_char) -> Option<String> {
    // SAFETY: The caller vouches for the text.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
