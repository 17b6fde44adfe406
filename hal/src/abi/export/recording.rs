//! The slots for recordings. They have the safety contract of the [others](super::slots).

#![allow(clippy::missing_safety_doc, reason = "the module states the one contract")]

use std::ffi::{CString, c_void};

use super::handle::{exported, into_handle, named};
use crate::abi::*;
use crate::{Error, ErrorKind, Recording, Result};

unsafe fn launch_step(steps: &ThSteps, step: usize) -> Result<()> {
    let missing = || Error::new(ErrorKind::Unsupported, "the host launches no steps");
    let launch = steps.launch.ok_or_else(missing)?;
    // SAFETY: The module's contract.
    ThError::check("a step", |error| unsafe { launch(steps.context, step as u64, error) })
}

pub(super) unsafe extern "C" fn record(
    handle: *mut c_void,
    steps: *const ThSteps,
    recording: *mut *mut c_void,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract, which includes that of `Device::record`.
    unsafe {
        ThError::answer(error, || {
            let steps = ThSteps::read_from(steps)?;
            let mut launch = |step| launch_step(&steps, step);
            let Some(recorded) =
                exported(handle).device.record(steps.count as usize, &mut launch)?
            else {
                return Ok(TH_DECLINED);
            };
            recording.write(into_handle(CString::default(), recorded));
            Ok(TH_OK)
        })
    }
}

pub(super) unsafe extern "C" fn replay(
    recording: *mut c_void,
    steps: *const ThSteps,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract, which includes that of `Recording::replay`.
    unsafe {
        ThError::answer(error, || {
            let steps = ThSteps::read_from(steps)?;
            let recording = &named::<Box<dyn Recording>>(recording).object;
            recording.replay(&mut |step| launch_step(&steps, step)).map(|()| TH_OK)
        })
    }
}
