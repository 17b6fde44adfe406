//! One rank's side of a communicator.
//!
//! Collectives are numbered in the order in which they run. For each, every rank posts a file with
//! its signature and its part, and reads them all once they are there.

use std::fs::{self, File};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::folder::Folder;
use crate::{Collective, Presence, Trouble};

/// A rank that has joined, or is joining.
pub struct Member {
    folder: Folder,
    rank: usize,
    ranks: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Absent once the rank has left.
    seat: Option<File>,
    /// How many collectives have completed.
    round: u64,
    /// The serial number of the collective that has posted this round's part, and when it did.
    posted: Option<(u64, Instant)>,
    helper: Option<JoinHandle<()>>,
}

impl Member {
    /// Takes a place among `ranks`, without waiting for the others.
    ///
    /// Stand-ins run work only when it is waited for, but a device does not keep its peers waiting
    /// until its own host asks. So a thread calls `advance` while a peer needs this rank's part, or
    /// has died.
    ///
    /// # Errors
    ///
    /// The id is not genuine, or the place is taken.
    pub fn join(
        id: &[u8],
        [rank, ranks]: [usize; 2],
        device: u8,
        advance: impl Fn() + Send + 'static,
    ) -> Result<Arc<Self>, Trouble> {
        let folder = Folder::named_by(id)?;
        let seat = Some(folder.sit(rank, &format!("{ranks} {device}"))?);
        let state = Mutex::new(State { seat, ..State::default() });
        let member = Arc::new(Self { folder, rank, ranks, state });
        let watched = member.clone();
        member.state().helper = Some(thread::spawn(move || watched.watch(advance)));
        Ok(member)
    }

    fn watch(&self, advance: impl Fn()) {
        let round = || Some(self.state()).filter(|it| it.seat.is_some()).map(|it| it.round);
        while let Some(round) = round() {
            let mut peers = (0..self.ranks).filter(|&rank| rank != self.rank);
            if peers.any(|rank| {
                self.folder.file(round, rank).exists()
                    || self.folder.presence(rank) == Presence::Died
            }) {
                advance();
            }
            thread::park_timeout(Duration::from_millis(2));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Whether all ranks have joined.
    ///
    /// # Errors
    ///
    /// They disagree on their number or share a device, or one has gone while another is expected.
    pub fn have_all_joined(&self) -> Result<bool, Trouble> {
        let gone = (0..self.ranks).find(|&rank| self.has_gone(rank));
        let mut devices = Vec::new();
        for rank in 0..self.ranks {
            let Ok(note) = fs::read_to_string(self.folder.file("seat", rank)) else { continue };
            let (ranks, device) = note.split_once(' ').unwrap_or_default();
            if ranks != self.ranks.to_string() {
                let message = format!("rank {rank} expects {ranks} ranks, not {}", self.ranks);
                return Err(Trouble::Misuse(message));
            }
            if devices.iter().any(|taken| taken == device) {
                return Err(Trouble::Misuse(format!("two ranks share device {device}")));
            }
            devices.push(device.to_owned());
        }
        match gone {
            Some(rank) if devices.len() < self.ranks => Err(Trouble::PeerGone(rank)),
            _ => Ok(devices.len() == self.ranks),
        }
    }

    /// Says that this rank has called its first collective, which sets up the links, and whether
    /// all have.
    ///
    /// # Errors
    ///
    /// One has gone without doing so.
    pub fn connect(&self) -> Result<bool, Trouble> {
        File::create(self.folder.file("linked", self.rank))?;
        let is_linked = |rank| self.folder.file("linked", rank).exists();
        match (0..self.ranks).find(|&rank| self.has_gone(rank) && !is_linked(rank)) {
            Some(rank) => Err(Trouble::PeerGone(rank)),
            None => Ok((0..self.ranks).all(is_linked)),
        }
    }

    fn has_gone(&self, rank: usize) -> bool {
        matches!(self.folder.presence(rank), Presence::Left | Presence::Died)
    }

    /// Posts this rank's part unless it has already, and gives the output once all ranks have.
    /// `read` copies the input from an address.
    ///
    /// # Errors
    ///
    /// The ranks called different collectives.
    pub fn exchange(
        &self,
        collective: &Collective,
        read: impl FnOnce(u64, &mut [u8]),
    ) -> Result<Option<Vec<u8>>, Trouble> {
        let mut state = self.state();
        let round = state.round;
        let heading = format!("{}\n", collective.signature);
        match state.posted {
            _ if state.seat.is_none() => return Ok(None),
            Some((serial, _)) if serial != collective.serial => return Ok(None),
            Some(_) => {}
            None => {
                let mut post = heading.clone().into_bytes();
                if let Some((address, bytes)) = collective.input {
                    post.resize(heading.len() + bytes, 0);
                    read(address, &mut post[heading.len()..]);
                }
                let draft = self.folder.file("draft", self.rank);
                fs::write(&draft, post)?;
                fs::rename(draft, self.folder.file(round, self.rank))?;
                state.posted = Some((collective.serial, Instant::now()));
            }
        }
        if !(0..self.ranks).all(|rank| self.folder.file(round, rank).exists()) {
            return Ok(None);
        }
        (state.round, state.posted) = (round + 1, None);
        if round > 0 {
            // Every rank has posted this round, and so has read the last.
            fs::remove_file(self.folder.file(round - 1, self.rank))?;
        }
        let part_of = |rank| {
            let post = fs::read(self.folder.file(round, rank))?;
            post.strip_prefix(heading.as_bytes()).map(<[u8]>::to_vec).ok_or_else(|| {
                let theirs = post.split(|&byte| byte == b'\n').next().unwrap_or_default();
                Trouble::Misuse(format!(
                    "the ranks disagree: rank {} runs {}, and rank {rank} runs {}",
                    self.rank,
                    collective.signature,
                    String::from_utf8_lossy(theirs),
                ))
            })
        };
        let parts = (0..self.ranks).map(part_of).collect::<Result<_, _>>()?;
        Ok(Some(collective.combine(parts)))
    }

    /// How long a collective has been waiting for the others.
    pub fn waited(&self) -> Duration {
        self.state().posted.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// A rank with this presence whose part a collective is waiting for.
    pub fn awaited(&self, presence: Presence) -> Option<usize> {
        let state = self.state();
        state.posted?;
        (0..self.ranks).find(|&rank| {
            self.folder.presence(rank) == presence && !self.folder.file(state.round, rank).exists()
        })
    }

    /// Gives up the place. The caller holds no lock that `advance` takes.
    pub fn leave(&self) {
        let mut state = self.state();
        let seat = state.seat.take();
        let helper = state.helper.take();
        drop(state);
        if let Some((seat, helper)) = seat.zip(helper) {
            helper.thread().unpark();
            _ = helper.join();
            self.folder.leave(self.rank, &seat);
        }
    }
}
