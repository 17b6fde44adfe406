//! Graphs, which the vendor calls model running instances.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::{self, Context};
use super::step::{Slot, Step};
use super::{capture, stream, update};
use crate::failure::{
    FOREIGN_GRAPH, Failure, GRAPH_CAPTURING, GRAPH_RUNNING, RUNTIME_INVALID, Result, require,
    uphold,
};
use crate::handles::{Handle, Registry};
use crate::ledger::ledger;

pub(super) struct Graph {
    pub(super) owner: Context,
    pub(super) steps: Vec<Step>,
    pub(super) groups: BTreeMap<Handle, Vec<Arc<Slot>>>,
    /// How many of the device's streams hold its steps.
    pub(super) streams: usize,
    /// Ends each queued execution, so that its references count them.
    last_step: Arc<dyn Fn() -> Result + Send + Sync>,
}

static GRAPHS: Registry<Arc<Graph>> = Registry::new();

impl Graph {
    pub(super) fn new(owner: Context) -> Self {
        let (steps, groups) = Default::default();
        Self { owner, steps, groups, streams: 1, last_step: Arc::new(|| Ok(())) }
    }

    pub(super) fn publish(self, handle: Handle) {
        GRAPHS.all().insert(handle, Arc::new(self));
    }

    pub(super) fn streams_on(&self, device: i32) -> usize {
        if self.owner.device == device { self.streams } else { 0 }
    }
}

fn find(handle: Handle) -> Result<Arc<Graph>> {
    let context = context::current()?;
    require!(!capture::is_recording(handle), GRAPH_CAPTURING, "the graph is being captured");
    let graph = GRAPHS.all().get(&handle).cloned();
    let graph = graph
        .ok_or_else(|| Failure::violation(RUNTIME_INVALID, "a graph that is not alive was used"))?;
    require!(graph.owner == context, FOREIGN_GRAPH, "the graph belongs to another context");
    Ok(graph)
}

/// The tasks of a group in a graph of `context`.
pub(super) fn find_group(handle: Handle, context: Context) -> Result<Vec<Arc<Slot>>> {
    let graphs = GRAPHS.all();
    let mut own = graphs.values().filter(|graph| graph.owner == context);
    own.find_map(|graph| graph.groups.get(&handle).cloned()).ok_or_else(|| {
        Failure::violation(RUNTIME_INVALID, "a task group of no live graph was used")
    })
}

pub(crate) fn execute(handle: Handle, stream: Handle) -> Result {
    let graph = find(handle)?;
    let stream = stream::find(stream)?;
    capture::refuse_on(&stream)?;
    update::refuse_on(&stream)?;
    ledger().work.operator_calls += 1;
    let last = Step::Work(Arc::clone(&graph.last_step));
    stream.queue.extend(graph.steps.iter().cloned().chain([last]));
    Ok(())
}

/// The documents want every execution finished first, though 8.5 waits ten seconds for that itself.
pub(crate) fn destroy(handle: Handle) -> Result {
    let graph = find(handle)?;
    GRAPHS.all().remove(&handle);
    let queued = Arc::strong_count(&graph.last_step) - 1;
    uphold!(queued == 0, GRAPH_RUNNING, "a graph was destroyed with {queued} executions queued");
    Ok(())
}

pub(super) fn remove_if(doomed: impl Fn(Context) -> bool) -> usize {
    GRAPHS.remove_if(|graph| doomed(graph.owner))
}

pub(super) fn streams_taken(device: i32) -> usize {
    GRAPHS.all().values().map(|graph| graph.streams_on(device)).sum()
}

pub(crate) fn live() -> usize {
    GRAPHS.all().len()
}
