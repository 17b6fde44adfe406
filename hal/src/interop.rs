//! What a device may tell other code about its memory and its queue.

use crate::{Error, ErrorKind, Result};

/// The API that a device's addresses and stream belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// Addresses are this process's pointers, and all work is done before its call returns.
    Host,
    /// Addresses and the stream belong to the primary context of the card with this ordinal.
    Cuda(usize),
    /// Addresses and the stream belong to the NPU with this index.
    Ascend(usize),
    /// They have a meaning only to code written for this device.
    Other,
}

/// The optional part of a device, given by [`Device::interop`](crate::Device::interop).
///
/// The runtime calls it as it does the device, one call at a time. A wrapper that defers work or
/// moves memory must not pass on that of the device inside it.
///
/// # Safety
///
/// Addresses and the stream must be what [`platform`](Self::platform) says. On
/// [`Host`](Platform::Host), every byte of every block must be initialised. There and on
/// [`Cuda`](Platform::Cuda), kernels and transfers must also take regions of memory that the device
/// did not allocate, and touch nothing of it outside those regions.
pub unsafe trait Interop: Send + Sync {
    /// The API that its addresses and stream belong to.
    fn platform(&self) -> Platform;

    /// The vendor's handle on the queue, such as a `CUstream`, or 0 if there is none. Work that is
    /// put on it takes effect in order with the device's own.
    fn stream(&self) -> u64 {
        0
    }

    /// Calls `work` once, with the vendor's context current on this thread.
    fn with_context(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        work()
    }

    /// Calls `task` once with each of `0..count`, on the device's own threads if it has any.
    fn share_tasks(&self, count: usize, task: &(dyn Fn(usize) + Sync)) -> Result<()> {
        (0..count).for_each(task);
        Ok(())
    }

    /// Makes later work on another `stream` wait for all that the device has queued so far.
    ///
    /// # Safety
    ///
    /// `stream` is a live handle of the platform, on the same card.
    unsafe fn make_stream_wait(&self, stream: u64) -> Result<()> {
        let message = format_args!("the device cannot make stream {stream:#x} wait");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Waits for the work of every other stream that can reach the device's memory.
    fn wait_for_other_streams(&self) -> Result<()> {
        Ok(())
    }
}
