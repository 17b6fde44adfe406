//! The thread that initialises MPI. The standard wants the same one to finalise it, and that waits
//! for every rank without a limit, so it cannot be one of the program's.

use std::ptr::null_mut;
use std::sync::mpsc::{self, Receiver, Sender};

use tensorhal_hal::Result;

use super::abi::{Abi, THREAD_SERIALIZED};
use super::functions::Functions;
use super::{SHUTDOWN_TIMEOUT, fault};

pub(super) struct MainThread {
    finalize: Sender<()>,
    results: Receiver<Result<()>>,
}

impl MainThread {
    pub(super) fn start<A: Abi>(mpi: Functions<A>) -> Result<Self> {
        let (finalize, order) = mpsc::channel();
        let (report, results) = mpsc::channel();
        let work = move || {
            // SAFETY: MPI is not initialised, and it may be given no arguments.
            let code =
                unsafe { (mpi.init_thread)(null_mut(), null_mut(), THREAD_SERIALIZED, &mut 0) };
            if report.send(mpi.check(code, "starting")).is_ok() && order.recv().is_ok() {
                // SAFETY: the session gives the order after its last call.
                let _ = report.send(mpi.check(unsafe { (mpi.finalize)() }, "finalising"));
            }
        };
        // What C gives a main thread, which MPI was written for.
        let thread = std::thread::Builder::new().name("mpi".to_owned()).stack_size(8 << 20);
        thread.spawn(work).map_err(|error| fault(format!("MPI's thread cannot start: {error}")))?;
        results.recv().map_err(|_| fault("MPI's thread ended while starting"))??;
        Ok(Self { finalize, results })
    }

    pub(super) fn finish(self) -> Result<()> {
        let _ = self.finalize.send(());
        let late = |_| fault(format!("MPI was not finalised within {SHUTDOWN_TIMEOUT:?}"));
        self.results.recv_timeout(SHUTDOWN_TIMEOUT).map_err(late)?
    }
}
