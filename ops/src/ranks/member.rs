//! A rank's membership of a group, from joining to leaving.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;
use std::{process, thread};

use tensorhal_hal::fork::Process;
use tensorhal_hal::{Communicator, Rendezvous, Result};

use super::Transport;
use super::link::{Link, ended};
use super::message::Kind;
use super::monitor::{Monitor, Shared};
use crate::runtime::{Health, Runtime};

/// While ranks join the vendor's library, nothing else can end the wait for one that has died.
const MAX_RENDEZVOUS: Duration = Duration::from_secs(120);
const THROUGH_THE_HOST: &str = "host";

pub(crate) struct Member {
    shared: Arc<Shared>,
    pub(crate) engine: String,
    pub(crate) joined_in: Process,
    monitor: Option<Monitor>,
    /// Whether any two ranks are in one process.
    has_threads: bool,
    /// Whether launches need no agreement of their own, because they belong to a graph. It changes
    /// only while the device is held.
    pub(crate) is_in_graph: AtomicBool,
}

/// What a rank tells the others of itself.
struct RankInfo {
    process: String,
    /// Within its process.
    open_device: String,
    library: String,
    /// Or why the library cannot be used.
    card: Result<String, String>,
}

impl Member {
    pub(crate) fn join(
        runtime: &Arc<Runtime>,
        transport: Box<dyn Transport>,
        timeout: Duration,
    ) -> Result<Self> {
        let link = Arc::new(Link::new(transport, timeout)?);
        let shared =
            Arc::new(Shared { communicator: OnceLock::new(), link, runtime: runtime.clone() });
        let monitor =
            Monitor::start(shared.clone()).inspect_err(|error| shared.link.abort(error))?;
        let engine = THROUGH_THE_HOST.to_owned();
        let is_in_graph = AtomicBool::new(false);
        let joined_in = Process::current();
        let monitor = Some(monitor);
        let mut member =
            Self { shared, engine, joined_in, monitor, has_threads: false, is_in_graph };
        // What another rank has reported explains more than the vendor's time limit does.
        let chosen =
            member.choose_engine().or_else(|error| member.health().check().and(Err(error)));
        chosen.inspect_err(|error| member.abort(error))?;
        Ok(member)
    }

    /// Every rank decides from the same information, and so alike.
    fn choose_engine(&mut self) -> Result<()> {
        let Shared { communicator, link, runtime } = &*self.shared;
        let call = concat!("Group::join of tensorhal ", env!("CARGO_PKG_VERSION"));
        let all = link.exchange(call, RankInfo::of(runtime)?.to_bytes())?;
        let all: Vec<_> = all.iter().map(|part| RankInfo::parse(part.payload())).collect();
        self.has_threads = has_duplicates(all.iter().map(|it| &it.process));
        if has_duplicates(all.iter().map(|it| (&it.process, &it.open_device))) {
            return Err(link.end(ended("two ranks share one open device, so open it for each")));
        }
        if all.len() == 1 || all.iter().all(|it| it.library.is_empty()) {
            return Ok(());
        }
        if let Some(reason) = why_library_is_unusable(&all) {
            if link.rank == 0 {
                log::warn!("collectives go through the host, which is slow, because {reason}");
            }
            return Ok(());
        }

        let id = match link.rank {
            0 => runtime.lock_device()?.collectives().map_or(Ok(Vec::new()), |it| it.new_id())?,
            _ => Vec::new(),
        };
        let ids = link.exchange(call, id)?;
        let timeout = link.timeout.min(MAX_RENDEZVOUS);
        let rendezvous = Rendezvous::new(ids[0].payload(), link.rank, link.size, timeout);
        let joined = runtime.lock_device()?.collectives().map(|it| it.join(&rendezvous));
        _ = communicator.set(joined.expect("its library was announced")?);
        link.exchange(call, Vec::new())?;
        self.engine.clone_from(&all[0].library);
        Ok(())
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.shared.runtime
    }

    pub(crate) fn link(&self) -> &Link {
        &self.shared.link
    }

    pub(crate) fn communicator(&self) -> Option<&dyn Communicator> {
        self.shared.communicator.get().map(|it| &**it)
    }

    pub(crate) fn health(&self) -> Health {
        self.shared.link.health()
    }

    pub(crate) fn abort(&self, cause: impl std::fmt::Display) {
        self.shared.link.abort(cause);
    }

    /// A vendor's library does not check that the ranks make the same `call`, and its behaviour is
    /// undefined if they do not. This waits for their hosts, and not for their devices.
    pub(crate) fn agree(&self, call: &str) -> Result<()> {
        match self.is_in_graph.load(Relaxed) {
            true => self.shared.link.check(),
            false => self.shared.link.exchange(call, Vec::new()).map(drop),
        }
    }

    /// Within a process, a call such as freeing memory can hold a lock of the driver while it waits
    /// for this rank's collective. So no rank goes on until all have queued theirs.
    pub(crate) fn after_launch(&self) -> Result<()> {
        if self.has_threads { self.agree("the end of a launch") } else { Ok(()) }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let Shared { communicator, link, runtime } = &*self.shared;
        if !self.joined_in.is_current() {
            // The monitor's thread is the parent's, and so is the rank.
            return std::mem::forget((self.monitor.take(), self.shared.clone()));
        }
        if thread::panicking() {
            link.abort("it panicked");
        }
        if communicator.get().is_some()
            && let Err(error) =
                runtime.lock_device().and_then(|locked| locked.synchronize_keeping_fault())
        {
            link.abort(error);
        }
        if link.check().is_ok() {
            link.send_to_all(Kind::Leaving, &runtime.last_fault().unwrap_or_default());
        }
        self.monitor.take().into_iter().for_each(Monitor::stop);
        // A clean ending would wait for the other ranks.
        if let (Err(_), Some(communicator)) = (link.check(), communicator.get()) {
            communicator.abort();
        }
    }
}

fn has_duplicates(mut values: impl Iterator<Item: Hash + Eq>) -> bool {
    let mut seen = HashSet::new();
    !values.all(|value| seen.insert(value))
}

fn why_library_is_unusable(all: &[RankInfo]) -> Option<String> {
    if all.iter().any(|it| it.library != all[0].library) {
        return Some("the devices are of different kinds".into());
    }
    let mut cards = HashSet::new();
    all.iter().enumerate().find_map(|(rank, it)| match &it.card {
        Err(reason) => Some(format!("rank {rank} cannot use {}: {reason}", it.library)),
        Ok(card) => {
            (!cards.insert(card)).then(|| format!("rank {rank} shares its card with another"))
        }
    })
}

impl RankInfo {
    fn of(runtime: &Arc<Runtime>) -> Result<Self> {
        static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
        let process = format!("{} {}", *PROCESS, process::id());
        let open_device = format!("{:p}", Arc::as_ptr(runtime));
        let locked = runtime.lock_device()?;
        let (library, card) = match locked.collectives() {
            Some(it) => (it.name().to_owned(), it.card().map_err(|error| error.to_string())),
            None => (String::new(), Err(String::new())),
        };
        Ok(Self { process, open_device, library, card })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let Self { process, open_device, library, card: card @ (Ok(text) | Err(text)) } = self;
        format!("{process}\n{open_device}\n{library}\n{}\n{text}", card.is_ok()).into_bytes()
    }

    fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let mut lines = text.splitn(5, '\n');
        let [process, open_device, library, is_usable, text] =
            std::array::from_fn(|_| lines.next().unwrap_or_default().to_owned());
        Self {
            process,
            open_device,
            library,
            card: if is_usable == "true" { Ok(text) } else { Err(text) },
        }
    }
}
