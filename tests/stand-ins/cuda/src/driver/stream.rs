//! Queues of work that runs only when it is waited for.

use std::sync::Mutex;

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
}

#[derive(Default)]
pub(crate) struct Stream(Mutex<Vec<Work>>);

impl Stream {
    pub(crate) fn push(&self, work: Work) {
        lock(&self.0).push(work);
    }

    /// Runs what is queued. A failure discards the rest, and stays with the context.
    pub(crate) fn finish(&self, context: &Context) -> Result {
        // The lock is held throughout, so that a second thread's wait cannot return early.
        for work in lock(&self.0).drain(..) {
            context.health()?;
            work.run(context).inspect_err(|error| _ = context.failure.set(error.status))?;
        }
        context.health()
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
        }
        Ok(())
    }
}
