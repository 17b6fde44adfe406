//! Starts and ends MPI, and owns the communicator in between.
//!
//! MPI takes calls from one thread at a time. A process has one session at most, and no two threads
//! can share it, so its owner may always call.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tensorhal_hal::{Error, ErrorKind, Result};

use super::abi::{Abi, BYTE, COMM_SELF, COMM_WORLD, ERRORS_RETURN, INFO_NULL, THREAD_SERIALIZED};
use super::fault;
use super::functions::{Comm, Datatype, Functions};
use super::launcher::Launcher;
use super::library::MpiLibrary;
use super::main_thread::MainThread;

/// MPICH 4.0 over UCX's TCP hangs if one rank starts to finalise while another is still polling:
/// the first has its connection flushed, and then no longer answers when the second asks for that.
/// No message can tell that the last poll is over, so each rank leaves the others this long.
const PAUSE_BEFORE_FINALIZING: Duration = Duration::from_millis(300);

const OPEN: &str = "MPI is open already, and a process can have one transport over it at a time";
const FINALIZED: &str = "MPI has been finalised, and a process cannot start it again";
const ABANDONED: &str = "MPI did not end cleanly before, and a process cannot start it again";

/// Why no session can start now.
static WHY_UNAVAILABLE: Mutex<Option<&str>> = Mutex::new(None);

/// The right to call MPI.
pub(super) struct ExclusiveUse {
    reason_afterwards: Option<&'static str>,
}

impl ExclusiveUse {
    pub(super) fn take() -> Result<Self> {
        let mut unavailable = WHY_UNAVAILABLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(reason) = *unavailable {
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        *unavailable = Some(OPEN);
        Ok(Self { reason_afterwards: None })
    }
}

impl Drop for ExclusiveUse {
    fn drop(&mut self) {
        *WHY_UNAVAILABLE.lock().unwrap_or_else(PoisonError::into_inner) = self.reason_afterwards;
    }
}

/// Dropping it leaves MPI as it is. Only [`end`](Self::end) frees anything.
pub(super) struct Session<A: Abi> {
    pub(super) mpi: Functions<A>,
    /// A duplicate of the world, so that no message of the program's can match one of ours.
    pub(super) comm: Comm<A>,
    pub(super) byte: Datatype<A>,
    pub(super) rank: usize,
    pub(super) size: usize,
    no_info: A::Handle,
    spans_machines: bool,
    /// Absent if the program initialised MPI.
    main_thread: Option<MainThread>,
    exclusive_use: ExclusiveUse,
}

impl<A: Abi> Session<A> {
    pub(super) fn start(
        mut exclusive_use: ExclusiveUse,
        library: &MpiLibrary,
        launcher: Option<&Launcher>,
    ) -> Result<Self> {
        let mpi = Functions::<A>::load(library)?;
        let handle = |object| A::handle(object, &|symbol| library.address_of(symbol));
        let world = handle(COMM_WORLD)?;
        let alone = handle(COMM_SELF)?;
        let byte = handle(BYTE)?;
        let no_info = handle(INFO_NULL)?;
        let errors_return = handle(ERRORS_RETURN)?;
        let return_errors = |comm| {
            // SAFETY: MPI is running whenever this is called, and both handles are its own.
            mpi.check(unsafe { (mpi.comm_set_errhandler)(comm, errors_return) }, "starting")
        };
        if mpi.is_finalized() {
            return Err(Error::new(ErrorKind::Unsupported, FINALIZED));
        }
        let mut main_thread = None;
        if !mpi.is_initialized() {
            launcher.ok_or_else(Launcher::missing)?;
            exclusive_use.reason_afterwards = Some(ABANDONED);
            main_thread = Some(MainThread::start(mpi)?);
            // An error that MPI cannot pin on a communicator goes to one of these.
            return_errors(world).and_then(|()| return_errors(alone))?;
        }

        let mut level = 0;
        // SAFETY: MPI is running.
        mpi.check(unsafe { (mpi.query_thread)(&mut level) }, "starting")?;
        if level < THREAD_SERIALIZED {
            let subject = format!("the thread level of {library}");
            let expected = "MPI_THREAD_SERIALIZED or more, from MPI_Init_thread";
            let actual = if level == 0 { "MPI_THREAD_SINGLE" } else { "MPI_THREAD_FUNNELED" };
            return Err(Error::mismatch(ErrorKind::Unsupported, subject, expected, actual));
        }

        exclusive_use.reason_afterwards = Some(ABANDONED);
        let mut comm = Comm::<A>::default();
        // SAFETY: MPI is running, and the world is its own.
        mpi.check(unsafe { (mpi.comm_dup)(world, &mut comm) }, "duplicating the world")?;
        return_errors(comm)?;
        let mut session = Self {
            mpi,
            comm,
            byte,
            rank: 0,
            size: 0,
            no_info,
            spans_machines: false,
            main_thread,
            exclusive_use,
        };
        (session.rank, session.size) = session.rank_and_size_in(comm)?;
        if let Some(launcher) = launcher {
            // The mismatch is the cause, whatever else goes wrong in ending.
            let agreement = launcher.agrees_with(library, session.rank, session.size);
            agreement.inspect_err(|_| drop(session.end()))?;
        }
        Ok(session)
    }

    /// This process's rank in `comm`, and its size.
    fn rank_and_size_in(&self, comm: Comm<A>) -> Result<(usize, usize)> {
        let mut rank = 0;
        let mut size = 0;
        // SAFETY: the communicator is live.
        unsafe {
            self.mpi.check((self.mpi.comm_rank)(comm, &mut rank), "counting the ranks")?;
            self.mpi.check((self.mpi.comm_size)(comm, &mut size), "counting the ranks")?;
        }
        Ok((rank as usize, size as usize))
    }

    /// This process's rank among those of its machine, and their number. Every rank must call it.
    pub(super) fn local_rank_and_size(&mut self) -> Result<(usize, usize)> {
        let Self { mpi, comm, no_info, .. } = *self;
        let doing = "finding the ranks of this machine";
        let mut local = Comm::<A>::default();
        // SAFETY: the handles are live. Equal keys keep the ranks in their order.
        let code =
            unsafe { (mpi.comm_split_type)(comm, A::COMM_TYPE_SHARED, 0, no_info, &mut local) };
        mpi.check(code, doing)?;
        let (rank, size) = self.rank_and_size_in(local)?;
        self.spans_machines = size < self.size;
        // SAFETY: it is live, and not used again.
        mpi.check(unsafe { (mpi.comm_free)(&mut local) }, doing)?;
        Ok((rank, size))
    }

    /// Any call would abort the process once the program has finalised MPI.
    pub(super) fn check_running(&self) -> Result<()> {
        if self.mpi.is_finalized() {
            return Err(fault("the program finalised MPI while a transport was using it"));
        }
        Ok(())
    }

    /// Ends a session that has no message under way. Nothing may use it afterwards.
    pub(super) fn end(&mut self) -> Result<()> {
        // SAFETY: it is live, and not used again.
        let code = unsafe { (self.mpi.comm_free)(&mut self.comm) };
        self.mpi.check(code, "freeing the communicator")?;
        if self.spans_machines {
            std::thread::sleep(PAUSE_BEFORE_FINALIZING);
        }
        let finished = self.main_thread.take().map(MainThread::finish).transpose()?;
        self.exclusive_use.reason_afterwards = finished.map(|()| FINALIZED);
        Ok(())
    }
}
