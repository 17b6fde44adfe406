//! The order in which queued steps run: each as late as it may, and an update as early as harms.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stand_in_ranks::pause;

use super::step::{Signal, Slot, Step};
use super::stream::{self, Stream};
use crate::failure::{
    Failure, Result, STREAM_ABORTED, STREAM_WAIT_TIMED_OUT, WAIT_TIMED_OUT, require,
};
use crate::handles::lock;

#[derive(Default)]
pub(crate) struct StepQueue {
    steps: Mutex<VecDeque<Step>>,
    /// The first fault since the last synchronisation. It is held while a step runs, so that a
    /// second waiter cannot overtake the step, but never while another queue runs.
    fault: Mutex<Option<Failure>>,
    aborts: AtomicU64,
}

/// Why a queue stopped running.
#[derive(Clone, Copy)]
pub(crate) enum Flow {
    /// It has run all that was wanted.
    Ended,
    /// A collective is waiting for other ranks.
    Stalled,
}

impl Flow {
    pub(crate) fn is_stalled(self) -> bool {
        matches!(self, Self::Stalled)
    }
}

impl StepQueue {
    pub(crate) fn extend(&self, steps: impl IntoIterator<Item = Step>) {
        lock(&self.steps).extend(steps.into_iter().map(Step::with_mishap));
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.steps).len()
    }

    /// Runs the steps queued so far, past any fault, and reports the first. It waits for other
    /// ranks with no lock held, and for no longer than `patience`.
    pub(crate) fn drain(&self, patience: Duration) -> Result {
        let end = Signal::default();
        let start = Instant::now();
        let aborts = self.aborts.load(SeqCst);
        let is_aborted = || self.aborts.load(SeqCst) != aborts;
        self.extend([Step::Raise(end.clone())]);
        let mut is_late = false;
        while !is_late && self.run_while(&|_| !end.is_raised() && !is_aborted(), &[]).is_stalled() {
            pause();
            is_late = start.elapsed() > patience;
        }
        if end.is_raised() {
            return self.take_fault();
        }
        lock(&self.steps).retain(|step| !step.raises(&end));
        require!(!is_aborted(), STREAM_ABORTED, "the stream was aborted");
        Err(Failure::new(STREAM_WAIT_TIMED_OUT, "the wait timed out"))
    }

    /// Runs what can run without waiting for other ranks.
    pub(crate) fn advance(&self) -> Result<Flow> {
        let flow = self.run_while(&|steps| !steps.is_empty(), &[]);
        self.take_fault().map(|()| flow)
    }

    /// Runs as far as other ranks may need, and keeps any fault for the host.
    pub(crate) fn advance_collectives(&self) {
        self.run_while(&|steps| steps.iter().any(|it| matches!(it, Step::Collective(_))), &[]);
    }

    /// Discards the steps, and ends every wait for them.
    pub(crate) fn abort(&self) {
        let _between_steps = lock(&self.fault);
        let mut steps = lock(&self.steps);
        self.aborts.fetch_add(1, SeqCst);
        steps.drain(..).for_each(Step::discard);
    }

    fn take_fault(&self) -> Result {
        lock(&self.fault).take().map_or(Ok(()), Err)
    }

    /// `held` are the queues that stand still until this one has advanced.
    fn run_while(&self, is_wanted: &dyn Fn(&VecDeque<Step>) -> bool, held: &[&Self]) -> Flow {
        let held = [held, &[self]].concat();
        loop {
            let next = {
                let _between_steps = lock(&self.fault);
                let steps = lock(&self.steps);
                if !is_wanted(&steps) {
                    return Flow::Ended;
                }
                // The references to other steps are counted, to tell whether they are queued.
                let matters =
                    |it: &&Step| matches!(it, Step::Operator(..)) || it.obstacle().is_some();
                steps.front().filter(matters).cloned()
            };
            let obstacle = next.as_ref().and_then(Step::obstacle);
            if obstacle.is_some_and(|signal| raise(signal, &held).is_stalled()) {
                return Flow::Stalled;
            }
            let is_stuck = obstacle.is_some_and(|signal| !signal.is_raised());
            if let Some(Step::Operator(slot, _)) = &next {
                overtake(slot, &held);
            }

            let mut fault = lock(&self.fault);
            let mut steps = lock(&self.steps);
            // Another waiter may have moved the queue on in the meantime.
            let is_held = steps.front().is_some_and(|step| step.obstacle().is_some());
            if is_held && !is_stuck || !is_wanted(&steps) {
                continue;
            }
            let Some(step) = steps.pop_front() else { return Flow::Ended };
            drop(steps);
            let outcome =
                if step.obstacle().is_some() { Err(never_raised()) } else { step.attempt() };
            if let Ok(false) = outcome {
                lock(&self.steps).push_front(step);
                return Flow::Stalled;
            }
            *fault = fault.take().or(outcome.err());
        }
    }
}

pub(crate) fn never_raised() -> Failure {
    Failure::violation(WAIT_TIMED_OUT, "a wait would hang: nothing that can run records its event")
}

fn streams_besides(held: &[&StepQueue]) -> Vec<Arc<Stream>> {
    let mut streams = stream::all();
    streams.retain(|stream| !held.iter().any(|&queue| std::ptr::eq(queue, &stream.queue)));
    streams
}

/// Runs the stream that raises a signal no further than it must, if there is one.
pub(crate) fn raise(signal: &Signal, held: &[&StepQueue]) -> Flow {
    let is_pending = |steps: &VecDeque<Step>| {
        !signal.is_raised() && steps.iter().any(|step| step.raises(signal))
    };
    for stream in streams_besides(held) {
        if stream.queue.run_while(&is_pending, held).is_stalled() {
            return Flow::Stalled;
        }
    }
    Flow::Ended
}

/// Lets a second update of a task replace the first before the task has run, unless a wait holds
/// it back. A stream of updates does run ahead of the executions that they are meant for.
fn overtake(slot: &Arc<Slot>, held: &[&StepQueue]) {
    if !slot.has_unused_update() {
        return;
    }
    let is_free_to_update = |steps: &VecDeque<Step>| {
        steps.iter().take_while(|step| step.obstacle().is_none()).any(|step| step.updates(slot))
    };
    for stream in streams_besides(held) {
        stream.queue.run_while(&is_free_to_update, held);
    }
}
