//! Opens a plugin's file and finds its entry point.

use std::error::Error as _;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use libloading::Library;
use tensorhal_hal::abi::ThEntry;

/// The entry point, or why there is none.
///
/// # Safety
///
/// The library's initialisers run, and a symbol named `tensorhal_plugin` must be a [`ThEntry`].
pub(crate) unsafe fn load_entry(path: &Path) -> Result<ThEntry, String> {
    // An absolute path keeps the loader from searching its own folders for a bare file name.
    let path = path.canonicalize().map_err(|error| error.to_string())?;
    if !path.is_file() {
        return Err("expected a shared library, got something that is not a file".to_owned());
    }
    match is_cut(&path) {
        Ok(false) => {}
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.to_string()),
        _ => return Err("expected a shared library, got a file that is cut short".to_owned()),
    }
    // SAFETY: The caller vouches for the library.
    let library = unsafe { open(&path) }.map_err(|error| {
        let cause = error.source().map_or(error.to_string(), ToString::to_string);
        format!("it cannot be loaded as a shared library ({cause})")
    })?;
    // SAFETY: The caller vouches for the symbol's type. It stays valid because of the leak.
    let entry = unsafe { Box::leak(Box::new(library)).get::<ThEntry>("tensorhal_plugin") };
    entry.map(|entry| *entry).map_err(|_| {
        "it is a library but no plugin: it does not export `tensorhal_plugin`".to_owned()
    })
}

/// # Safety
///
/// The library's initialisers run.
unsafe fn open(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: The caller vouches for the library.
    unsafe {
        // Binding lazily would end the process at the first call of a missing function.
        #[cfg(unix)]
        {
            use libloading::os::unix;
            unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_LOCAL).map(Library::from)
        }
        #[cfg(not(unix))]
        Library::new(path)
    }
}

/// Whether a 64-bit little-endian ELF file ends before one of its segments does. The loader would
/// map such a file, and the process would die of a bus error.
fn is_cut(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut number = |offset: u64, bytes: usize| {
        let mut value = [0; 8];
        file.seek(SeekFrom::Start(offset.min(length)))?;
        file.read_exact(&mut value[..bytes]).map(|()| u64::from_le_bytes(value))
    };
    if number(0, 6)? != u64::from_le_bytes(*b"\x7fELF\x02\x01\0\0") {
        return Ok(false);
    }
    let table = number(0x20, 8)?.min(length);
    let entry_bytes = number(0x36, 2)?;
    let entries = number(0x38, 2)?;
    for entry in (0..entries).map(|index| table + index * entry_bytes) {
        let start = number(entry + 0x08, 8)?;
        let bytes = number(entry + 0x20, 8)?;
        if start.saturating_add(bytes) > length {
            return Ok(true);
        }
    }
    Ok(false)
}
