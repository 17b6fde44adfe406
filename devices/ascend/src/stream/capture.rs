//! What a kernel's launch does while a graph is captured or updated.

use std::ptr::null_mut;

use tensorhal_hal::Result;

use super::{AscendStream, BoundStream};
use crate::status::refusal;
use crate::sys::{AclStream, AclTaskGroup};

/// What becomes of the operators that kernels launch.
#[derive(Clone, Copy, Default)]
pub(crate) enum CaptureState {
    #[default]
    Running,
    /// `group` is the one that the current kernel has made, if it has.
    Capturing { raw_stream: *mut AclStream, group: Option<*mut AclTaskGroup> },
    /// Only the operator that takes lengths is launched, into this group.
    Updating(*mut AclTaskGroup),
}

/// Returns the stream to [`CaptureState::Running`] when it is dropped.
pub(crate) struct CaptureGuard<'a>(&'a AscendStream);

impl Drop for CaptureGuard<'_> {
    fn drop(&mut self) {
        self.0.state().capture = CaptureState::Running;
    }
}

impl BoundStream<'_> {
    pub(crate) fn capture_stream(&self) -> Result<*mut AclStream> {
        let mut state = self.stream.state();
        if let Some(raw_stream) = state.capture_stream {
            return Ok(raw_stream);
        }
        let mut raw_stream = null_mut();
        // SAFETY: The context is bound, and the pointer is to a live variable.
        let status = unsafe { (self.cann.runtime.aclrtCreateStream)(&mut raw_stream) };
        self.cann.check("aclrtCreateStream", status)?;
        Ok(*state.capture_stream.insert(raw_stream))
    }

    pub(crate) fn capture_state(&self) -> CaptureState {
        self.stream.state().capture
    }

    pub(crate) fn enter(&self, state: CaptureState) -> CaptureGuard<'_> {
        self.stream.state().capture = state;
        CaptureGuard(self.stream)
    }

    pub(crate) fn is_updating(&self) -> bool {
        matches!(self.capture_state(), CaptureState::Updating(_))
    }

    /// Refuses a capture of `what`, which the host does on each launch and a replay would skip.
    pub(crate) fn refuse_in_graph(&self, what: &str) -> Result<()> {
        match self.capture_state() {
            CaptureState::Running => Ok(()),
            _ => Err(refusal(format_args!("{what} cannot be part of a graph"))),
        }
    }

    /// Runs `launch`, which launches one operator, as a task group that a graph can update later.
    pub(crate) fn as_task_group(&self, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self { cann, stream, .. } = self;
        let Some(calls) = &cann.graphs else { return launch() };
        match self.capture_state() {
            CaptureState::Running => launch(),
            // SAFETY: The stream is capturing, and the pointer is to a live variable.
            CaptureState::Capturing { raw_stream, .. } => unsafe {
                let status = (calls.aclmdlRICaptureTaskGrpBegin)(raw_stream);
                cann.check("aclmdlRICaptureTaskGrpBegin", status)?;
                let launched = launch();
                let mut group = null_mut();
                let status = (calls.aclmdlRICaptureTaskGrpEnd)(raw_stream, &mut group);
                stream.state().capture = CaptureState::Capturing { raw_stream, group: Some(group) };
                launched.and(cann.check("aclmdlRICaptureTaskGrpEnd", status))
            },
            // SAFETY: The group is of a live graph, and the stream is never captured.
            CaptureState::Updating(group) => unsafe {
                let status = (calls.aclmdlRICaptureTaskUpdateBegin)(stream.handle, group);
                cann.check("aclmdlRICaptureTaskUpdateBegin", status)?;
                let launched = launch();
                let status = (calls.aclmdlRICaptureTaskUpdateEnd)(stream.handle);
                launched.and(cann.check("aclmdlRICaptureTaskUpdateEnd", status))
            },
        }
    }
}
