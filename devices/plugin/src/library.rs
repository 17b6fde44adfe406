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
    match is_truncated(&path) {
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

/// A little-endian field of an ELF header, in bytes from the start of that header.
#[derive(Clone, Copy)]
struct ElfField {
    offset: u64,
    bytes: usize,
}

// Fields of the file header, `Elf64_Ehdr`.
/// The start of `e_ident`: the magic number, the class and the byte order.
const E_IDENT: ElfField = ElfField { offset: 0, bytes: 6 };
/// Where the table of program headers starts in the file.
const E_PHOFF: ElfField = ElfField { offset: 0x20, bytes: 8 };
/// The size of a program header.
const E_PHENTSIZE: ElfField = ElfField { offset: 0x36, bytes: 2 };
/// The number of program headers.
const E_PHNUM: ElfField = ElfField { offset: 0x38, bytes: 2 };

// Fields of a program header, `Elf64_Phdr`.
/// Where the segment starts in the file.
const P_OFFSET: ElfField = ElfField { offset: 0x08, bytes: 8 };
/// The segment's size in the file.
const P_FILESZ: ElfField = ElfField { offset: 0x20, bytes: 8 };

/// [`E_IDENT`] with `ELFCLASS64` and `ELFDATA2LSB`.
const ELF64_LITTLE_ENDIAN: u64 = u64::from_le_bytes(*b"\x7fELF\x02\x01\0\0");

/// Whether a 64-bit little-endian ELF file ends before one of its segments does. The loader would
/// map such a file, and the process would die of a bus error.
fn is_truncated(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut read = |header: u64, field: ElfField| {
        let mut value = [0; 8];
        file.seek(SeekFrom::Start((header + field.offset).min(length)))?;
        file.read_exact(&mut value[..field.bytes]).map(|()| u64::from_le_bytes(value))
    };
    let file_header = 0;
    if read(file_header, E_IDENT)? != ELF64_LITTLE_ENDIAN {
        return Ok(false);
    }
    let table = read(file_header, E_PHOFF)?.min(length);
    let entry_bytes = read(file_header, E_PHENTSIZE)?;
    let entries = read(file_header, E_PHNUM)?;
    for program_header in (0..entries).map(|index| table + index * entry_bytes) {
        let start = read(program_header, P_OFFSET)?;
        let bytes = read(program_header, P_FILESZ)?;
        if start.saturating_add(bytes) > length {
            return Ok(true);
        }
    }
    Ok(false)
}
