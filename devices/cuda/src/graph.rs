//! CUDA graphs, made by capturing the stream while kernels that have run before are launched again.

use std::ptr::null_mut;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{CUgraph, CUgraphExec};
use tensorhal_hal::{LaunchStep, Recording, Result};

use crate::status::checked;
use crate::stream::{BoundStream, CudaStream};
use crate::sys::cuda;

/// Each capture holds it for reading. Waiting for a whole context fails while any of its streams is
/// captured.
static CAPTURES: RwLock<()> = RwLock::new(());

/// Keeps every open device from capturing until the result is dropped.
pub(crate) fn exclude_captures() -> RwLockWriteGuard<'static, ()> {
    CAPTURES.write().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Graph {
    executable: CUgraphExec,
    stream: Arc<CudaStream>,
}

// SAFETY: The handle may be used from any thread that binds the context first.
unsafe impl Send for Graph {}
// SAFETY: Only `replay` uses it through a shared reference, and its calls never overlap.
unsafe impl Sync for Graph {}

impl Graph {
    /// # Safety
    ///
    /// As for [`Device::record`](tensorhal_hal::Device::record).
    pub(crate) unsafe fn record(
        stream: &Arc<CudaStream>,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<Self> {
        let _shared = CAPTURES.read().unwrap_or_else(PoisonError::into_inner);
        let bound = stream.bind()?;
        let mut capture = Capture::begin(&bound)?;
        (0..steps).try_for_each(launch)?;
        capture.end()?;
        let mut executable = null_mut();
        // SAFETY: The context is bound, the capture gave a graph, and the pointer is to a live
        // variable.
        unsafe { checked!(cuda::cuGraphInstantiateWithFlags(&mut executable, capture.graph, 0)) }?;
        Ok(Self { executable, stream: stream.clone() })
    }
}

// SAFETY: A graph runs its launches in the order of the stream. No kernel reads a host copy.
unsafe impl Recording for Graph {
    unsafe fn replay(&self, _: &mut LaunchStep<'_>) -> Result<()> {
        let bound = self.stream.bind()?;
        // SAFETY: The context is bound, and the caller vouches for the memory that was recorded.
        unsafe { checked!(cuda::cuGraphLaunch(self.executable, bound.raw_stream())) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Some(_bound) = self.stream.bind_for_release() {
            // SAFETY: The handle is released once. A failure leaves nothing to be done.
            unsafe { cuda::cuGraphExecDestroy(self.executable) };
        }
    }
}

/// Even a capture that has failed must be ended, or the stream would never run work again.
struct Capture<'a> {
    bound: &'a BoundStream<'a>,
    has_ended: bool,
    graph: CUgraph,
}

impl<'a> Capture<'a> {
    fn begin(bound: &'a BoundStream<'a>) -> Result<Self> {
        // In this mode, other threads may go on allocating and waiting for streams of their own.
        let mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: The stream is live, and its context is bound.
        unsafe { checked!(cuda::cuStreamBeginCapture_v2(bound.raw_stream(), mode)) }?;
        Ok(Self { bound, has_ended: false, graph: null_mut() })
    }

    fn end(&mut self) -> Result<()> {
        self.has_ended = true;
        // SAFETY: This thread began the capture, and the pointer is to a live field.
        unsafe { checked!(cuda::cuStreamEndCapture(self.bound.raw_stream(), &mut self.graph)) }
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            _ = self.end();
        }
        if !self.graph.is_null() {
            // SAFETY: An executable graph does not need it. A failure leaves nothing to be done.
            unsafe { cuda::cuGraphDestroy(self.graph) };
        }
    }
}
