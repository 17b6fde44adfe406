//! Launches that CANN has captured, and replays as one.
//!
//! A graph freezes whatever an operator took from the host. So an operator that takes lengths is
//! captured as a task group, and is launched into that group again before each replay. Those
//! updates go on the stream that executes the graph, which puts them before it.

use std::ptr::null_mut;
use std::sync::Arc;

use tensorhal_hal::{Error, ErrorKind, LaunchStep, Recording, Result};

use crate::status::NO_GRAPH;
use crate::stream::{AscendStream, BoundStream, CaptureState};
use crate::sys::functions::Graphs;
use crate::sys::{AclGraph, AclStream, AclTaskGroup, CaptureMode};

struct Graph {
    stream: Arc<AscendStream>,
    calls: &'static Graphs,
    /// Null until the capture has ended.
    handle: *mut AclGraph,
    groups: Vec<TaskGroup>,
}

/// An operator of the graph that can be updated.
struct TaskGroup {
    /// The number of the step that launched it.
    step: usize,
    /// It belongs to the graph.
    handle: *mut AclTaskGroup,
}

// SAFETY: CANN's handles may be used from any thread that binds the context first.
unsafe impl Send for Graph {}
// SAFETY: The handles are used only by `replay`, whose calls never overlap, and by `drop`.
unsafe impl Sync for Graph {}

/// # Safety
///
/// As for [`Device::record`](tensorhal_hal::Device::record).
pub(crate) unsafe fn record(
    stream: &Arc<AscendStream>,
    steps: usize,
    launch: &mut LaunchStep<'_>,
) -> Result<Option<Box<dyn Recording>>> {
    let Some(calls) = &stream.cann.graphs else { return Ok(None) };
    let bound = stream.bind()?;
    let mut graph = Graph { stream: stream.clone(), calls, handle: null_mut(), groups: Vec::new() };
    graph.capture(&bound, steps, launch).map_err(refuse_if_expected)?;
    // Only an update shows whether the driver can update.
    if let Err(error) = graph.update(&bound, launch) {
        // Earlier updates may still be queued. The first wait may only report a fault. If the
        // second fails too, the graph may still be in use, so it is leaked.
        let waited = bound.wait();
        if waited.is_err() && bound.wait().is_err() {
            std::mem::forget(graph);
        }
        return waited.and(Err(refuse_if_expected(error)));
    }
    Ok(Some(Box::new(graph)))
}

/// Turns an error that only means "no graph is possible" into a refusal. `Unsupported` is one: it
/// is the runtime's answer to a kernel that wants more scratch than it took before.
fn refuse_if_expected(error: Error) -> Error {
    // An operator answers with a code of its own, and has the runtime's in its message.
    let has_no_graph = NO_GRAPH.iter().any(|&code| {
        error.vendor_code() == Some(code.into())
            || error.vendor_message().is_some_and(|message| message.contains(&code.to_string()))
    });
    if has_no_graph || error.kind() == ErrorKind::Unsupported {
        error.into_refusal()
    } else {
        error
    }
}

impl Graph {
    fn capture(
        &mut self,
        bound: &BoundStream<'_>,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<()> {
        let raw_stream = bound.capture_stream()?;
        // In the global mode, other devices' threads could not copy meanwhile.
        // SAFETY: The stream is live and idle, and its context is bound.
        let status =
            unsafe { (self.calls.aclmdlRICaptureBegin)(raw_stream, CaptureMode::THREAD_LOCAL) };
        bound.cann.check("aclmdlRICaptureBegin", status)?;
        let mut capture = Capture { graph: self, raw_stream: Some(raw_stream) };
        for step in 0..steps {
            let _guard = bound.enter(CaptureState::Capturing { raw_stream, group: None });
            launch(step)?;
            if let CaptureState::Capturing { group: Some(group), .. } = bound.capture_state() {
                capture.graph.groups.push(TaskGroup { step, handle: group });
            }
        }
        capture.end()
    }

    fn update(&self, bound: &BoundStream<'_>, launch: &mut LaunchStep<'_>) -> Result<()> {
        self.groups.iter().try_for_each(|&TaskGroup { step, handle }| {
            let _guard = bound.enter(CaptureState::Updating(handle));
            launch(step)
        })
    }
}

// SAFETY: The graph holds every operator of every step, and those that take values from the host
// are given them anew.
unsafe impl Recording for Graph {
    unsafe fn replay(&self, launch: &mut LaunchStep<'_>) -> Result<()> {
        let bound = self.stream.bind()?;
        // CANN does not promise that an update is safe while a replay is still running.
        bound.wait_if(|state| state.has_pending_replay && !self.groups.is_empty())?;
        // New lengths may call for a kind of kernel that the group cannot hold. An update runs
        // nothing, so the runtime can still launch the kernels one by one, which reports any other
        // fault.
        self.update(&bound, launch).map_err(Error::into_refusal)?;
        let mut state = self.stream.state();
        state.has_pending_work = true;
        state.has_pending_replay = true;
        // SAFETY: The graph and the stream are live, and the caller vouches for the memory.
        let status = unsafe { (self.calls.aclmdlRIExecuteAsync)(self.handle, self.stream.handle) };
        bound.cann.check("aclmdlRIExecuteAsync", status).map_err(refuse_if_expected)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Some(bound) = self.stream.bind_for_release().filter(|_| !self.handle.is_null()) {
            // SAFETY: This owns the graph, and no work of it is queued.
            let status = unsafe { (self.calls.aclmdlRIDestroy)(self.handle) };
            _ = bound.cann.check("aclmdlRIDestroy", status);
        }
    }
}

/// A capture in progress. It is ended whatever happens, since until then this thread cannot copy.
struct Capture<'a> {
    graph: &'a mut Graph,
    raw_stream: Option<*mut AclStream>,
}

impl Capture<'_> {
    fn end(&mut self) -> Result<()> {
        let Some(raw_stream) = self.raw_stream.take() else { return Ok(()) };
        // SAFETY: This thread began the capture, and the pointer is to a live field.
        let status =
            unsafe { (self.graph.calls.aclmdlRICaptureEnd)(raw_stream, &mut self.graph.handle) };
        self.graph.stream.cann.check("aclmdlRICaptureEnd", status)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        _ = self.end();
    }
}
