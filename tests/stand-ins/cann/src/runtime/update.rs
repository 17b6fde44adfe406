//! Updating a graph's task group. An update is itself a step of the stream that it is issued on,
//! and changes the graph only when that step runs.

use std::sync::Arc;
use std::vec;

use super::settings::Updates;
use super::step::{Slot, Step};
use super::stream::{self, Stream};
use super::{capture, graph, system};
use crate::failure::{
    Failure, NOT_SUPPORTED, RUNTIME_INTERNAL, Result, TASK_GROUP_STATE, TASK_TYPE_REFUSED, require,
};
use crate::handles::{Handle, Registry};

struct Update {
    group: Handle,
    remaining: vec::IntoIter<Arc<Slot>>,
}

/// By the handle of the stream.
static UPDATES: Registry<Update> = Registry::new();

fn check_driver(refusing: Updates) -> Result {
    let is_old = system::machine()?.updates == refusing;
    require!(!is_old, NOT_SUPPORTED, "the driver is too old to update a task");
    Ok(())
}

pub(super) fn refuse_on(stream: &Stream) -> Result {
    let is_updating = UPDATES.all().contains_key(&stream.handle);
    require!(!is_updating, TASK_GROUP_STATE, "the stream is updating a task group");
    Ok(())
}

pub(crate) fn begin(stream: Handle, group: Handle) -> Result {
    let stream = stream::find(stream)?;
    capture::refuse_on(&stream)?;
    refuse_on(&stream)?;
    check_driver(Updates::RefusedAtBegin)?;
    let remaining = graph::find_group(group, stream.owner)?.into_iter();
    let mut updates = UPDATES.all();
    let is_taken = updates.values().any(|update| update.group == group);
    require!(!is_taken, TASK_GROUP_STATE, "another stream is updating the task group");
    updates.insert(stream.handle, Update { group, remaining });
    Ok(())
}

/// What a step becomes on a stream that may be updating.
pub(super) fn redirect(stream: &Stream, step: Step) -> Result<Step> {
    let mut updates = UPDATES.all();
    let Some(update) = updates.get_mut(&stream.handle) else { return Ok(step) };
    let Step::Operator(issued, _) = step else {
        return Err(Failure::new(TASK_TYPE_REFUSED, "only an operator can update a task"));
    };
    // As in the vendor's runtime, a task that is refused has still taken its turn.
    let slot = update.remaining.next();
    let slot = slot.ok_or_else(|| Failure::new(RUNTIME_INTERNAL, "the group has no more tasks"))?;
    let old = slot.launch();
    let new = issued.launch();
    require!(old.operator == new.operator, RUNTIME_INTERNAL, "the task is {}", old.operator);
    require!(old.copies == new.copies, RUNTIME_INTERNAL, "the task copies {} operands", old.copies);
    check_driver(Updates::RefusedAtLaunch)?;
    Ok(Step::Update(slot, new))
}

pub(crate) fn end(stream: Handle) -> Result {
    let stream = stream::find(stream)?;
    let update = UPDATES.all().remove(&stream.handle);
    let update = update.ok_or_else(|| Failure::new(TASK_GROUP_STATE, "no update has begun"))?;
    let missing = update.remaining.len();
    require!(missing == 0, RUNTIME_INTERNAL, "{missing} tasks of the group were not updated");
    Ok(())
}
