//! Capturing a stream: its steps are recorded and do not run.

use std::cell::Cell;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::context::Context;
use super::graph::Graph;
use super::step::{Slot, Step};
use super::stream::{self, Stream};
use super::{system, update};
use crate::call::{Out, non_null};
use crate::failure::{
    CAPTURE_SPOILT, Failure, INVALID_PARAMETER, MODE_FORBIDS, NOT_CAPTURING, RUNTIME_INVALID,
    Result, STREAM_CAPTURING, TASK_GROUP_STATE, TASK_TYPE_REFUSED, WRONG_THREAD, require,
};
use crate::handles::{Handle, Registry};

const GLOBAL: i32 = 0;
const RELAXED: i32 = 2;

struct Capture {
    handle: Handle,
    graph: Graph,
    mode: i32,
    thread: ThreadId,
    is_spoilt: bool,
    open_group: Option<Vec<Arc<Slot>>>,
}

/// By the handle of the stream.
static CAPTURES: Registry<Capture> = Registry::new();

thread_local! {
    static THREAD_MODE: Cell<i32> = const { Cell::new(GLOBAL) };
}

fn not_capturing() -> Failure {
    Failure::new(NOT_CAPTURING, "the stream is not capturing")
}

fn with<T>(stream: &Stream, action: impl FnOnce(&mut Capture) -> Result<T>) -> Result<T> {
    action(CAPTURES.all().get_mut(&stream.handle).ok_or_else(not_capturing)?)
}

fn check_mode(mode: i32) -> Result {
    require!((GLOBAL..=RELAXED).contains(&mode), RUNTIME_INVALID, "{mode} is not a capture mode");
    Ok(())
}

pub(super) fn is_active(stream: &Stream) -> bool {
    CAPTURES.all().contains_key(&stream.handle)
}

pub(super) fn is_active_in(context: Context) -> bool {
    CAPTURES.all().values().any(|capture| capture.graph.owner == context)
}

pub(super) fn is_recording(graph: Handle) -> bool {
    CAPTURES.all().values().any(|capture| capture.handle == graph)
}

pub(super) fn refuse_on(stream: &Stream) -> Result {
    require!(!is_active(stream), STREAM_CAPTURING, "the stream is capturing");
    Ok(())
}

pub(crate) fn spoil(stream: Handle) {
    CAPTURES.all().entry(stream).and_modify(|capture| capture.is_spoilt = true);
}

/// Refuses a synchronous copy, and spoils the captures whose mode forbids it to this thread.
///
/// This is the guide's rule. The source of 8.5 is milder: it looks at one context and spoils none.
pub(super) fn check_unsafe_call() -> Result {
    let thread = thread::current().id();
    let own_mode = THREAD_MODE.get();
    let mut is_allowed = true;
    for capture in CAPTURES.all().values_mut() {
        let forbids = match capture.thread == thread {
            true => capture.mode != RELAXED && own_mode != RELAXED,
            false => capture.mode == GLOBAL && own_mode == GLOBAL,
        };
        capture.is_spoilt |= forbids;
        is_allowed &= !forbids;
    }
    require!(is_allowed, MODE_FORBIDS, "the mode of a capture forbids this call");
    Ok(())
}

pub(crate) fn exchange_mode(mode: Option<&mut i32>) -> Result {
    let mode = mode.ok_or_else(|| Failure::new(INVALID_PARAMETER, "the mode is null"))?;
    check_mode(*mode)?;
    *mode = THREAD_MODE.replace(*mode);
    Ok(())
}

pub(crate) fn begin(stream: Handle, mode: i32) -> Result {
    require!(stream != Handle::NULL, RUNTIME_INVALID, "the default stream cannot be captured");
    let stream = stream::find(stream)?;
    check_mode(mode)?;
    refuse_on(&stream)?;
    update::refuse_on(&stream)?;
    stream::check_supply(stream.owner.device)?;
    let capture = Capture {
        handle: Handle::fresh(),
        graph: Graph::new(stream.owner),
        mode,
        thread: thread::current().id(),
        is_spoilt: false,
        open_group: None,
    };
    CAPTURES.all().insert(stream.handle, capture);
    Ok(())
}

pub(super) fn record(stream: &Stream, step: Step) -> Result {
    let depth = system::machine()?.stream_depth.get();
    let is_full = with(stream, |it| Ok(it.graph.steps.len() == it.graph.streams * depth))?;
    let supply = if is_full { stream::check_supply(stream.owner.device) } else { Ok(()) };
    with(stream, |capture| {
        require!(!capture.is_spoilt, CAPTURE_SPOILT, "the capture is spoilt");
        supply.inspect_err(|_| capture.is_spoilt = true)?;
        if let Some(group) = &mut capture.open_group {
            let Step::Operator(slot, _) = &step else {
                return Err(Failure::new(TASK_TYPE_REFUSED, "a task group holds only operators"));
            };
            group.push(Arc::clone(slot));
        }
        capture.graph.streams += usize::from(is_full);
        capture.graph.steps.push(step);
        Ok(())
    })
}

pub(crate) fn report(stream: Handle, status: Out<i32>, graph: Out<Handle>) -> Result {
    const NONE: i32 = 0;
    const ACTIVE: i32 = 1;
    const INVALIDATED: i32 = 2;
    let stream = stream::find(stream)?;
    require!(status.is_some() || graph.is_some(), INVALID_PARAMETER, "both results are null");
    let found =
        with(&stream, |it| Ok((if it.is_spoilt { INVALIDATED } else { ACTIVE }, it.handle)));
    let (state, handle) = found.unwrap_or((NONE, Handle::NULL));
    if let Some(status) = status {
        status.write(state);
    }
    if let Some(graph) = graph {
        graph.write(handle);
    }
    Ok(())
}

/// Even when this fails the capture is over, and no graph is left to destroy.
pub(crate) fn end(stream: Handle, created: Out<Handle>) -> Result {
    let stream = stream::find(stream)?;
    let created = non_null(created)?.write(Handle::NULL);
    let capture = CAPTURES.all().remove(&stream.handle).ok_or_else(not_capturing)?;
    let may_end = capture.mode == RELAXED || capture.thread == thread::current().id();
    require!(may_end, WRONG_THREAD, "the capture began on another thread");
    require!(!capture.is_spoilt, CAPTURE_SPOILT, "the capture is spoilt");
    require!(capture.open_group.is_none(), TASK_GROUP_STATE, "a task group is still open");
    capture.graph.publish(capture.handle);
    *created = capture.handle;
    Ok(())
}

pub(crate) fn begin_group(stream: Handle) -> Result {
    with(&*stream::find(stream)?, |capture| {
        require!(capture.open_group.is_none(), TASK_GROUP_STATE, "a task group is already open");
        capture.open_group = Some(Vec::new());
        Ok(())
    })
}

pub(crate) fn end_group(stream: Handle, created: Out<Handle>) -> Result {
    let stream = stream::find(stream)?;
    let created = non_null(created)?.write(Handle::NULL);
    with(&stream, |capture| {
        let group = capture.open_group.take();
        let group = group.ok_or_else(|| Failure::new(TASK_GROUP_STATE, "no task group is open"))?;
        require!(!capture.is_spoilt, CAPTURE_SPOILT, "the capture is spoilt");
        *created = Handle::fresh();
        capture.graph.groups.insert(*created, group);
        Ok(())
    })
}

pub(super) fn streams_taken(device: i32) -> usize {
    CAPTURES.all().values().map(|capture| capture.graph.streams_on(device)).sum()
}

pub(crate) fn live() -> usize {
    CAPTURES.all().len()
}
