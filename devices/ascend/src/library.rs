//! CANN, loaded and initialised once for the process.
//!
//! It is never unloaded or finalised: its threads outlive any device, and other code in the
//! process may be using it too.

use std::error::Error as _;
use std::path::{Path, PathBuf};

use libloading::Library;
use once_cell::sync::OnceCell;
use tensorhal_hal::fork::Process;
use tensorhal_hal::{Error, ErrorKind, Result};

use crate::installation::{INSTALL_OPERATORS, Installation};
use crate::status::{ALREADY_INITIALISED, OUT_OF_MEMORY, UNUSABLE_CARD, absent, hint, text};
use crate::sys::Status;
use crate::sys::functions::{Aborts, Descriptors, FirstPhase, Graphs, Hccl, Runtime, SecondPhase};

/// Without these nearly everything would run on the host.
const ESSENTIAL_OPERATORS: [&str; 2] = ["aclnnAdd", "aclnnInplaceCopy"];

pub(crate) struct Cann {
    pub(crate) runtime: Runtime,
    pub(crate) graphs: Option<Graphs>,
    pub(crate) aborts: Option<Aborts>,
    pub(crate) descriptors: Descriptors,
    hccl_file: PathBuf,
    hccl: OnceCell<Hccl>,
    operators: Vec<&'static Library>,
    started_in: Process,
}

/// The two phases of an operator.
#[derive(Clone, Copy)]
pub(crate) struct Phases {
    pub(crate) first: FirstPhase,
    pub(crate) second: SecondPhase,
}

impl Cann {
    /// A failure is not remembered, so a later call may still succeed.
    pub(crate) fn get() -> Result<&'static Self> {
        static CANN: OnceCell<Cann> = OnceCell::new();
        let cann = CANN.get_or_try_init(|| Self::load(&Installation::find()?))?;
        cann.started_in.require_for("CANN")?;
        Ok(cann)
    }

    fn load(files: &Installation) -> Result<Self> {
        // SAFETY: The files are CANN's, by their names and place. They are opened in the order in
        // which they depend on each other.
        let mut cann = unsafe {
            let runtime = open(&files.runtime)?;
            Self {
                runtime: Runtime::find_in(runtime)
                    .map_err(|error| unusable(&files.runtime, &error))?,
                graphs: Graphs::find_in(runtime).ok(),
                aborts: Aborts::find_in(runtime).ok(),
                hccl_file: files.hccl.clone(),
                hccl: OnceCell::new(),
                descriptors: Descriptors::find_in(open(&files.descriptors)?)
                    .map_err(|error| unusable(&files.descriptors, &error))?,
                operators: files.operators.iter().map(|path| open(path)).collect::<Result<_>>()?,
                started_in: Process::current(),
            }
        };
        for path in &files.extra_operators {
            // SAFETY: As above.
            match unsafe { open(path) } {
                Ok(library) => cann.operators.push(library),
                Err(error) => log::warn!("some of the NPU's operators are unavailable: {error}"),
            }
        }
        if let Some(name) = ESSENTIAL_OPERATORS.iter().find(|name| cann.operator(name).is_none()) {
            return Err(absent(format_args!("this CANN has no {name}; {INSTALL_OPERATORS}")));
        }
        // SAFETY: Null asks for the default configuration.
        match unsafe { (cann.runtime.aclInit)(std::ptr::null()) } {
            ALREADY_INITIALISED => _ = cann.take_message(),
            status => cann.check_presence("aclInit", status)?,
        }
        Ok(cann)
    }

    pub(crate) fn hccl(&self) -> Result<&Hccl> {
        // SAFETY: The file is HCCL, by its name and place.
        self.hccl.get_or_try_init(|| unsafe {
            Hccl::find_in(open(&self.hccl_file)?).map_err(|error| unusable(&self.hccl_file, &error))
        })
    }

    /// The operator called `name`, if one library has both of its phases.
    pub(crate) fn operator(&self, name: &str) -> Option<Phases> {
        let first_phase = format!("{name}GetWorkspaceSize");
        self.operators.iter().find_map(|library| {
            // SAFETY: Every second phase has this signature, a first phase is cast to its own
            // before it is called, and the library stays loaded.
            unsafe {
                let first = *library.get(first_phase.as_str()).ok()?;
                Some(Phases { first, second: *library.get(name).ok()? })
            }
        })
    }

    /// Fails unless `function`, which this thread has just called, returned success.
    pub(crate) fn check(&self, function: &str, status: Status) -> Result<()> {
        let is_full = OUT_OF_MEMORY.contains(&status);
        let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::DeviceFault };
        self.check_as(kind, function, status)
    }

    /// As [`check`](Self::check), for a call that fails when there is no driver or no card.
    pub(crate) fn check_presence(&self, function: &str, status: Status) -> Result<()> {
        self.check_as(ErrorKind::DeviceAbsent, function, status)
    }

    /// As [`check`](Self::check), for a call that starts a card. One that cannot be used is absent,
    /// so that it does not keep a program from the others.
    pub(crate) fn check_card(&self, function: &str, status: Status) -> Result<()> {
        if UNUSABLE_CARD.contains(&status) {
            return self.check_presence(function, status);
        }
        self.check(function, status)
    }

    fn check_as(&self, kind: ErrorKind, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let message = self.take_message().unwrap_or_else(|| "no message".to_owned());
        let error = Error::new(kind, format_args!("{function} failed: {}", hint(status)));
        Err(error.with_vendor(status.into(), message))
    }

    /// This thread's latest message. Reading clears it, so it is not blamed for a later failure.
    pub(crate) fn take_message(&self) -> Option<String> {
        // SAFETY: The text stays valid until this thread's next call.
        unsafe { text((self.runtime.aclGetRecentErrMsg)()) }
    }
}

/// # Safety
///
/// This runs the library's initialisers, so it must be one of CANN's.
unsafe fn open(path: &Path) -> Result<&'static Library> {
    // SAFETY: The caller vouches for the library.
    let library = unsafe { Library::new(path) }.map_err(|error| unusable(path, &error))?;
    Ok(Box::leak(Box::new(library)))
}

/// The loader's own words name the dependency or symbol that is missing.
fn unusable(path: &Path, error: &libloading::Error) -> Error {
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    absent(format_args!(
        "cannot use {}: {cause}; this needs CANN 8.1 or later, with its set_env.sh sourced",
        path.display()
    ))
}
