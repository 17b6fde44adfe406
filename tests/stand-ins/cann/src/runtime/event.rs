//! Events, which alone order one stream after another.
//!
//! A wait for an ordinary event is a wait for its latest record. An external event is one flag,
//! which stays raised until it is reset, and is the only kind that a graph may hold.

use stand_in_ranks::pause;

use super::step::{Signal, Step};
use super::{capture, context, queue, stream};
use crate::call::{Out, non_null};
use crate::failure::{
    CAPTURE_DEPENDENCY, Failure, NOT_SUPPORTED, RUNTIME_INVALID, Result, STREAM_ABORTED, modelled,
    require, uphold,
};
use crate::handles::{Handle, Registry};
use crate::ledger::ledger;

pub(crate) const SYNC: u32 = 0x01;
const PROGRESS: u32 = 0x02;
const TIME_LINE: u32 = 0x08;
const EXTERNAL: u32 = 0x20;

/// Which family of functions made an event.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Plain,
    Extended,
}

#[derive(Clone)]
struct Event {
    origin: Origin,
    flags: u32,
    /// Absent until an ordinary event is recorded.
    signal: Option<Signal>,
}

static EVENTS: Registry<Event> = Registry::new();

fn find(handle: Handle) -> Result<Event> {
    let event = EVENTS.all().get(&handle).cloned();
    event.ok_or_else(|| Failure::violation(RUNTIME_INVALID, "an event that is not alive was used"))
}

impl Event {
    fn check_use_on(&self, stream: &stream::Stream) -> Result {
        if self.flags == EXTERNAL || !capture::is_active(stream) {
            return Ok(());
        }
        require!(self.origin == Origin::Extended, NOT_SUPPORTED, "this event cannot be captured");
        Err(Failure::not_modelled("a capture across streams"))
    }

    fn check_orders_streams(&self) -> Result {
        require!(self.flags & (SYNC | EXTERNAL) != 0, NOT_SUPPORTED, "the event lacks SYNC");
        Ok(())
    }
}

pub(crate) fn create(created: Out<Handle>, flags: u32, origin: Origin) -> Result {
    let created = non_null(created)?;
    context::current()?;
    let is_external = flags & EXTERNAL != 0;
    let may_be_external = flags == EXTERNAL && origin == Origin::Plain;
    require!(!is_external || may_be_external, RUNTIME_INVALID, "this event cannot be external");
    modelled!(
        flags != 0 && flags & !(SYNC | PROGRESS | TIME_LINE | EXTERNAL) == 0,
        "flags {flags}"
    );
    let signal = is_external.then(Signal::default);
    created.write(EVENTS.insert(Event { origin, flags, signal }));
    Ok(())
}

pub(crate) fn destroy(handle: Handle) -> Result {
    let Event { flags, signal, .. } = find(handle)?;
    EVENTS.all().remove(&handle);
    let is_in_use = flags == EXTERNAL && signal.is_some_and(|signal| signal.is_shared());
    uphold!(!is_in_use, RUNTIME_INVALID, "an event was destroyed under a graph or a queued task");
    Ok(())
}

pub(crate) fn record(handle: Handle, stream: Handle) -> Result {
    let event = find(handle)?;
    let stream = stream::find(stream)?;
    event.check_use_on(&stream)?;
    let signal = event.signal.filter(|_| event.flags == EXTERNAL).unwrap_or_default();
    stream.submit(Step::Raise(signal.clone()))?;
    EVENTS.all().entry(handle).and_modify(|event| event.signal = Some(signal));
    Ok(())
}

pub(crate) fn wait(stream: Handle, handle: Handle) -> Result {
    let event = find(handle)?;
    let stream = stream::find(stream)?;
    event.check_orders_streams()?;
    let is_extended = event.origin == Origin::Extended;
    let leaves_capture = is_extended && event.signal.is_some() && capture::is_active(&stream);
    require!(!leaves_capture, CAPTURE_DEPENDENCY, "the event was recorded outside the capture");
    event.check_use_on(&stream)?;
    modelled!(is_extended || event.signal.is_some(), "a wait for a plain event before its record");
    event.signal.map_or(Ok(()), |signal| stream.submit(Step::Wait(signal)))
}

pub(crate) fn reset(handle: Handle, stream: Handle) -> Result {
    let event = find(handle)?;
    let stream = stream::find(stream)?;
    require!(event.origin == Origin::Plain, NOT_SUPPORTED, "an extended event cannot be reset");
    event.check_orders_streams()?;
    event.check_use_on(&stream)?;
    event.signal.map_or(Ok(()), |signal| stream.submit(Step::Lower(signal)))
}

/// A fault in the work before the record is left for its stream to report.
pub(crate) fn synchronize(handle: Handle) -> Result {
    let event = find(handle)?;
    require!(event.flags != EXTERNAL, NOT_SUPPORTED, "the host cannot wait for an external event");
    ledger().work.waits += 1;
    let Some(signal) = event.signal else { return Ok(()) };
    while queue::raise(&signal, &[]).is_stalled() {
        pause();
    }
    require!(!signal.was_discarded(), STREAM_ABORTED, "the event's stream was aborted");
    if signal.is_raised() { Ok(()) } else { Err(queue::never_raised()) }
}

pub(crate) fn live() -> usize {
    EVENTS.all().len()
}
