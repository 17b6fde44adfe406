//! Programmatic dependent launch, by which a kernel may start before the previous one has ended.
//! `kernels/overlap.cuh` has the kernels' side of it.

use std::env;

use tensorhal_hal::{Error, ErrorKind, Result};

use crate::status::checked;
use crate::sys::cuda;

const SWITCH: &str = "TENSORHAL_CUDA_OVERLAP";
/// Hopper.
const OLDEST_ARCHITECTURE: i32 = 9;
/// 12.3, the first whose graphs keep such a launch.
const OLDEST_DRIVER: i32 = 12_030;
/// Marks the instructions that older cards lack.
const FROM_HOPPER: &str = "// From sm_90: ";

/// # Safety
///
/// The driver has been loaded and started.
pub(crate) unsafe fn is_on(architecture: i32) -> Result<bool> {
    let setting = env::var_os(SWITCH).unwrap_or_default();
    match setting.to_str() {
        Some("" | "0") => return Ok(false),
        Some("1") => {}
        _ => {
            return Err(Error::mismatch(
                ErrorKind::InvalidOption,
                SWITCH,
                "0 or 1",
                setting.display(),
            ));
        }
    }
    let mut driver = 0;
    // SAFETY: The caller vouches for the driver, and the pointer is to a live variable.
    unsafe { checked!(cuda::cuDriverGetVersion(&mut driver)) }?;
    let is_possible = architecture >= OLDEST_ARCHITECTURE && driver >= OLDEST_DRIVER;
    if !is_possible {
        log::warn!(
            "{SWITCH} is ignored, as it needs sm_90 or later and a driver for CUDA 12.3 or later"
        );
    }
    Ok(is_possible)
}

/// The PTX with its `griddepcontrol` instructions uncommented, if it has any.
pub(crate) fn with_dependency_waits(ptx: &str) -> Option<String> {
    let turned_on = ptx.contains(FROM_HOPPER).then(|| ptx.replace(FROM_HOPPER, ""))?;
    Some(turned_on.replacen(".target sm_80", ".target sm_90", 1))
}
