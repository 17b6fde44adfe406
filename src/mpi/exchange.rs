//! Moves messages without ever waiting, and ends by seeing all of them through.
//!
//! MPI matches the messages of one rank in order, but a short one may finish before a long one. So
//! each direction is a queue, and only its front is tested. An empty message is a rank's last.
//!
//! A buffer is MPI's from the start of its request until a test says that the request is done.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tensorhal_hal::{Error, ErrorKind, Result};
use tensorhal_ops::group::Transport;

use super::abi::Abi;
use super::functions::Request;
use super::session::Session;
use super::{SHUTDOWN_TIMEOUT, fault};

const TAG: c_int = 0;
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// The least time that shutting down waits before giving up. What has arrived takes some polling to
/// show, and the living ranks should still get this one's last messages.
const MIN_SHUTDOWN_WAIT: Duration = Duration::from_millis(250);

struct PendingReceive<A: Abi> {
    request: Request<A>,
    /// Empty until the request is done. The bytes arrive in its spare capacity.
    buffer: Vec<u8>,
    bytes: usize,
}

struct Peer<A: Abi> {
    sends: VecDeque<(Request<A>, Arc<Vec<u8>>)>,
    receives: VecDeque<PendingReceive<A>>,
    last_heard: Instant,
    has_ended: bool,
    /// A request failed, so the rest cannot be delivered in order, and none is tested again.
    has_failed: bool,
}

pub(super) struct Exchange<A: Abi> {
    session: Session<A>,
    peers: Vec<Peer<A>>,
    /// The rank whose message was delivered last. The others come first next time.
    last_delivered: usize,
}

impl<A: Abi> Exchange<A> {
    pub(super) fn new(session: Session<A>) -> Self {
        let peer = |rank| Peer {
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            last_heard: Instant::now(),
            has_ended: rank == session.rank,
            has_failed: false,
        };
        Self { peers: (0..session.size).map(peer).collect(), session, last_delivered: 0 }
    }

    fn start_send(&mut self, to: usize, message: Arc<Vec<u8>>) -> Result<()> {
        self.session.check_running()?;
        if self.peers[to].has_failed {
            return Err(fault(format!("MPI has lost rank {to}")));
        }
        let Session { mpi, comm, byte, .. } = self.session;
        let data = message.as_ptr().cast();
        let count = message.len() as c_int;
        let mut request = Request::<A>::default();
        // SAFETY: the queue keeps the bytes alive and unchanged until the request is done.
        let code = unsafe { (mpi.isend)(data, count, byte, to as c_int, TAG, comm, &mut request) };
        mpi.check(code, format_args!("sending to rank {to}"))?;
        self.peers[to].sends.push_back((request, message));
        self.retire_sends(to)
    }

    fn retire_sends(&mut self, to: usize) -> Result<()> {
        while let Some(&(request, _)) = self.peers[to].sends.front()
            && self.is_done(to, request, "sending to")?
        {
            self.peers[to].sends.pop_front();
        }
        Ok(())
    }

    /// MPI frees a request that is done, so the caller must then take it off its queue.
    fn is_done(&mut self, rank: usize, mut request: Request<A>, doing: &str) -> Result<bool> {
        let mpi = &self.session.mpi;
        let peer = &mut self.peers[rank];
        let mut done = 0;
        if !peer.has_failed {
            // SAFETY: the request is live, because no test of it has succeeded or failed.
            let code = unsafe { (mpi.test)(&mut request, &mut done, &mut A::Status::default()) };
            let outcome = mpi.check(code, format_args!("{doing} rank {rank}"));
            outcome.inspect_err(|_| peer.has_failed = true)?;
        }
        Ok(done != 0)
    }

    /// Starts to receive one message, if any has been announced.
    fn start_receive(&mut self) -> Result<()> {
        let Session { mpi, comm, byte, .. } = self.session;
        let mut found = 0;
        let mut count = 0;
        let mut status = A::Status::default();
        // SAFETY: the communicator is live.
        let code = unsafe { (mpi.iprobe)(A::ANY_SOURCE, TAG, comm, &mut found, &mut status) };
        mpi.check(code, "looking for messages")?;
        if found == 0 {
            return Ok(());
        }
        let from = A::source(&status);
        let check = |code| mpi.check(code, format_args!("receiving from rank {from}"));
        // SAFETY: the probe filled the status in.
        check(unsafe { (mpi.get_count)(&status, byte, &mut count) })?;
        let mut buffer = Vec::<u8>::new();
        buffer.try_reserve_exact(count as usize).map_err(|_| {
            let message = format!("the host has no room for {count} bytes from rank {from}");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let data = buffer.as_mut_ptr().cast();
        let mut request = Request::<A>::default();
        // SAFETY: there is room for `count` bytes, which the queue keeps until the request is done.
        check(unsafe { (mpi.irecv)(data, count, byte, from, TAG, comm, &mut request) })?;
        let peer = &mut self.peers[from as usize];
        peer.receives.push_back(PendingReceive { request, buffer, bytes: count as usize });
        peer.last_heard = Instant::now();
        Ok(())
    }

    fn finish_receive(&mut self, from: usize) -> Result<Option<Vec<u8>>> {
        let Some(&PendingReceive { request, .. }) = self.peers[from].receives.front() else {
            return Ok(None);
        };
        if !self.is_done(from, request, "receiving from")? {
            return Ok(None);
        }
        let peer = &mut self.peers[from];
        peer.last_heard = Instant::now();
        let message =
            peer.receives.pop_front().map(|PendingReceive { mut buffer, bytes, .. }| {
                // SAFETY: nothing else receives on the communicator, so the request matched the message
                // that was probed, and MPI has written all of its bytes.
                unsafe { buffer.set_len(bytes) };
                buffer
            });
        peer.has_ended = message.as_ref().is_some_and(Vec::is_empty);
        Ok(message.filter(|message| !message.is_empty()))
    }

    /// Tells every rank that this one has ended, and discards messages until they all have.
    fn drain(&mut self) -> Result<()> {
        let rank = self.rank();
        let others = (0..self.size()).filter(|&other| other != rank);
        // One rank's failure must not keep the marker from the rest.
        let markers: Vec<_> = others.map(|to| self.start_send(to, Arc::default())).collect();
        markers.into_iter().collect::<Result<()>>()?;
        let start = Instant::now();
        loop {
            let is_idle = self.receive()?.is_none();
            let mut is_over = true;
            for (other, peer) in self.peers.iter().enumerate() {
                let since = match peer.has_ended {
                    true if peer.sends.is_empty() => continue,
                    // It has had no reason to speak, and is waiting for the rest of our messages.
                    true => peer.last_heard.max(start),
                    false => peer.last_heard,
                };
                if since.elapsed() > SHUTDOWN_TIMEOUT && start.elapsed() > MIN_SHUTDOWN_WAIT {
                    return Err(fault(format!(
                        "rank {other} has been silent for {SHUTDOWN_TIMEOUT:?}"
                    )));
                }
                is_over = false;
            }
            if is_over {
                return Ok(());
            }
            // A long message moves only while it is polled.
            if self.is_sending() || self.peers.iter().any(|peer| !peer.receives.is_empty()) {
                std::thread::yield_now();
            } else if is_idle {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

impl<A: Abi> Transport for Exchange<A> {
    fn rank(&self) -> usize {
        self.session.rank
    }

    fn size(&self) -> usize {
        self.session.size
    }

    fn send(&mut self, to: usize, message: Arc<Vec<u8>>) -> Result<()> {
        if to >= self.size() || to == self.rank() {
            let expected = format!("a rank below {} other than {}", self.size(), self.rank());
            return Err(Error::mismatch(ErrorKind::InvalidIndex, "the receiver", expected, to));
        }
        if !(1..=MAX_MESSAGE_BYTES).contains(&message.len()) {
            let expected = "1 byte to 1 GiB";
            let actual = format!("{} bytes", message.len());
            return Err(Error::mismatch(ErrorKind::InvalidShape, "a message", expected, actual));
        }
        self.start_send(to, message)
    }

    fn receive(&mut self) -> Result<Option<(usize, Arc<Vec<u8>>)>> {
        self.session.check_running()?;
        let size = self.size();
        (0..size).try_for_each(|to| self.retire_sends(to))?;
        self.start_receive()?;
        for from in (self.last_delivered + 1..size).chain(0..=self.last_delivered) {
            if let Some(message) = self.finish_receive(from)? {
                self.last_delivered = from;
                return Ok(Some((from, Arc::new(message))));
            }
        }
        Ok(None)
    }

    fn is_sending(&self) -> bool {
        self.peers.iter().any(|peer| !peer.has_failed && !peer.sends.is_empty())
    }
}

impl<A: Abi> Drop for Exchange<A> {
    fn drop(&mut self) {
        if let Err(error) = self.drain().and_then(|()| self.session.end()) {
            log::warn!("rank {} leaves MPI without ending it: {error}", self.rank());
            // MPI, or another rank, may yet read and write the buffers.
            std::mem::forget(std::mem::take(&mut self.peers));
        }
    }
}
