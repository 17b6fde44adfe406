//! The device's side of a communicator: what its collectives do on a stream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use stand_in_cuda_bridge::{Counter, Fault, Job};
use stand_in_ranks::{Collective, Member};

use crate::error::{Driver, Error, Result, Status, conclude};

const CUDA_SUCCESS: u32 = 0;
const CUDA_ERROR_NOT_READY: u32 = 600;
const CUDA_ERROR_ILLEGAL_ADDRESS: u32 = 700;
const CUDA_ERROR_LAUNCH_FAILED: u32 = 719;

/// Each collective that is queued or captured holds a reference to this.
pub(crate) struct Link {
    pub(crate) driver: Driver,
    pub(crate) context: usize,
    pub(crate) device: u8,
    pub(crate) member: Arc<Member>,
    is_closed: AtomicBool,
    injected: OnceLock<Status>,
}

impl Link {
    pub(crate) fn open(driver: Driver, id: &[u8], place: [usize; 2]) -> Result<Arc<Self>> {
        let context = (driver.current_context)();
        let device = u8::try_from((driver.device_of)(context)).map_err(|_| {
            Error::mistake(Status::UNHANDLED_CUDA_ERROR, Fault::Context, "no context is current")
        })?;
        let advance = move || _ = (driver.advance_collectives)(context);
        let member = Member::join(id, place, device, advance)?;
        let (is_closed, injected) = Default::default();
        Ok(Arc::new(Self { driver, context, device, member, is_closed, injected }))
    }

    /// Lets go of every collective that is waiting or still to run.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.member.leave();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// The asynchronous error that a test has raised, after which no collective completes.
    pub(crate) fn injected_error(&self) -> Option<Status> {
        if let Some(code) = self.driver.collective_faults.take_async_error(self.device) {
            _ = self.injected.set(Status(code));
        }
        self.injected.get().copied()
    }

    pub(crate) fn check_buffers(&self, collective: &Collective) -> Result {
        let is_stray = |&(address, bytes): &_| !(self.driver.holds)(self.context, address, bytes);
        collective.buffers().find(is_stray).map_or(Ok(()), |(address, bytes)| {
            let device = self.device;
            let message =
                format!("{bytes} bytes at {address:#x} are in no allocation of device {device}");
            Err(Error::mistake(Status::INVALID_ARGUMENT, Fault::OutOfBounds, message))
        })
    }

    pub(crate) fn enqueue(self: &Arc<Self>, collective: Collective, stream: usize) -> Result {
        let input = collective.input.map_or(0, |(address, _)| address);
        let link = self.clone();
        let operands = [input, collective.output.0];
        let job = Job::new(move || {
            let mut status = CUDA_ERROR_LAUNCH_FAILED;
            conclude("a collective", || link.run(&collective).map(|outcome| status = outcome));
            status
        });
        match (self.driver.enqueue_collective)(self.context, stream, job, &operands) {
            CUDA_SUCCESS => Ok(()),
            code => Err(Error::mishap(Status::UNHANDLED_CUDA_ERROR, format!("CUDA error {code}"))),
        }
    }

    /// One attempt, which gives a `CUresult`.
    fn run(&self, collective: &Collective) -> Result<u32> {
        if let Err(error) = self.check_buffers(collective) {
            error.publish("memory was freed under a collective");
            return Ok(CUDA_ERROR_ILLEGAL_ADDRESS);
        }
        let read = |address, to: &mut [u8]| {
            // SAFETY: The pointer and the length are those of one slice.
            unsafe { (self.driver.read)(self.context, address, to.as_mut_ptr(), to.len()) };
        };
        let (address, bytes) = collective.output;
        let output = if self.is_closed() {
            vec![0xff; bytes]
        } else if self.injected_error().is_none()
            && let Some(output) = self.member.exchange(collective, read)?
        {
            (self.driver.increment)(Counter::CompletedCollectives);
            output
        } else {
            return Ok(CUDA_ERROR_NOT_READY);
        };
        // SAFETY: The pointer and the length are those of one vector.
        unsafe { (self.driver.write)(self.context, address, output.as_ptr(), output.len()) };
        Ok(CUDA_SUCCESS)
    }
}
