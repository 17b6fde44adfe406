//! Finds and loads the MPI library, and asks it which ABI it has.
//!
//! It is never unloaded, because it leaves threads, signal handlers and hooks in the allocator.

use std::error::Error as _;
use std::ffi::{c_char, c_int, c_void};
use std::fmt;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::Library;
use tensorhal_hal::{Error, ErrorKind, Result};

use super::abi::{COMM_WORLD, Family, TEXT_BYTES};
use super::launcher::{self, Launcher};

/// What the libraries with MPICH's ABI call themselves. Cray's is `CRAY MPICH`.
const LIKE_MPICH: [&str; 3] = ["MPICH", "MVAPICH", "Intel(R) MPI"];

pub(super) struct MpiLibrary {
    library: ManuallyDrop<Library>,
    origin: String,
    pub(super) family: Family,
    pub(super) version: String,
}

impl MpiLibrary {
    pub(super) fn find(launcher: Option<&Launcher>) -> Result<Self> {
        // A second MPI would call into the first, whose functions have the same names.
        if let Some(library) = already_loaded() {
            return Self::identify(library, "the program's own".to_owned());
        }
        let launcher = launcher.ok_or_else(Launcher::missing)?;
        let (paths, advice) = match variable("TENSORHAL_MPI") {
            Some(named) => (vec![named], "TENSORHAL_MPI must name an MPI library"),
            None => (
                launcher.families.iter().flat_map(|&family| candidates(family)).collect(),
                "add the folder of the launcher's library to LD_LIBRARY_PATH, or set TENSORHAL_MPI \
                 to its path",
            ),
        };
        let mut failures = Vec::new();
        for path in paths {
            match load(&path) {
                Ok(library) => return Self::identify(library, path.display().to_string()),
                Err(error) => failures.push(error.source().unwrap_or(&error).to_string()),
            }
        }
        let message = format!("MPI cannot be loaded ({}): {advice}", failures.join("; "));
        Err(Error::new(ErrorKind::DeviceAbsent, message))
    }

    fn identify(library: Library, origin: String) -> Result<Self> {
        let library = ManuallyDrop::new(library);
        let version = "the library".to_owned();
        let mut loaded = Self { library, origin, family: Family::Mpich, version };
        loaded.version = loaded.ask_version()?;
        if has(&loaded.library, COMM_WORLD.open_mpi_symbol) {
            loaded.family = Family::OpenMpi;
        } else if loaded.has_standard_abi()
            || !LIKE_MPICH.iter().any(|name| loaded.version.contains(name))
        {
            let message = format!("{loaded} has neither Open MPI's ABI nor MPICH's");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(loaded)
    }

    fn ask_version(&self) -> Result<String> {
        type GetVersion = unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int;
        let mut words = [0; TEXT_BYTES];
        // SAFETY: it has this type in every ABI, it may be called before MPI is initialised, and
        // there is room for the longest answer.
        unsafe {
            self.symbol::<GetVersion>("MPI_Get_library_version")?(words.as_mut_ptr().cast(), &mut 0)
        };
        let words = text(&words);
        let name = words.split(['\n', ',']).next().unwrap_or_default();
        Ok(one_line(&name.replace("Version:", "")))
    }

    /// MPI 5 defines a third ABI, and MPICH calls itself the same when it is built for that.
    fn has_standard_abi(&self) -> bool {
        type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let mut major = -1;
        // SAFETY: the standard gives it this type, and lets it be called at any time.
        unsafe {
            if let Ok(get_version) = self.symbol::<GetVersion>("MPI_Abi_get_version") {
                get_version(&mut major, &mut 0);
            }
        }
        major > 0
    }

    pub(super) fn address_of(&self, symbol: &str) -> Result<*mut c_void> {
        // SAFETY: any symbol is an address.
        unsafe { self.symbol(symbol) }
    }

    /// # Safety
    ///
    /// `T` is a pointer to what the library has under that name.
    pub(super) unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let symbol = unsafe { self.library.get::<T>(name) };
        let absent = |_| Error::new(ErrorKind::DeviceAbsent, format!("{self} has no {name}"));
        symbol.map(|symbol| *symbol).map_err(absent)
    }
}

impl fmt::Display for MpiLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.version, self.origin)
    }
}

/// What C wrote into a buffer of zeros.
pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// MPICH lays its texts out in lines and columns.
pub(super) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The launcher's own files, then names for the system to find, then files of other installations.
fn candidates(family: Family) -> Vec<PathBuf> {
    let (names, root): (&[&str], _) = match family {
        Family::OpenMpi => (&["libmpi.so.40"], "OPAL_PREFIX"),
        Family::Mpich => (&["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"], "I_MPI_ROOT"),
    };
    let under = |prefix: PathBuf| {
        let folders = ["lib", "lib64", "lib/release"].map(|folder| prefix.join(folder));
        let files = folders.into_iter().flat_map(|at| names.iter().map(move |name| at.join(name)));
        files.filter(|file| file.exists())
    };
    let own = launcher::prefix().into_iter().flat_map(under);
    let others = [root, "CONDA_PREFIX"].into_iter().filter_map(variable).flat_map(under);
    own.chain(names.iter().map(PathBuf::from)).chain(others).collect()
}

fn has(library: &Library, name: &str) -> bool {
    // SAFETY: any symbol is an address.
    unsafe { library.get::<*mut c_void>(name) }.is_ok()
}

fn already_loaded() -> Option<Library> {
    #[cfg(unix)]
    let program = Some(libloading::os::unix::Library::this().into());
    #[cfg(not(unix))]
    let program = None;
    program.filter(|program| has(program, "MPI_Init_thread"))
}

#[cfg(unix)]
fn load(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_LAZY};
    // Open MPI's plugins expect to find its symbols among the program's.
    // SAFETY: this runs the library's initialisers, and whoever installed or named it trusts them.
    unsafe { unix::Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) }.map(Library::from)
}

#[cfg(not(unix))]
fn load(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: this runs the library's initialisers, and whoever installed or named it trusts them.
    unsafe { Library::new(path) }
}
