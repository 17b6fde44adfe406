//! One open device's stream, with the modules and the cuBLASLt handle that its work uses. Work is
//! queued through a [`BoundStream`], which proves that the calling thread has the context.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{CUdevice, CUstream, CUstream_flags};
use tensorhal_hal::Result;

use crate::blas::Blas;
use crate::context::{BoundContext, PrimaryContext};
use crate::modules::{Function, Module, Modules};
use crate::staging::StagingBuffer;
use crate::status::checked;
use crate::sys::cuda;

pub(crate) struct CudaStream {
    pub(crate) ordinal: usize,
    /// Null until it has been made, so that a stream that fails to open can be dropped.
    pub(crate) handle: CUstream,
    modules: Modules,
    /// Locked while an upload is queued and throughout a wait, so that a wait on one thread cannot
    /// clear a source that another has yet to queue.
    staging: Mutex<StagingBuffer>,
    pub(crate) blas: Option<Blas>,
    pub(crate) context: PrimaryContext,
}

// SAFETY: CUDA's handles may be used from any thread that binds the context first.
unsafe impl Send for CudaStream {}
// SAFETY: Both libraries take calls from several threads at once, and what changes here is locked.
unsafe impl Sync for CudaStream {}

impl CudaStream {
    /// # Safety
    ///
    /// The driver has been loaded and started, and `device` is its card number `ordinal`.
    pub(crate) unsafe fn open(device: CUdevice, ordinal: usize, modules: Modules) -> Result<Self> {
        // A stream that need not wait for the default one, which other libraries may be using.
        const FLAGS: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: The caller's promise is passed on.
        let context = unsafe { PrimaryContext::retain(device) }?;
        let staging = Mutex::default();
        let mut stream =
            Self { ordinal, handle: null_mut(), modules, staging, blas: None, context };

        let mut handle = null_mut();
        let bound = stream.context.bind()?;
        // SAFETY: The context is bound, and the pointer is to a live variable.
        unsafe { checked!(cuda::cuStreamCreate(&mut handle, FLAGS)) }?;
        drop(bound);
        stream.handle = handle;
        let blas = Blas::open(&stream.context.bind()?)?;
        stream.blas = blas;
        Ok(stream)
    }

    pub(crate) fn bind(&self) -> Result<BoundStream<'_>> {
        Ok(BoundStream { stream: self, context: self.context.bind()? })
    }

    /// Binds in order to free something, with one retry. A destructor cannot report an error, so on
    /// `None` the caller leaks the resource.
    pub(crate) fn bind_for_release(&self) -> Option<BoundStream<'_>> {
        self.bind().or_else(|_| self.bind()).ok()
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // If the context cannot be bound, the handle must leak rather than be destroyed without it.
        let blas = ManuallyDrop::new(self.blas.take());
        if let Some(bound) = self.bind_for_release().filter(|_| !self.handle.is_null()) {
            _ = bound.wait();
            drop(ManuallyDrop::into_inner(blas));
            // SAFETY: Each handle is released once, after the stream's work and before the context.
            // A failure leaves nothing to be done.
            unsafe {
                self.modules.unload(&bound.context);
                bound.staging().release(&bound.context);
                cuda::cuStreamDestroy_v2(self.handle);
            }
        }
    }
}

/// A stream whose context is current on this thread.
pub(crate) struct BoundStream<'a> {
    pub(crate) stream: &'a CudaStream,
    pub(crate) context: BoundContext<'a>,
}

impl BoundStream<'_> {
    pub(crate) fn raw_stream(&self) -> CUstream {
        self.stream.handle
    }

    pub(crate) fn staging(&self) -> MutexGuard<'_, StagingBuffer> {
        self.stream.staging.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The kernel called `name`. Its module is loaded if this is its first use.
    pub(crate) fn function(&self, module: Module, name: &str) -> Result<Function> {
        self.stream.modules.function(&self.context, module, name)
    }

    pub(crate) fn wait(&self) -> Result<()> {
        let mut staging = self.staging();
        // SAFETY: The stream is live, and its context is bound.
        unsafe { checked!(cuda::cuStreamSynchronize(self.raw_stream())) }?;
        staging.clear();
        Ok(())
    }
}
