//! A device's own graph, and mistakes that real ones make.

use std::sync::Arc;

use tensorhal::hal::*;

use super::{Node, WorkQueue};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flaw {
    None,
    DropsLastStep,
    /// This operation keeps the values that the input in this slot had when it was recorded.
    Freezes(&'static str, usize),
}

pub(super) struct Recorded {
    nodes: Vec<Node>,
    frozen: Vec<Memory>,
    queue: Arc<WorkQueue>,
}

impl Recorded {
    pub(super) fn new(nodes: Vec<Node>, flaw: Flaw, queue: &Arc<WorkQueue>) -> Result<Self> {
        let mut recorded = Self { nodes, frozen: Vec::new(), queue: queue.clone() };
        match flaw {
            Flaw::None => {}
            Flaw::DropsLastStep => drop(recorded.nodes.pop()),
            Flaw::Freezes(operation, slot) => recorded.freeze(operation, slot)?,
        }
        Ok(recorded)
    }

    fn freeze(&mut self, operation: &str, slot: usize) -> Result<()> {
        self.queue.drain()?;
        let nodes = self.nodes.iter_mut().filter(|node| node.operation == operation);
        for input in nodes.filter_map(|node| node.inputs[slot].as_mut()) {
            let cpu = &self.queue.cpu;
            let mut bytes = vec![0; input.bytes()];
            let copy = Region::new(cpu.alloc(bytes.len())?, 0, bytes.len());
            self.frozen.push(copy.memory());
            // SAFETY: Both regions are live, and as long as the bytes.
            unsafe { cpu.download(*input, &mut bytes).and_then(|()| cpu.upload(copy, &bytes)) }?;
            *input = copy;
        }
        Ok(())
    }
}

// SAFETY: Without a flaw it queues every step in order. No test drops a step that writes indices.
unsafe impl Recording for Recorded {
    unsafe fn replay(&self, _: &mut LaunchStep<'_>) -> Result<()> {
        self.nodes.iter().try_for_each(|node| self.queue.launch(node.clone()))
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        let is_idle = self.queue.pending.lock().unwrap().is_empty();
        assert!(is_idle || std::thread::panicking(), "a recording was dropped while it was queued");
        // SAFETY: The blocks are its own, and no work is queued.
        self.frozen.drain(..).for_each(|block| unsafe { self.queue.cpu.free(block) });
    }
}
