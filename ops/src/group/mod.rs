//! Groups of devices that work together, and their collectives.

mod operations;

use std::fmt::{self, Display};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use tensorhal_hal::{Collective, Error, ErrorKind, Result};

use crate::custom::Definition;
use crate::execute::GroupOperation;
use crate::ranks::{Kind, Link, Member, Message};
pub use crate::ranks::{Local, Transport};
use crate::{Context, check};

/// Heartbeats wait behind a message, so it must cross a slow network in a few seconds.
const MAX_SHARED_BYTES: usize = 256 << 20;

/// One rank's handle on a group, for [`Context::all_reduce`], [`Context::all_gather`] and
/// [`Context::broadcast`]. Clones are cheap, and the rank leaves when the last is dropped.
///
/// Each rank of a group has an open device and a thread or a process, and all make the same calls
/// in the same order. A collective takes effect in order with its device's other work, and can be
/// captured. CUDA uses NCCL and Ascend uses HCCL, if those are installed. Any other group goes
/// through the host.
///
/// ```
/// use tensorhal::group::Group;
///
/// let devices = [tensorhal::open("cpu")?, tensorhal::open("cpu")?];
/// let sums = Group::on_threads(&devices, |cpu, group| {
///     let x = cpu.tensor(&[2], &[1.0, group.rank() as f32])?;
///     cpu.all_reduce(group, &x)?.to_vec::<f32>()
/// })?;
/// assert_eq!(sums, [[2.0, 1.0], [2.0, 1.0]]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
///
/// The first failure ends the group: every rank's later collectives, and waits for those that were
/// queued, give a [`GroupEnded`](ErrorKind::GroupEnded) error that names the cause.
#[derive(Clone)]
pub struct Group {
    member: Arc<Member>,
    operations: Arc<Operations>,
}

struct Operations {
    all_reduce: Definition,
    all_gather: Definition,
    /// By root.
    broadcasts: Vec<Definition>,
}

impl Group {
    /// The timeout that [`on_threads`](Self::on_threads) uses, and a good one for
    /// [`join`](Self::join): how long a rank waits for a live rank to make the same call. A rank
    /// that has died is detected in 10 seconds.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

    /// Makes `context`'s device a rank, and waits until the others have joined too.
    pub fn join(
        context: &Context,
        transport: impl Transport + 'static,
        timeout: Duration,
    ) -> Result<Self> {
        let join = || Member::join(context.runtime(), Box::new(transport), timeout);
        let member = Arc::new(context.operation("join", join)?);
        let define = |collective| {
            Definition::of_collective(GroupOperation { member: member.clone(), collective })
        };
        let operations = Operations {
            all_reduce: define(Collective::AllReduce),
            all_gather: define(Collective::AllGather),
            broadcasts: (0..member.link().size).map(Collective::Broadcast).map(define).collect(),
        };
        Ok(Self { member, operations: Arc::new(operations) })
    }

    /// In place of joining, tells the other ranks why this one cannot.
    pub fn decline(transport: impl Transport + 'static, cause: impl Display) {
        if let Ok(link) = Link::new(Box::new(transport), Duration::ZERO) {
            link.abort(cause);
        }
    }

    /// Makes a group of `contexts`, runs `work` for each rank, and gives the results in their
    /// order. Rank 0 runs on this thread.
    ///
    /// # Errors
    ///
    /// A rank whose work fails ends the group, and its error is the one that is returned.
    pub fn on_threads<T: Send, E: From<Error> + Display + Send>(
        contexts: &[Context],
        work: impl Fn(&Context, &Self) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        check::positive("the number of ranks", contexts.len())?;
        let run = |(context, transport): (&Context, Local)| {
            let group = Self::join(context, transport, Self::DEFAULT_TIMEOUT)
                .map_err(|error| (error.kind() != ErrorKind::GroupEnded, E::from(error)))?;
            work(context, &group).map_err(|error| {
                group.abort(format_args!("{error:#}"));
                (group.link().is_at_fault.load(Relaxed), error)
            })
        };
        let mut ranks = contexts.iter().zip(Local::ranks(contexts.len()));
        let outcomes: Vec<_> = thread::scope(|scope| {
            let first = ranks.next();
            let others: Vec<_> = ranks.map(|rank| scope.spawn(|| run(rank))).collect();
            let others =
                others.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it)));
            first.map(run).into_iter().chain(others).collect()
        });
        let mut results = Vec::new();
        let mut errors = Vec::new();
        for outcome in outcomes {
            outcome.map_or_else(|error| errors.push(error), |result| results.push(result));
        }
        let cause = errors.into_iter().min_by_key(|(is_at_fault, _)| !is_at_fault);
        cause.map_or(Ok(results), |(_, error)| Err(error))
    }

    /// This rank, counted from 0.
    pub fn rank(&self) -> usize {
        self.link().rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.link().size
    }

    /// What runs its collectives: `nccl`, `hccl` or `host`.
    pub fn engine(&self) -> &str {
        &self.member.engine
    }

    /// Gives every rank the `bytes` of the rank `root`, which are at most 256 MiB. Those of the
    /// others are not used.
    ///
    /// Use it for data that only one rank has, such as a user's input. It has no timeout, and waits
    /// for as long as that rank is alive.
    pub fn share(&self, root: usize, bytes: &[u8]) -> Result<Vec<u8>> {
        self.operation("share", || {
            self.check_root(root)?;
            let own = if self.rank() == root { bytes } else { &[] };
            if own.len() > MAX_SHARED_BYTES {
                let expected = format_args!("at most {MAX_SHARED_BYTES}");
                return Err(check::wrong_option("the number of bytes", expected, own.len()));
            }
            let own = Message::new(Kind::Part, &format!("share from rank {root}"), own.to_vec());
            Ok(self.link().exchange_parts(vec![own; self.size()], None)?[root].payload().to_vec())
        })
    }

    /// Waits for the others to call this too, and ends the group unless all give the same `text`.
    /// It is for what the ranks must have in common, such as a digest of their input.
    pub fn agree(&self, text: &str) -> Result<()> {
        let call = format!("agree {text}");
        self.operation("agree", || self.link().exchange(&call, Vec::new()).map(drop))
    }

    /// The least of every rank's `value`.
    pub(crate) fn minimum(&self, what: &str, value: usize) -> Result<usize> {
        self.operation("agree", || self.link().minimum(what, value))
    }

    /// Ends the group, and tells the other ranks that this one has failed because of `cause`.
    pub fn abort(&self, cause: impl Display) {
        if self.check_process().is_ok() {
            self.member.abort(cause);
        }
    }

    /// Any error ends the group, because the other ranks would otherwise wait for this one.
    fn operation<T>(&self, name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let body = || self.check_process().and_then(|()| body());
        self.member.runtime().operation(name, body).inspect_err(|error| self.abort(error))
    }

    fn link(&self) -> &Link {
        self.member.link()
    }

    fn check_root(&self, root: usize) -> Result<()> {
        match root < self.size() {
            true => Ok(()),
            false => Err(check::wrong_option("root", format_args!("below {}", self.size()), root)),
        }
    }

    fn check_process(&self) -> Result<()> {
        match self.member.joined_in.is_current() {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::GroupEnded,
                "the group was joined before this process was forked",
            )),
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("engine", &self.engine())
            .finish()
    }
}
