//! One open device's context and stream. Its work is done through a [`Bound`], which proves that
//! the calling thread has the context.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensorhal_hal::Result;

use crate::descriptors::Executor;
use crate::graph::Phase;
use crate::library::Cann;
use crate::plan::Constants;
use crate::staging::Staging;
use crate::sys::functions::SecondPhase;
use crate::sys::{AclContext, AclStream, OverflowMode, Status};

pub(crate) struct Queue {
    pub(crate) cann: &'static Cann,
    pub(crate) constants: Constants,
    /// Each is null until it has been made, so that a queue that fails to open can be dropped.
    context: *mut AclContext,
    pub(crate) stream: *mut AclStream,
    /// It is held while the stream is used, so that a wait on one thread cannot mark as done what
    /// another is queueing.
    backlog: Mutex<Backlog>,
}

/// What is known of the work on the stream.
#[derive(Default)]
pub(crate) struct Backlog {
    /// Whether anything has been queued since the last wait.
    pub(crate) has_own_work: bool,
    /// Whether that includes a graph.
    pub(crate) has_replay: bool,
    /// Whether other code has been given the stream. It may queue work unseen from then on.
    is_shared: bool,
    pub(crate) staging: Staging,
    pub(crate) phase: Phase,
    /// Graphs are captured on a stream of their own, so that what other code queues meanwhile runs
    /// as usual. It is made for the first.
    pub(crate) capture_stream: Option<*mut AclStream>,
}

impl Backlog {
    /// Where work that is about to be launched goes.
    pub(crate) fn stream_for_work(&mut self, queue: &Queue) -> *mut AclStream {
        if let Phase::Capturing { stream, .. } = self.phase {
            return stream;
        }
        self.has_own_work = true;
        queue.stream
    }
}

// SAFETY: CANN's handles may be used from any thread that binds the context first.
unsafe impl Send for Queue {}
// SAFETY: Threads may share a context, and they take turns at the stream under `backlog`.
unsafe impl Sync for Queue {}

impl Queue {
    /// `device` has been set, and is a part that has infinities.
    pub(crate) fn open(cann: &'static Cann, device: i32) -> Result<Self> {
        let runtime = &cann.runtime;
        // SAFETY: CANN is initialised, the pointers are to live fields, and making the context
        // binds it for the calls that follow.
        unsafe {
            let mut queue = Self {
                cann,
                constants: Constants::default(),
                context: null_mut(),
                stream: null_mut(),
                backlog: Mutex::default(),
            };
            let status = (runtime.aclrtCreateContext)(&mut queue.context, device);
            cann.check("aclrtCreateContext", status)?;
            // The other mode turns infinities into large numbers. A stream keeps the mode that
            // it was made under.
            let status = (runtime.aclrtSetDeviceSatMode)(OverflowMode::IEEE);
            cann.check("aclrtSetDeviceSatMode", status)?;
            cann.check("aclrtCreateStream", (runtime.aclrtCreateStream)(&mut queue.stream))?;
            Ok(queue)
        }
    }

    /// Makes the context current, as other code may have changed this thread's since last time.
    pub(crate) fn bind(&self) -> Result<Bound<'_>> {
        // SAFETY: The context lives as long as the queue.
        let status = unsafe { (self.cann.runtime.aclrtSetCurrentContext)(self.context) };
        self.cann.check("aclrtSetCurrentContext", status)?;
        Ok(Bound { cann: self.cann, queue: self, on_this_thread: PhantomData })
    }

    /// Binds for a release, which has no way to fail and leaks if it cannot bind.
    pub(crate) fn bind_for_release(&self) -> Option<Bound<'_>> {
        self.bind().or_else(|_| self.bind()).ok()
    }

    /// The `aclrtStream`, for other code to queue work on.
    pub(crate) fn share_stream(&self) -> u64 {
        self.backlog().is_shared = true;
        self.stream.expose_provenance() as u64
    }

    /// It does not wait for a thread that is using the stream.
    pub(crate) fn is_idle(&self) -> bool {
        self.backlog.try_lock().is_ok_and(|backlog| !backlog.has_own_work)
    }

    pub(crate) fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let cann = self.cann;
        let runtime = &self.cann.runtime;
        // SAFETY: Each handle is released once, after the stream's work and before what it was
        // made from. A failure leaves nothing to be done, so only its message is cleared.
        unsafe {
            if !self.context.is_null() {
                if let Some(bound) = self.bind_for_release().filter(|_| !self.stream.is_null()) {
                    _ = bound.wait();
                    let mut backlog = self.backlog();
                    for stream in backlog.capture_stream.into_iter().chain([self.stream]) {
                        _ = cann.check("aclrtDestroyStream", (runtime.aclrtDestroyStream)(stream));
                    }
                    backlog.staging.free(cann);
                }
                _ = cann.check("aclrtDestroyContext", (runtime.aclrtDestroyContext)(self.context));
            }
        }
    }
}

/// A queue whose context is current on this thread.
pub(crate) struct Bound<'a> {
    pub(crate) cann: &'static Cann,
    pub(crate) queue: &'a Queue,
    on_this_thread: PhantomData<*const ()>,
}

impl Bound<'_> {
    /// Waits for queued work, if there may be any.
    pub(crate) fn wait(&self) -> Result<()> {
        self.wait_if(|backlog| backlog.has_own_work || backlog.is_shared)
    }

    pub(crate) fn wait_if(&self, is_needed: impl FnOnce(&Backlog) -> bool) -> Result<()> {
        let mut backlog = self.queue.backlog();
        if is_needed(&backlog) { self.drain(&mut backlog) } else { Ok(()) }
    }

    pub(crate) fn drain(&self, backlog: &mut Backlog) -> Result<()> {
        // SAFETY: The stream lives as long as the queue, and its context is bound.
        let status = unsafe { (self.cann.runtime.aclrtSynchronizeStream)(self.queue.stream) };
        self.cann.check("aclrtSynchronizeStream", status)?;
        (backlog.has_own_work, backlog.has_replay) = (false, false);
        backlog.staging.clear();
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
        (workspace, workspace_bytes): (*mut c_void, u64),
    ) -> Status {
        let mut backlog = self.queue.backlog();
        let stream = backlog.stream_for_work(self.queue);
        // SAFETY: The caller vouches for all but the stream, whose context is bound.
        unsafe { function(workspace, workspace_bytes, executor.into_raw(), stream) }
    }
}
