//! Allocates tensors, and moves their bytes to and from the device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use tensorhal_hal::{Error, ErrorKind, Platform, Result, TensorDesc};

use super::capture::{self, Uncapturable};
use super::host_copy::HostCopy;
use super::indices;
use crate::runtime::{DeviceLock, Runtime, Storage, ValueRange};
use crate::tensor::Tensor;

/// From this size the host device is asked for room first. The allocator alone would promise
/// memory that the system lacks, and the process would be killed on touching it.
const PROBE_BYTES: usize = 256 << 20;

/// DLPack's stream -1, with which a consumer says that it will do its own waiting.
const NO_WAIT: u64 = u64::MAX;

impl Tensor {
    /// A tensor with unspecified contents. During a capture its memory comes from the graph's
    /// arena.
    pub(crate) fn allocate(runtime: &Arc<Runtime>, desc: TensorDesc) -> Result<Self> {
        let arena = capture::arena(runtime);
        let storage = Storage::allocate(runtime, desc.dtype(), desc.span_bytes(), arena)?;
        Ok(Self::new(storage, desc))
    }
}

impl DeviceLock<'_> {
    /// Overwrites the span of `tensor`, gaps and padding included.
    pub(crate) fn upload(&self, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
        let region = tensor.region();
        assert_eq!(region.bytes(), bytes.len());
        if bytes.is_empty() {
            return Ok(());
        }
        capture::refuse(self.runtime(), Uncapturable::Upload)?;
        indices::record_writes(
            &[tensor],
            |_| true,
            |_| ValueRange::of_bytes(tensor.dtype(), bytes),
            || {
                // SAFETY: The tensor keeps its block alive, and the lengths were just compared.
                unsafe { self.device().upload(region, bytes) }
            },
        )?;
        HostCopy::keep(tensor, bytes);
        Ok(())
    }

    /// Reads the span of `tensor`, gaps and padding included.
    pub(crate) fn download(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        let region = tensor.region();
        assert_eq!(region.bytes(), bytes.len());
        if bytes.is_empty() {
            return Ok(());
        }
        capture::refuse(self.runtime(), Uncapturable::Download)?;
        // SAFETY: The tensor keeps its block alive, and the lengths were just compared.
        self.after_wait(unsafe { self.device().download(region, bytes) })?;
        self.runtime().refuse_reads_after_group_failure()
    }

    /// The span of `tensor`, gaps and padding included.
    pub(crate) fn read<T: Pod>(&self, tensor: &Tensor) -> Result<Vec<T>> {
        let bytes = tensor.desc().span_bytes();
        if let Some(host) = self.runtime().host().filter(|_| bytes >= PROBE_BYTES) {
            host.lock_device()?.probe(bytes)?;
        }
        let mut values = bytemuck::try_zeroed_vec(bytes / size_of::<T>()).map_err(|()| {
            Error::new(ErrorKind::OutOfMemory, format_args!("no host memory for {bytes} bytes"))
        })?;
        self.download(tensor, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// As [`read`](Self::read), but without asking the device if the host has a copy.
    pub(super) fn read_or_use_host_copy(&self, tensor: &Tensor) -> Result<Vec<u8>> {
        HostCopy::of(tensor)
            .map_or_else(|| capture::unrecorded(|| self.read(tensor)), |copy| Ok(copy.to_vec()))
    }

    /// Makes `tensor` ready for work on `stream`, or with none for work anywhere.
    ///
    /// # Safety
    ///
    /// As for [`make_stream_wait`](tensorhal_hal::Interop::make_stream_wait).
    pub(crate) unsafe fn prepare_export(&self, tensor: &Tensor, stream: Option<u64>) -> Result<()> {
        capture::refuse(self.runtime(), Uncapturable::Download)?;
        self.limit_retired()?;
        if self.runtime().platform() != Platform::Host {
            match self.device().interop().zip(stream) {
                Some((interop, stream)) if stream == interop.stream() || stream == NO_WAIT => {}
                // SAFETY: The caller's promise is passed on.
                Some((interop, stream)) => unsafe { interop.make_stream_wait(stream) }?,
                None => self.synchronize()?,
            }
        }
        tensor.storage().is_exported.store(true, Relaxed);
        Ok(())
    }
}
