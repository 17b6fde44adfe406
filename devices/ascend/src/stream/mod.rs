//! One open device's context and stream. Its work is done through a [`BoundStream`], which proves
//! that the calling thread has the context.

mod capture;
mod memory;
mod staging;

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensorhal_hal::Result;

use crate::descriptors::Executor;
use crate::library::Cann;
use crate::sys::functions::SecondPhase;
use crate::sys::{AclContext, AclStream, OverflowMode, Status};
pub(crate) use capture::CaptureState;
use staging::Staging;

pub(crate) struct AscendStream {
    pub(crate) cann: &'static Cann,
    /// Each is null until it has been made, so that a stream that fails to open can be dropped.
    context: *mut AclContext,
    pub(crate) handle: *mut AclStream,
    /// It is locked while the stream is used, so that a wait on one thread cannot mark as done what
    /// another is queueing.
    state: Mutex<StreamState>,
}

/// What is known of the work on the stream.
#[derive(Default)]
pub(crate) struct StreamState {
    /// Whether anything has been queued since the last wait.
    pub(crate) has_pending_work: bool,
    /// Whether that includes a graph.
    pub(crate) has_pending_replay: bool,
    /// Whether other code has been given the stream. It may queue work unseen from then on.
    is_shared: bool,
    staging: Staging,
    capture: CaptureState,
    /// Graphs are captured on a stream of their own, so that what other code queues meanwhile runs
    /// as usual. It is created for the first graph.
    capture_stream: Option<*mut AclStream>,
}

impl StreamState {
    /// The stream to launch the next work on: the capturing one, if a graph is being captured.
    pub(crate) fn target_stream(&mut self, stream: &AscendStream) -> *mut AclStream {
        if let CaptureState::Capturing { raw_stream, .. } = self.capture {
            return raw_stream;
        }
        self.has_pending_work = true;
        stream.handle
    }
}

// SAFETY: CANN's handles may be used from any thread that binds the context first.
unsafe impl Send for AscendStream {}
// SAFETY: Threads may share a context, and they use the stream one at a time under `state`.
unsafe impl Sync for AscendStream {}

impl AscendStream {
    /// `device` has been set, and is a part that has infinities.
    pub(crate) fn open(cann: &'static Cann, device: i32) -> Result<Self> {
        let runtime = &cann.runtime;
        // SAFETY: CANN is initialised, the pointers are to live fields, and making the context
        // binds it for the calls that follow.
        unsafe {
            let mut stream =
                Self { cann, context: null_mut(), handle: null_mut(), state: Mutex::default() };
            let status = (runtime.aclrtCreateContext)(&mut stream.context, device);
            cann.check("aclrtCreateContext", status)?;
            // The other mode turns infinities into large numbers. A stream keeps the mode that
            // it was made under.
            let status = (runtime.aclrtSetDeviceSatMode)(OverflowMode::IEEE);
            cann.check("aclrtSetDeviceSatMode", status)?;
            cann.check("aclrtCreateStream", (runtime.aclrtCreateStream)(&mut stream.handle))?;
            Ok(stream)
        }
    }

    /// Makes the context current, as other code may have changed this thread's since last time.
    pub(crate) fn bind(&self) -> Result<BoundStream<'_>> {
        // SAFETY: The context lives as long as the stream.
        let status = unsafe { (self.cann.runtime.aclrtSetCurrentContext)(self.context) };
        self.cann.check("aclrtSetCurrentContext", status)?;
        Ok(BoundStream { cann: self.cann, stream: self, on_this_thread: PhantomData })
    }

    /// Binds in order to free something, with one retry. A destructor cannot report an error, so on
    /// `None` the caller leaks the resource.
    pub(crate) fn bind_for_release(&self) -> Option<BoundStream<'_>> {
        self.bind().or_else(|_| self.bind()).ok()
    }

    /// The `aclrtStream`, for other code to queue work on.
    pub(crate) fn share_stream(&self) -> u64 {
        self.state().is_shared = true;
        self.handle.expose_provenance() as u64
    }

    /// False, without blocking, if another thread is using the stream.
    pub(crate) fn is_idle(&self) -> bool {
        self.state.try_lock().is_ok_and(|state| !state.has_pending_work)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, StreamState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for AscendStream {
    fn drop(&mut self) {
        let cann = self.cann;
        let runtime = &self.cann.runtime;
        // SAFETY: Each handle is released once, after the stream's work and before what it was
        // made from. A failure leaves nothing to be done, so only its message is cleared.
        unsafe {
            if !self.context.is_null() {
                if let Some(bound) = self.bind_for_release().filter(|_| !self.handle.is_null()) {
                    _ = bound.wait();
                    let mut state = self.state();
                    for raw_stream in state.capture_stream.into_iter().chain([self.handle]) {
                        _ = cann
                            .check("aclrtDestroyStream", (runtime.aclrtDestroyStream)(raw_stream));
                    }
                    state.staging.free(cann);
                }
                _ = cann.check("aclrtDestroyContext", (runtime.aclrtDestroyContext)(self.context));
            }
        }
    }
}

/// A stream whose context is current on this thread.
pub(crate) struct BoundStream<'a> {
    pub(crate) cann: &'static Cann,
    pub(crate) stream: &'a AscendStream,
    on_this_thread: PhantomData<*const ()>,
}

impl BoundStream<'_> {
    /// Waits for queued work, if there may be any.
    pub(crate) fn wait(&self) -> Result<()> {
        self.wait_if(|state| state.has_pending_work || state.is_shared)
    }

    pub(crate) fn wait_if(&self, is_needed: impl FnOnce(&StreamState) -> bool) -> Result<()> {
        let mut state = self.stream.state();
        if is_needed(&state) { self.drain(&mut state) } else { Ok(()) }
    }

    fn drain(&self, state: &mut StreamState) -> Result<()> {
        // SAFETY: The stream is live, and its context is bound.
        let status = unsafe { (self.cann.runtime.aclrtSynchronizeStream)(self.stream.handle) };
        self.cann.check("aclrtSynchronizeStream", status)?;
        state.has_pending_work = false;
        state.has_pending_replay = false;
        state.staging.clear();
        Ok(())
    }

    /// Runs an operator's second phase, which frees the executor whether or not it succeeds.
    ///
    /// # Safety
    ///
    /// `function` belongs to the operator that made `executor`, whose descriptors are still alive.
    /// Its tensors, and the `workspace_bytes` that it asked for, stay valid until the work has run.
    pub(crate) unsafe fn launch(
        &self,
        function: SecondPhase,
        executor: Executor,
        workspace: *mut c_void,
        workspace_bytes: u64,
    ) -> Status {
        let mut state = self.stream.state();
        let raw_stream = state.target_stream(self.stream);
        // SAFETY: The caller vouches for all but the stream, whose context is bound.
        unsafe { function(workspace, workspace_bytes, executor.into_raw(), raw_stream) }
    }
}
