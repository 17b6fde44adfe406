//! Queues of work that runs only when it is waited for.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use stand_in_cuda_bridge::{Fault, Job, Report};

use super::{Context, Error, Handle, LockedRange, Result, Status, lock};
use crate::machine::Launch;

pub(crate) enum Work {
    Upload {
        address: u64,
        bytes: Vec<u8>,
    },
    LockedUpload {
        address: u64,
        from: LockedRange,
    },
    LockedDownload {
        address: u64,
        to: LockedRange,
    },
    Fill {
        address: u64,
        bytes: usize,
        value: u8,
    },
    Kernel {
        function: Handle,
        launch: Launch,
    },
    /// From another library, which makes its own reports.
    Foreign(Job),
    /// For the work of another stream.
    Wait(Mark),
}

/// All that a stream had been given at some moment.
#[derive(Clone)]
pub(crate) struct Mark {
    stream: Arc<Stream>,
    given: u64,
}

impl Mark {
    fn is_reached(&self) -> bool {
        self.stream.done.load(Ordering::Acquire) >= self.given
    }

    /// Runs the stream this far and no further, and with it whatever it waits for. A failure
    /// discards the rest, and stays with the context.
    pub(crate) fn reach(&self, context: &Context) -> Result {
        let mut outcome = Ok(());
        loop {
            // The lock is held while work runs, so that a second thread's wait cannot return early.
            let mut queue = lock(&self.stream.queue);
            if self.is_reached() {
                return outcome.and(context.health());
            }
            if let Some(Work::Wait(other)) = queue.front()
                && !other.is_reached()
            {
                // Another thread may be running that stream, and come to wait for this one.
                let other = other.clone();
                drop(queue);
                outcome = outcome.and(other.reach(context));
                continue;
            }
            let work = queue.pop_front().expect("work that is not done is queued");
            let _done = CountsAsDone(&self.stream);
            outcome = outcome.and_then(|()| context.health()).and_then(|()| {
                work.run(context).inspect_err(|error| _ = context.failure.set(error.status))
            });
        }
    }
}

/// Counts one piece of work when it is dropped, even by a panic.
struct CountsAsDone<'a>(&'a Stream);

impl Drop for CountsAsDone<'_> {
    fn drop(&mut self) {
        self.0.done.fetch_add(1, Ordering::Release);
    }
}

#[derive(Default)]
pub(crate) struct Stream {
    queue: Mutex<VecDeque<Work>>,
    /// The pieces of work that have left the queue. It changes only under the queue's lock.
    done: AtomicU64,
    last_use: AtomicU64,
}

impl Stream {
    pub(crate) fn push(&self, work: Work) {
        static CLOCK: AtomicU64 = AtomicU64::new(1);
        lock(&self.queue).push_back(work);
        self.last_use.store(CLOCK.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// It is larger for a stream that was given work later.
    pub(super) fn last_use(&self) -> u64 {
        self.last_use.load(Ordering::Relaxed)
    }

    pub(crate) fn mark(self: &Arc<Self>) -> Mark {
        let queue = lock(&self.queue);
        Mark { stream: self.clone(), given: self.done.load(Ordering::Acquire) + queue.len() as u64 }
    }

    /// Runs what is queued.
    pub(crate) fn finish(self: &Arc<Self>, context: &Context) -> Result {
        self.mark().reach(context)
    }
}

impl Work {
    fn run(self, context: &Context) -> Result {
        let find = |address, bytes| {
            context.heap.find(address, bytes).map_err(|why| Report {
                fault: Fault::OutOfBounds,
                message: format!("memory was freed under a queued copy or fill: {why}"),
            })
        };
        match self {
            Self::Upload { address, bytes } => find(address, bytes.len())?.write(address, &bytes),
            Self::LockedUpload { address, from } => {
                from.copy_to(&*find(address, from.bytes)?, address)?
            }
            Self::LockedDownload { address, to } => {
                to.copy_from(&*find(address, to.bytes)?, address)?
            }
            Self::Fill { address, bytes, value } => {
                find(address, bytes)?.fill(address, bytes, value)
            }
            Self::Kernel { function, launch } => {
                context.functions.get(function).map_err(|_| {
                    let message = format!("{} was unloaded while queued", launch.kernel.name);
                    Error::new(Status::LAUNCH_FAILED, Fault::InvalidCall, message)
                })?;
                launch.run(&context.heap)?;
            }
            Self::Foreign(job) => match Status(job.run()) {
                Status::SUCCESS => {}
                failure => return Err(failure.into()),
            },
            Self::Wait(_) => {}
        }
        Ok(())
    }
}
