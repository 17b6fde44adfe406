//! Fills a tensor in host memory directly, using the device's threads.

use std::ops::Range;
use std::sync::Mutex;
use std::{ptr, slice};

use tensorhal_hal::{Interop, Platform, Result};

use super::capture::{self, Uncapturable};
use crate::runtime::{DeviceLock, lock};
use crate::tensor::Tensor;

/// A task is about this large: it is worth a system call, and there are several for each thread.
const TASK_BYTES: usize = 64 << 10;

/// Fills a buffer with the bytes of a range of rows.
pub(crate) type ReadRows<'a> = dyn Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync + 'a;

impl DeviceLock<'_> {
    /// Fills `tensor`, which is whole rows of floats or of blocks in host memory, and is not empty.
    pub(crate) fn fill_rows(&self, tensor: &Tensor, read: &ReadRows<'_>) -> Result<()> {
        capture::refuse(self.runtime(), Uncapturable::Upload)?;
        let (threads, start, bytes) = self.host_span(tensor);
        // SAFETY: The span is initialised memory of this process, which the tensor keeps alive and
        // nothing else uses while the device is locked. Any bytes are floats, or blocks.
        let bytes = unsafe { slice::from_raw_parts_mut(start, bytes) };
        let row_bytes = bytes.len() / tensor.shape()[0];
        // Powers of two keep attention's heads together, for a reader that reorders their rows.
        let step = TASK_BYTES.div_ceil(row_bytes).next_power_of_two();
        let tasks: Vec<_> =
            bytes.chunks_mut(step * row_bytes).map(|own| Mutex::new((own, Ok(())))).collect();
        threads.share_tasks(tasks.len(), &|task| {
            let (own, outcome) = &mut *lock(&tasks[task]);
            *outcome = read(task * step..task * step + own.len() / row_bytes, own);
        })?;
        tasks.iter().try_for_each(|task| lock(task).1.clone())
    }

    /// [Uploads](Self::upload) the span of `source`, which is not empty and is on this device's
    /// host.
    pub(crate) fn upload_from_host(&self, destination: &Tensor, source: &Tensor) -> Result<()> {
        let host = source.runtime().lock_device()?;
        let (_, start, bytes) = host.host_span(source);
        // SAFETY: As in `fill_rows`, with the host locked.
        self.upload(destination, unsafe { slice::from_raw_parts(start, bytes) })
    }

    fn host_span(&self, tensor: &Tensor) -> (&dyn Interop, *mut u8, usize) {
        let interop = self.device().interop().filter(|it| it.platform() == Platform::Host);
        assert!(tensor.dtype().is_float() && !tensor.is_empty());
        let region = tensor.region();
        let start = ptr::with_exposed_provenance_mut(region.address() as usize);
        (interop.expect("the memory is the host's"), start, region.bytes())
    }
}
