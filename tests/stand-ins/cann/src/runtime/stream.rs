//! Streams: queues that run only when they are waited for.

use std::sync::Arc;
use std::time::Duration;

use super::context::{self, Context};
use super::queue::StepQueue;
use super::step::Step;
use super::{capture, graph, system, update};
use crate::call::{Out, non_null};
use crate::failure::{
    CAPTURE_IMPLICIT, FOREIGN_STREAM, Failure, OUT_OF_STREAMS, RUNTIME_INVALID, Result, require,
    uphold,
};
use crate::handles::{Handle, Registry};
use crate::ledger::ledger;

pub(crate) struct Stream {
    pub(crate) handle: Handle,
    pub(crate) owner: Context,
    pub(super) queue: StepQueue,
}

impl Stream {
    /// Records a step, makes it an update or queues it, as the stream's state has it.
    pub(crate) fn submit(&self, step: Step) -> Result {
        if capture::is_active(self) {
            return capture::record(self, step);
        }
        self.queue.extend([update::redirect(self, step)?]);
        Ok(())
    }

    pub(crate) fn wait(&self) -> Result {
        self.begin_wait()?;
        self.queue.drain(Duration::MAX)
    }

    fn begin_wait(&self) -> Result {
        capture::refuse_on(self)?;
        ledger().work.waits += 1;
        Ok(())
    }
}

static STREAMS: Registry<Arc<Stream>> = Registry::new();

/// Finds a stream of the current context.
pub(crate) fn find(handle: Handle) -> Result<Arc<Stream>> {
    let context = context::current()?;
    if handle == Handle::NULL {
        let is_barred = capture::is_active_in(context);
        require!(!is_barred, CAPTURE_IMPLICIT, "the default stream was used during a capture");
        return Err(Failure::not_modelled("the default stream"));
    }
    let stream = STREAMS.all().get(&handle).cloned();
    let stream = stream.ok_or_else(|| {
        Failure::violation(RUNTIME_INVALID, "a stream that is not alive was used")
    })?;
    require!(stream.owner == context, FOREIGN_STREAM, "the stream belongs to another context");
    Ok(stream)
}

pub(super) fn all() -> Vec<Arc<Stream>> {
    STREAMS.all().values().cloned().collect()
}

/// Checks that a device can spare a stream. Graphs draw on the same supply.
pub(super) fn check_supply(device: i32) -> Result {
    let created = all().iter().filter(|other| other.owner.device == device).count();
    let taken = created + capture::streams_taken(device) + graph::streams_taken(device);
    require!(taken < system::machine()?.streams, OUT_OF_STREAMS, "the device has {taken} streams");
    Ok(())
}

pub(crate) fn create(created: Out<Handle>) -> Result {
    let created = non_null(created)?;
    let owner = context::current()?;
    check_supply(owner.device)?;
    let handle = *created.write(Handle::fresh());
    STREAMS.all().insert(handle, Arc::new(Stream { handle, owner, queue: StepQueue::default() }));
    Ok(())
}

pub(crate) fn destroy(handle: Handle) -> Result {
    let stream = find(handle)?;
    capture::refuse_on(&stream)?;
    STREAMS.all().remove(&handle);
    let queued = stream.queue.len();
    uphold!(queued == 0, RUNTIME_INVALID, "a stream was destroyed with {queued} tasks queued");
    Ok(())
}

pub(crate) fn synchronize(handle: Handle) -> Result {
    find(handle)?.wait()
}

/// Only a collective takes any time, so nothing else can make this time out.
pub(crate) fn synchronize_within(handle: Handle, milliseconds: i32) -> Result {
    const FOR_EVER: i32 = -1;
    require!(milliseconds >= FOR_EVER, RUNTIME_INVALID, "{milliseconds} is not a timeout");
    let stream = find(handle)?;
    stream.begin_wait()?;
    stream.queue.drain(u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis))
}

pub(crate) fn abort(handle: Handle) -> Result {
    find(handle).map(|stream| stream.queue.abort())
}

pub(crate) fn advance_collectives(context: Context) {
    let streams = all().into_iter().filter(|stream| stream.owner == context);
    streams.for_each(|stream| stream.queue.advance_collectives());
}

/// Waits for the streams of the current context, and not for those of others on the device.
pub(crate) fn synchronize_device() -> Result {
    let context = context::current()?;
    let mut streams = all();
    streams.retain(|stream| stream.owner == context);
    streams.iter().try_for_each(|stream| capture::refuse_on(stream))?;
    ledger().work.waits += 1;
    let outcomes: Vec<_> = streams.iter().map(|stream| stream.queue.drain(Duration::MAX)).collect();
    outcomes.into_iter().collect()
}

/// The answer is for the moment of the call. The work then runs, so that polling comes to an end.
pub(crate) fn query(handle: Handle, status: Out<i32>) -> Result {
    const COMPLETE: i32 = 0;
    const NOT_READY: i32 = 1;
    let stream = find(handle)?;
    let status = non_null(status)?;
    let is_idle = stream.queue.len() == 0;
    stream.begin_wait()?;
    let is_stalled = stream.queue.advance()?.is_stalled();
    status.write(if is_idle && !is_stalled { COMPLETE } else { NOT_READY });
    Ok(())
}

pub(crate) fn remove_if(doomed: impl Fn(Context) -> bool) -> usize {
    STREAMS.remove_if(|stream| doomed(stream.owner))
}

pub(crate) fn live() -> usize {
    STREAMS.all().len()
}
