//! A plugin's recording as a [`Recording`].

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use tensorhal_hal::abi::{TH_DECLINED, TH_OK, ThError, ThStatus, ThSteps, record_size};
use tensorhal_hal::{LaunchStep, Recording, Result};

use crate::handle::Handle;
use crate::table::slot;

pub(crate) struct PluginRecording {
    handle: Arc<Handle>,
    recording: *mut c_void,
    steps: usize,
}

// SAFETY: The interface lets any thread use a recording.
unsafe impl Send for PluginRecording {}
// SAFETY: Every call holds the device's lock.
unsafe impl Sync for PluginRecording {}

impl PluginRecording {
    /// # Safety
    ///
    /// As for [`Device::record`](tensorhal_hal::Device::record).
    pub(crate) unsafe fn record(
        handle: &Arc<Handle>,
        steps: usize,
        mut launch: &mut LaunchStep<'_>,
    ) -> Result<Option<Self>> {
        let table = &handle.table.0;
        let is_complete = table.replay.is_some() && table.release_recording.is_some();
        let Some(record) = table.record.filter(|_| is_complete) else { return Ok(None) };
        let _guard = handle.lock();
        let mut recording = ptr::null_mut();
        let mut error = ThError::default();
        // SAFETY: The caller's promise is the one that the slot asks for, and the pointers are
        // live.
        match unsafe {
            record(
                handle.device,
                &steps_record(steps, &mut launch),
                &raw mut recording,
                &raw mut error,
            )
        } {
            TH_OK => Ok(Some(Self { handle: handle.clone(), recording, steps })),
            TH_DECLINED => Ok(None),
            status => Err(error.to_error("record", status)),
        }
    }
}

// SAFETY: Whoever loaded the plugin vouched that it keeps the same contract, in C.
unsafe impl Recording for PluginRecording {
    unsafe fn replay(&self, mut launch: &mut LaunchStep<'_>) -> Result<()> {
        let _guard = self.handle.lock();
        let steps = steps_record(self.steps, &mut launch);
        // SAFETY: The caller's promise is the one that the slot asks for, and the record is live.
        ThError::check("replay", |error| unsafe {
            slot!(self.handle.table, replay)(self.recording, &steps, error)
        })
    }
}

impl Drop for PluginRecording {
    fn drop(&mut self) {
        let _guard = self.handle.lock();
        // SAFETY: The recording is ours, and its device is still open.
        unsafe { slot!(self.handle.table, release_recording)(self.recording) }
    }
}

/// The record is valid for as long as `launch` stays where it is.
fn steps_record(count: usize, launch: &mut &mut LaunchStep<'_>) -> ThSteps {
    let context = ptr::from_mut(launch).cast();
    ThSteps {
        size: record_size::<ThSteps>(),
        reserved: 0,
        count: count as u64,
        context,
        launch: Some(launch_step),
    }
}

/// # Safety
///
/// `context` is that of a live record from [`steps_record`], and `error` is null or writable.
unsafe extern "C" fn launch_step(context: *mut c_void, step: u64, error: *mut ThError) -> ThStatus {
    // SAFETY: The plugin vouches for both.
    unsafe {
        ThError::answer(error, || {
            (*context.cast::<&mut LaunchStep<'_>>())(step as usize).map(|()| TH_OK)
        })
    }
}
