//! What a kernel's launch does while a graph is captured or updated.

use std::ptr::null_mut;

use tensorhal_hal::Result;

use crate::queue::{Bound, Queue};
use crate::status::refusal;
use crate::sys::{AclStream, AclTaskGroup};

/// What becomes of the operators that kernels launch.
#[derive(Clone, Copy, Default)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// `group` is the one that the current kernel has made, if it has.
    Capturing { stream: *mut AclStream, group: Option<*mut AclTaskGroup> },
    /// Only the one that takes lengths is launched, into this group.
    Updating(*mut AclTaskGroup),
}

/// Returns the queue to [`Phase::Running`] when it is dropped.
pub(super) struct RunningAgain<'a>(&'a Queue);

impl Drop for RunningAgain<'_> {
    fn drop(&mut self) {
        self.0.backlog().phase = Phase::Running;
    }
}

impl Bound<'_> {
    pub(super) fn phase(&self) -> Phase {
        self.queue.backlog().phase
    }

    pub(super) fn enter(&self, phase: Phase) -> RunningAgain<'_> {
        self.queue.backlog().phase = phase;
        RunningAgain(self.queue)
    }

    pub(crate) fn is_updating(&self) -> bool {
        matches!(self.phase(), Phase::Updating(_))
    }

    /// For what the host does anew on each launch, and a replay would not.
    pub(crate) fn refuse_in_graph(&self, what: &str) -> Result<()> {
        match self.phase() {
            Phase::Running => Ok(()),
            _ => Err(refusal(format_args!("{what} cannot be part of a graph"))),
        }
    }

    /// Runs `launch`, which launches one operator, so that a graph can update that.
    pub(crate) fn as_task_group(&self, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self { cann, queue, .. } = self;
        let Some(calls) = &cann.graphs else { return launch() };
        match self.phase() {
            Phase::Running => launch(),
            // SAFETY: The stream is capturing, and the pointer is to a live variable.
            Phase::Capturing { stream, .. } => unsafe {
                let status = (calls.aclmdlRICaptureTaskGrpBegin)(stream);
                cann.check("aclmdlRICaptureTaskGrpBegin", status)?;
                let launched = launch();
                let mut group = null_mut();
                let status = (calls.aclmdlRICaptureTaskGrpEnd)(stream, &mut group);
                queue.backlog().phase = Phase::Capturing { stream, group: Some(group) };
                launched.and(cann.check("aclmdlRICaptureTaskGrpEnd", status))
            },
            // SAFETY: The group is of a live graph, and the stream is never captured.
            Phase::Updating(group) => unsafe {
                let status = (calls.aclmdlRICaptureTaskUpdateBegin)(queue.stream, group);
                cann.check("aclmdlRICaptureTaskUpdateBegin", status)?;
                let launched = launch();
                let status = (calls.aclmdlRICaptureTaskUpdateEnd)(queue.stream);
                launched.and(cann.check("aclmdlRICaptureTaskUpdateEnd", status))
            },
        }
    }
}
