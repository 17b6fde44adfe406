//! One rank's exchanges with the others, and how it learns that they have failed.
//!
//! In an exchange every rank sends every other one a part, which says what it called. So a rank
//! that calls something else is found by all, before any of them has used its data.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use tensorhal_hal::{Error, ErrorKind, Result};

use super::Transport;
use super::message::{Kind, Message};
use crate::runtime::{Connection, Health, lock};

/// Waking from a sleep takes longer than a layer of a small model, so a rank first only yields.
const SPIN_TIME: Duration = Duration::from_millis(5);
/// It then sleeps for this share of what it has waited so far.
const BACKOFF_DIVISOR: u32 = 32;
const MAX_SLEEP: Duration = Duration::from_millis(20);

pub(crate) struct Link {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(super) timeout: Duration,
    /// The first thing to go wrong in the group. Every later call reports it.
    failure: Arc<OnceLock<Error>>,
    /// Whether that is this rank's own, and not one that it heard of or found in another.
    pub(crate) is_at_fault: AtomicBool,
    mailbox: Mutex<Mailbox>,
}

struct Mailbox {
    transport: Box<dyn Transport>,
    /// By rank. This rank's own is unused.
    peers: Vec<Peer>,
}

#[derive(Default)]
struct Peer {
    parts: VecDeque<Message>,
    leaving: Option<Message>,
    /// The ticks since its last message, if it has sent any.
    silent_ticks: Option<u32>,
}

pub(super) fn ended(cause: impl Display) -> Error {
    Error::new(ErrorKind::GroupEnded, cause)
}

impl Link {
    pub(crate) fn new(transport: Box<dyn Transport>, timeout: Duration) -> Result<Self> {
        let rank = transport.rank();
        let size = transport.size();
        if rank >= size {
            let expected = format!("a number below {size}");
            return Err(Error::mismatch(ErrorKind::InvalidOption, "rank", expected, rank));
        }
        let mailbox = Mailbox { transport, peers: (0..size).map(|_| Peer::default()).collect() };
        Ok(Self {
            rank,
            size,
            timeout,
            failure: Arc::default(),
            is_at_fault: AtomicBool::new(false),
            mailbox: Mutex::new(mailbox),
        })
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(|&rank| rank != self.rank)
    }

    pub(super) fn health(self: &Arc<Self>) -> Health {
        Health { failure: self.failure.clone(), link: Arc::<Self>::downgrade(self) }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Ends the group because this rank has failed, unless it has ended already.
    pub(crate) fn abort(&self, cause: impl Display) {
        self.is_at_fault.fetch_or(self.failure.get().is_none(), Relaxed);
        self.end(ended(format_args!("rank {} failed: {cause}", self.rank)));
    }

    /// Tells the others, and gives the first failure, which may be an earlier one.
    pub(super) fn end(&self, failure: Error) -> Error {
        if self.failure.set(failure.clone()).is_ok() {
            self.send_to_all(Kind::Failure, &failure.to_string());
        }
        self.failure.get().cloned().unwrap_or(failure)
    }

    /// Errors are ignored: a rank that cannot be reached will notice the missing heartbeats.
    pub(super) fn send_to_all(&self, kind: Kind, text: &str) {
        let message = Message::new(kind, text, Vec::new());
        let mut mailbox = lock(&self.mailbox);
        self.others().for_each(|to| _ = mailbox.transport.send(to, message.bytes.clone()));
    }

    /// Gives every rank's `payload`, in their order.
    pub(crate) fn exchange(&self, call: &str, payload: Vec<u8>) -> Result<Vec<Message>> {
        let own = Message::new(Kind::Part, call, payload);
        self.exchange_parts(vec![own; self.size], Some(self.timeout))
    }

    /// The minimum of every rank's `value`.
    pub(crate) fn minimum(&self, what: &str, value: usize) -> Result<usize> {
        let parts =
            self.exchange(&format!("agree on {what}"), (value as u64).to_le_bytes().into())?;
        let values = parts.iter().filter_map(|part| part.payload().first_chunk().copied());
        Ok(values.map(u64::from_le_bytes).fold(value as u64, u64::min) as usize)
    }

    /// An all-to-all: sends `parts[rank]` to each rank, and returns what each sent to this one.
    pub(crate) fn exchange_parts(
        &self,
        mut parts: Vec<Message>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Message>> {
        self.check()?;
        let sent = self.others().try_for_each(|to| {
            lock(&self.mailbox)
                .transport
                .send(to, parts[to].bytes.clone())
                .map_err(|it| self.lost(it))
        });
        sent.and_then(|()| self.wait_for(&mut parts, timeout)).map_err(|error| self.end(error))?;
        Ok(parts)
    }

    fn wait_for(&self, parts: &mut [Message], timeout: Option<Duration>) -> Result<()> {
        let own = parts[self.rank].clone();
        let start = Instant::now();
        let mut missing: Vec<_> = self.others().collect();
        loop {
            let mut mailbox = lock(&self.mailbox);
            // Parts that came before a failure still count.
            let received = self.receive_all(&mut mailbox).and(self.check());
            for rank in std::mem::take(&mut missing) {
                match self.take_part(&mut mailbox.peers[rank], rank, &own.text())? {
                    Some(part) => parts[rank] = part,
                    None => missing.push(rank),
                }
            }
            let is_done = missing.is_empty() && !mailbox.transport.is_sending();
            drop(mailbox);
            match received {
                Err(error) if is_done => drop(self.end(error)),
                received => received?,
            }
            let waited = start.elapsed();
            if is_done {
                return Ok(());
            } else if timeout.is_some_and(|timeout| waited > timeout) {
                let late = missing.first().map_or("a rank".into(), |rank| format!("rank {rank}"));
                let rank = self.rank;
                let seconds = self.timeout.as_secs_f64();
                let call = own.text();
                let cause =
                    format_args!("rank {rank} waited {seconds} s for {late} to call {call}");
                return Err(ended(cause));
            } else if waited < SPIN_TIME {
                thread::yield_now();
            } else {
                thread::sleep(MAX_SLEEP.min(waited / BACKOFF_DIVISOR));
            }
        }
    }

    fn take_part(&self, peer: &mut Peer, rank: usize, call: &str) -> Result<Option<Message>> {
        match (peer.parts.pop_front(), &peer.leaving) {
            (Some(part), _) if part.text() != call => Err(ended(format_args!(
                "rank {rank} called {}, but rank {} called {call}",
                part.text(),
                self.rank
            ))),
            (None, Some(leaving)) => {
                let last_error = leaving.text();
                let after = if last_error.is_empty() { "" } else { ", after this error: " };
                Err(ended(format_args!(
                    "rank {rank} left the group without calling {call}{after}{last_error}"
                )))
            }
            (part, _) => Ok(part),
        }
    }

    /// Files each message that has arrived under its sender.
    fn receive_all(&self, Mailbox { transport, peers }: &mut Mailbox) -> Result<()> {
        while let Some((from, bytes)) = transport.receive().map_err(|error| self.lost(error))? {
            let Some((peer, message)) = peers.get_mut(from).zip(Message::parse(bytes)) else {
                return Err(ended(format_args!("rank {from} sent a malformed message")));
            };
            peer.silent_ticks = Some(0);
            match message.kind {
                Kind::Part => peer.parts.push_back(message),
                Kind::Heartbeat => {}
                Kind::Leaving => peer.leaving = Some(message),
                Kind::Failure => return Err(ended(message.text())),
            }
        }
        Ok(())
    }

    fn lost(&self, error: Error) -> Error {
        ended(format_args!("rank {} lost touch with the others: {error}", self.rank))
    }

    /// Counts a tick, and gives the first rank that has now been silent for more than `most`.
    pub(super) fn find_silent_rank(&self, most: u32) -> Result<Option<usize>> {
        let mut mailbox = lock(&self.mailbox);
        self.receive_all(&mut mailbox)?;
        Ok(mailbox.peers.iter_mut().position(|peer| {
            peer.silent_ticks = peer.silent_ticks.map(|ticks| ticks.saturating_add(1));
            peer.leaving.is_none() && peer.silent_ticks > Some(most)
        }))
    }
}

impl Connection for Link {
    fn poll(&self) -> Result<()> {
        // `end` takes the mailbox's lock, so that must have been released by then.
        let received = self.receive_all(&mut lock(&self.mailbox));
        received.map_err(|failure| self.end(failure))
    }
}
