//! A transport between processes, over an MPI library that is loaded at run time.
//!
//! `launcher` says which library should fit, `library` loads it and tells its ABI, `session` starts
//! and ends MPI, and `exchange` moves the messages. The last two are generic over an `abi`.

mod abi;
#[cfg(test)]
mod checks;
mod exchange;
mod functions;
mod launcher;
mod library;
mod main_thread;
mod session;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tensorhal_hal::{Error, ErrorKind, Result};
use tensorhal_ops::group::Transport;

use abi::{Abi, Family, Mpich, OpenMpi};
use exchange::Exchange;
use launcher::Launcher;
use library::MpiLibrary;
use session::{ExclusiveUse, Session};

/// How long shutting down waits for a silent rank.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

fn fault(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::DeviceFault, message)
}

/// The processes that `mpirun`, `mpiexec` or `srun` started, as a [`Transport`].
///
/// It works with Open MPI, and with the libraries that share MPICH's ABI. The library is the one
/// that the program has loaded already, or else the one that `TENSORHAL_MPI` names, or else the
/// launcher's own. A message holds from 1 byte to 1 GiB.
///
/// Dropping it waits until every rank has done so, and then finalises MPI. It gives up, and leaves
/// MPI as it is, once a rank that it waits for has sent nothing for 10 seconds.
///
/// ```no_run
/// use tensorhal::group::{Mpi, Transport};
///
/// let mpi = Mpi::open()?;
/// let card = tensorhal::open(&format!("cuda:{}", mpi.local_rank()))?;
/// println!("rank {} of {} has {}", mpi.rank(), mpi.size(), card.device());
/// # Ok::<(), tensorhal::Error>(())
/// ```
pub struct Mpi {
    exchange: Box<dyn Transport>,
    local_rank: usize,
    local_size: usize,
    library: String,
}

impl Mpi {
    /// Joins the other processes, and waits for as long as it takes them all to call this.
    ///
    /// A process can have one at a time, and MPI cannot start again once it has been finalised.
    ///
    /// A program that has initialised MPI itself is left to finalise it, after dropping this. It
    /// must have asked for `MPI_THREAD_SERIALIZED`, or for `MPI_THREAD_MULTIPLE` if it calls MPI
    /// while a group has this transport.
    pub fn open() -> Result<Self> {
        let exclusive_use = ExclusiveUse::take()?;
        let launcher = Launcher::find(|name| std::env::var(name).ok())?;
        let library = MpiLibrary::find(launcher.as_ref())?;
        match library.family {
            Family::OpenMpi => Self::start::<OpenMpi>(exclusive_use, library, launcher.as_ref()),
            Family::Mpich => Self::start::<Mpich>(exclusive_use, library, launcher.as_ref()),
        }
    }

    fn start<A: Abi>(
        exclusive_use: ExclusiveUse,
        library: MpiLibrary,
        launcher: Option<&Launcher>,
    ) -> Result<Self> {
        let mut session = Session::<A>::start(exclusive_use, &library, launcher)?;
        let (local_rank, local_size) = session.local_rank_and_size()?;
        let exchange = Box::new(Exchange::new(session));
        Ok(Self { exchange, local_rank, local_size, library: library.version })
    }

    /// This rank among those on the same machine, counted from 0.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// How many ranks are on this machine.
    pub fn local_size(&self) -> usize {
        self.local_size
    }

    /// The library's name and version, such as `Open MPI v4.1.4`.
    pub fn library(&self) -> &str {
        &self.library
    }
}

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.exchange.rank()
    }

    fn size(&self) -> usize {
        self.exchange.size()
    }

    fn send(&mut self, to: usize, message: Arc<Vec<u8>>) -> Result<()> {
        self.exchange.send(to, message)
    }

    fn receive(&mut self) -> Result<Option<(usize, Arc<Vec<u8>>)>> {
        self.exchange.receive()
    }

    fn is_sending(&self) -> bool {
        self.exchange.is_sending()
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mpi")
            .field("library", &self.library)
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("local_rank", &self.local_rank)
            .field("local_size", &self.local_size)
            .finish()
    }
}
