//! What carries a group's messages between hosts' memories.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use tensorhal_hal::{Error, ErrorKind, Result};

/// Carries messages between the ranks of a [`Group`](crate::group::Group), which calls it from one
/// thread at a time. The group itself finds ranks that have died, so no method should wait.
///
/// A message is never empty, and at most 1 GiB.
pub trait Transport: Send {
    /// This rank, counted from 0.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn size(&self) -> usize;

    /// Starts sending to another rank. Messages to one rank arrive in order.
    fn send(&mut self, to: usize, message: Arc<Vec<u8>>) -> Result<()>;

    /// The next whole message from any rank, with that rank, if one has arrived. It also moves
    /// sends along.
    fn receive(&mut self) -> Result<Option<(usize, Arc<Vec<u8>>)>>;

    /// Whether a send is still in flight, and needs calls of [`receive`](Self::receive) to make
    /// progress.
    fn is_sending(&self) -> bool {
        false
    }
}

/// A [`Transport`] between the threads of one process.
#[derive(Debug)]
pub struct Local {
    rank: usize,
    inbox: Receiver<(usize, Arc<Vec<u8>>)>,
    outboxes: Vec<Sender<(usize, Arc<Vec<u8>>)>>,
}

impl Local {
    /// One for each of `size` ranks, in their order.
    pub fn ranks(size: usize) -> Vec<Self> {
        let (outboxes, inboxes): (Vec<_>, Vec<_>) = (0..size).map(|_| channel()).unzip();
        let inboxes = inboxes.into_iter().enumerate();
        inboxes.map(|(rank, inbox)| Self { rank, inbox, outboxes: outboxes.clone() }).collect()
    }
}

impl Transport for Local {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.outboxes.len()
    }

    fn send(&mut self, to: usize, message: Arc<Vec<u8>>) -> Result<()> {
        let Some(outbox) = self.outboxes.get(to) else {
            let expected = format!("a rank below {}", self.size());
            return Err(Error::mismatch(ErrorKind::InvalidIndex, "the receiver", expected, to));
        };
        // A rank that is gone has said why, and that is the better error.
        _ = outbox.send((self.rank, message));
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<(usize, Arc<Vec<u8>>)>> {
        Ok(self.inbox.try_recv().ok())
    }
}
