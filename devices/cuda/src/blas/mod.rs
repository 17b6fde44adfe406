//! Matrix products on cuBLASLt, planned once for each descriptor.
//!
//! cudarc's safe wrapper is not used: it always rounds `f32` to TF32, and repeats the heuristic on
//! every call.

mod descriptors;
mod matmul;
mod matrix;

use std::env;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::cublaslt::sys::cublasLtHandle_t;
use cudarc::cublaslt::sys::cublasStatus_t::{CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_SUCCESS};
use tensorhal_hal::{Error, ErrorKind, Result};

pub(crate) use matmul::{Bias, Epilogue, Matmul, MatmulProblem};
pub(crate) use matrix::Matrix;

use crate::context::BoundContext;
use crate::search;
use crate::status::checked;
use crate::sys::{cuda, lt};

/// Names the one file to use, or is `none`.
const OVERRIDE: &str = "TENSORHAL_CUBLASLT";
/// The oldest release whose interface is the one declared in `sys`.
const OLDEST_RELEASE: usize = 12;
const NEWEST_RELEASE: usize = 13;

/// Newest first, on a driver for CUDA `release`. A library needs a driver of its own major release
/// or a later one.
fn file_names(release: usize) -> Vec<PathBuf> {
    let name = |release| match cfg!(windows) {
        true => format!("cublasLt64_{release}.dll").into(),
        false => format!("libcublasLt.so.{release}").into(),
    };
    (OLDEST_RELEASE..=release.min(NEWEST_RELEASE)).rev().map(name).collect()
}

/// The library's handle for one open device. It is dropped with its context bound.
pub(crate) struct Blas(cublasLtHandle_t);

impl Blas {
    /// `None` if no copy of the library both is found and starts. The first that does serves the
    /// process from then on.
    pub(crate) fn open(_: &BoundContext<'_>) -> Result<Option<Self>> {
        // A handle must come from the copy that is adopted, so one thread looks at a time.
        static SEARCH: Mutex<()> = Mutex::new(());
        let _searching = SEARCH.lock().unwrap_or_else(PoisonError::into_inner);

        let chosen = env::var_os(OVERRIDE).filter(|file| !file.is_empty());
        if chosen.as_ref().is_some_and(|file| file == "none") {
            return Ok(None);
        }
        let opened = if lt::is_loaded() {
            Self::create()
        } else if let Some(file) = &chosen {
            Self::start(file.as_ref())
        } else {
            Self::search()
        };
        match opened {
            Ok(blas) => Ok(Some(blas)),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
            Err(error) if chosen.is_some() => {
                Err(Error::new(ErrorKind::InvalidOption, format_args!("{OVERRIDE}: {error}")))
            }
            Err(error) => {
                log::warn!(
                    "matrix products on CUDA will be many times slower without cuBLASLt ({error}); \
                     install it with a CUDA toolkit, conda or pip, or name its file in {OVERRIDE}"
                );
                Ok(None)
            }
        }
    }

    /// Fails with the reason of each file that was tried.
    fn search() -> Result<Self> {
        let mut driver_version = 0;
        // SAFETY: The pointer is to a live variable.
        unsafe { checked!(cuda::cuDriverGetVersion(&mut driver_version)) }?;
        let mut reasons = Vec::new();
        for file in search::candidates(file_names(driver_version as usize / 1000)) {
            match Self::start(&file) {
                Err(error) if error.kind() != ErrorKind::OutOfMemory => {
                    reasons.push(error.to_string());
                }
                outcome => return outcome,
            }
        }
        Err(Error::new(ErrorKind::Unsupported, reasons.join("; ")))
    }

    /// Adopts `file` if it is recent enough and makes a handle.
    fn start(file: &Path) -> Result<Self> {
        let unusable = |reason| Error::new(ErrorKind::Unsupported, reason);
        let functions = lt::Functions::load(file).map_err(unusable)?;
        let file = file.display();
        // SAFETY: The function has no preconditions.
        let release = unsafe { (functions.cublasLtGetVersion)() } / 10_000;
        if release < OLDEST_RELEASE {
            return Err(unusable(format!(
                "{file} is for CUDA {release}, and {OLDEST_RELEASE} is the oldest that works"
            )));
        }
        let mut handle = null_mut();
        // SAFETY: A context is bound, and the pointer is to a live variable.
        let status = unsafe { (functions.cublasLtCreate)(&mut handle) };
        if status.is(CUBLAS_STATUS_ALLOC_FAILED) {
            return Err(Error::new(ErrorKind::OutOfMemory, "cublasLtCreate ran out of memory"));
        } else if !status.is(CUBLAS_STATUS_SUCCESS) {
            return Err(unusable(format!("{file} did not start, with status {}", status.0)));
        }
        functions.adopt();
        Ok(Self(handle))
    }

    fn create() -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: The library is loaded, a context is bound, and the pointer is to a live variable.
        unsafe { checked!(lt::cublasLtCreate(&mut handle)) }?;
        Ok(Self(handle))
    }

    /// Such as `13.1.0`.
    pub(crate) fn version(&self) -> String {
        // SAFETY: Having a handle shows that the library is loaded.
        let version = unsafe { lt::cublasLtGetVersion() };
        format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: This is the handle's only owner. A failure leaves nothing to be done.
        unsafe { lt::cublasLtDestroy(self.0) };
    }
}
