//! The thread that watches over a rank while its own threads work or wait.
//!
//! It sends heartbeats to the other ranks, and detects those that have died. A vendor's collective
//! waits for a dead rank for ever, and with it whatever waits for the device, so after a failure
//! this thread aborts it.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tensorhal_hal::{Communicator, Error, ErrorKind, Result};

use super::link::{Link, ended};
use super::message::Kind;
use crate::runtime::Runtime;

/// Times are counted in ticks, so that ranks which were all suspended do not find each other late.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SECOND: u32 = 10;
const MAX_SILENCE_SECONDS: u32 = 10;

/// What a rank's own threads share with its monitor.
pub(super) struct Shared {
    /// Before the runtime, which it must not outlive.
    pub(super) communicator: OnceLock<Box<dyn Communicator>>,
    pub(super) link: Arc<Link>,
    pub(super) runtime: Arc<Runtime>,
}

pub(super) struct Monitor {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Monitor {
    pub(super) fn start(shared: Arc<Shared>) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            let mut state =
                MonitorState { shared: &shared, ticks: 0, stalled_ticks: 0, launches: 0 };
            let mut has_ended = false;
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                // Not on the tick that ends the group, so that the others hear of it first. And on
                // every later one, since a launch may have been under way.
                if has_ended && shared.runtime.has_collectives_of(&shared.link.health()) {
                    shared.communicator.get().inspect(|it| it.abort());
                }
                has_ended = state.tick().map_err(|failure| shared.link.end(failure)).is_err();
            }
        };
        let thread = thread::Builder::new().name("tensorhal-group".into()).spawn(run);
        let refused = |error| {
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot start a thread: {error}"))
        };
        Ok(Self { stop, thread: thread.map_err(refused)? })
    }

    pub(super) fn stop(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

struct MonitorState<'a> {
    shared: &'a Shared,
    ticks: u32,
    /// For how long a thread has held the device, with the same collectives on its queue.
    stalled_ticks: u32,
    launches: u64,
}

impl MonitorState<'_> {
    fn tick(&mut self) -> Result<()> {
        let Shared { communicator, link, runtime } = self.shared;
        link.check()?;
        if let Some(rank) = link.find_silent_rank(MAX_SILENCE_SECONDS * TICKS_PER_SECOND)? {
            return Err(ended(format_args!(
                "rank {rank} has been silent for {MAX_SILENCE_SECONDS} s: it has died or been \
                 stopped, or the network has failed"
            )));
        }
        if self.ticks.is_multiple_of(TICKS_PER_SECOND) {
            link.send_to_all(Kind::Heartbeat, "");
        }
        self.ticks = self.ticks.wrapping_add(1);

        let Some(communicator) = communicator.get() else { return Ok(()) };
        let rank = link.rank;
        communicator.check().map_err(|error| ended(format_args!("rank {rank} failed: {error}")))?;
        match runtime.waiting_behind_collectives() {
            Some(launches) if launches == self.launches => self.stalled_ticks += 1,
            launches => {
                self.stalled_ticks = 0;
                self.launches = launches.unwrap_or(0);
            }
        }
        if TICK * self.stalled_ticks > link.timeout {
            let device = runtime.name();
            let seconds = link.timeout.as_secs_f64();
            let cause =
                format_args!("a collective of rank {rank} has held {device} for {seconds} s");
            return Err(ended(cause));
        }
        Ok(())
    }
}
