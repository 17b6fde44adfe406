//! A vendor's library for collectives, such as NCCL, as a device may offer it.

use std::time::Duration;

use crate::{DType, Region, Result};

/// An operation that all the ranks of a group call together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Collective {
    /// Each rank gets the sum of all their elements.
    AllReduce,
    /// Each rank gets all their elements, concatenated in order of rank.
    AllGather,
    /// Each rank gets the elements of the rank with this number.
    Broadcast(usize),
}

/// The optional part of a device, given by [`Device::collectives`](crate::Device::collectives).
///
/// The runtime calls it as it does the device, one call at a time.
pub trait Collectives: Send + Sync {
    /// Such as `nccl`. It is used only if every rank has a library of the same name.
    fn name(&self) -> &str;

    /// An identifier of the physical card, unique across machines. Two ranks on one card cannot use
    /// the library.
    ///
    /// # Errors
    ///
    /// It fails if the library is not installed.
    fn card(&self) -> Result<String>;

    /// A unique id for a new group, as `ncclGetUniqueId` gives. One rank makes it, and the runtime
    /// sends it to the others.
    fn new_id(&self) -> Result<Vec<u8>>;

    /// Waits for the other ranks to join too.
    fn join(&self, rendezvous: &Rendezvous<'_>) -> Result<Box<dyn Communicator>>;
}

/// What a rank needs to join a group.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rendezvous<'a> {
    /// From rank 0's [`Collectives::new_id`].
    pub id: &'a [u8],
    /// This rank, counted from 0.
    pub rank: usize,
    /// How many ranks there are, which is at least two.
    pub size: usize,
    /// How long a call may wait for them.
    pub timeout: Duration,
}

impl<'a> Rendezvous<'a> {
    /// A rendezvous with these fields.
    pub fn new(id: &'a [u8], rank: usize, size: usize, timeout: Duration) -> Self {
        Self { id, rank, size, timeout }
    }
}

/// One rank's membership of a group.
///
/// Unlike the rest of a device, it may be checked, aborted or dropped by one thread while another
/// is in any call on the device. It is never dropped while a recording holds its work, nor, unless
/// it has been aborted, while its work is queued.
///
/// # Safety
///
/// A collective must write every element of its destination and nothing else, in order with the
/// device's other work.
pub unsafe trait Communicator: Send + Sync {
    /// Queues a collective, or adds it to the [recording](crate::Device::record) that is being
    /// made.
    ///
    /// # Safety
    ///
    /// Every rank makes the same call. The regions are live, disjoint and not empty, and hold whole
    /// elements: as many in both, but an all-gather's destination holds that many for each rank.
    /// Bools are never summed. No other launch or transfer on the device is in progress.
    unsafe fn launch(
        &self,
        collective: Collective,
        dtype: DType,
        source: Region,
        destination: Region,
    ) -> Result<()>;

    /// Reports a failure that the library has found since a launch, such as a lost connection.
    fn check(&self) -> Result<()>;

    /// Ends the queued collectives, so that a wait for them returns. What they wrote is
    /// unspecified, and later launches fail.
    fn abort(&self);
}
