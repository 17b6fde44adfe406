//! Status codes, and the edge at which mistakes and panics become them.

use std::ffi::CStr;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use stand_in_cuda_bridge::{Bridge, Fault, Report, Text};

/// A `cublasStatus_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(u32);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const NOT_INITIALIZED: Self = Self(1);
    pub(crate) const ALLOC_FAILED: Self = Self(3);
    pub(crate) const INVALID_VALUE: Self = Self(7);
    pub(crate) const EXECUTION_FAILED: Self = Self(13);
    pub(crate) const INTERNAL_ERROR: Self = Self(14);
    pub(crate) const NOT_SUPPORTED: Self = Self(15);

    pub(crate) fn meaning(self) -> &'static CStr {
        match self {
            Self::SUCCESS => c"success",
            Self::NOT_INITIALIZED => c"the library is not initialised",
            Self::ALLOC_FAILED => c"a resource could not be allocated",
            Self::INVALID_VALUE => c"a parameter is invalid",
            Self::EXECUTION_FAILED => c"the work could not be launched",
            Self::INTERNAL_ERROR => c"an internal operation failed",
            Self::NOT_SUPPORTED => c"the operation is not supported",
            _ => c"unknown status",
        }
    }
}

pub(crate) struct Error {
    pub(crate) status: Status,
    /// Absent when the program is not to blame, or the driver has made the report.
    pub(crate) report: Option<Report>,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(status: Status, fault: Fault, message: impl Into<String>) -> Self {
        Self { status, report: Some(Report { fault, message: message.into() }) }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Status::INVALID_VALUE, Fault::InvalidCall, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(Status::NOT_SUPPORTED, Fault::InvalidCall, message)
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self { status, report: None }
    }
}

pub(crate) type Driver = &'static Bridge;

pub(crate) fn driver() -> Option<Driver> {
    static DRIVER: OnceLock<Driver> = OnceLock::new();
    DRIVER
        .get()
        .copied()
        .or_else(|| Bridge::of_loaded_driver().map(|it| *DRIVER.get_or_init(|| it)))
}

pub(crate) fn call(name: &str, body: impl FnOnce(Driver) -> Result) -> Status {
    let Some(driver) = driver() else { return Status::NOT_INITIALIZED };
    injected_failure(driver).unwrap_or_else(|| conclude(driver, name, body))
}

/// Runs a call that destroys something. It takes effect even when it is chosen to fail.
pub(crate) fn releasing_call(name: &str, body: impl FnOnce(Driver) -> Result) -> Status {
    let Some(driver) = driver() else { return Status::NOT_INITIALIZED };
    injected_failure(driver).unwrap_or(conclude(driver, name, body))
}

fn injected_failure(driver: Driver) -> Option<Status> {
    const CUDA_ERROR_OUT_OF_MEMORY: u32 = 2;
    match (driver.begin_call)() {
        0 => None,
        CUDA_ERROR_OUT_OF_MEMORY => Some(Status::ALLOC_FAILED),
        _ => Some(Status::EXECUTION_FAILED),
    }
}

/// Runs queued work, and returns the `CUresult` that its stream is left with.
pub(crate) fn conclude_work(driver: Driver, name: &str, work: impl FnOnce() -> Result) -> u32 {
    const CUDA_ERROR_ILLEGAL_ADDRESS: u32 = 700;
    const CUDA_ERROR_MISALIGNED_ADDRESS: u32 = 716;

    let mut fault = None;
    let status = conclude(driver, name, |_| {
        work().inspect_err(|error| fault = error.report.as_ref().map(|report| report.fault))
    });
    match fault {
        _ if status == Status::SUCCESS => 0,
        Some(Fault::Misaligned) => CUDA_ERROR_MISALIGNED_ADDRESS,
        _ => CUDA_ERROR_ILLEGAL_ADDRESS,
    }
}

/// Turns an outcome or a panic into a status, and records any mistake.
fn conclude(driver: Driver, name: &str, body: impl FnOnce(Driver) -> Result) -> Status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(driver))).unwrap_or_else(|_| {
        Err(Error::new(Status::INTERNAL_ERROR, Fault::Internal, "the stand-in panicked"))
    });
    let Err(Error { status, report }) = outcome else { return Status::SUCCESS };
    if let Some(Report { fault, message }) = report {
        (driver.report)(fault, Text::new(&format!("{name}: {message}")));
    }
    status
}
