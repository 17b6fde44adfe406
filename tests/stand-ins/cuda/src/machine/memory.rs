//! The state spaces as one block sees them, and the checks on every access.

use std::ops::Range;

use stand_in_cuda_bridge::Fault;

use super::global::Global;
use super::overlap::{Overlap, Writes};
use super::requests::Requests;
use super::shared::Shared;
use super::warpgroups::Warpgroups;
use super::{Executed, Lanes, Launch, Mask, POISON, WARP, Warp, lanes_of, trap};
use crate::driver::{Heap, Settings};

/// Each space but the global one is a window of this size among the generic addresses.
const WINDOW_BYTES: u64 = 1 << 32;
const SHARED_WINDOW: u64 = 0x5a00 * WINDOW_BYTES;
const LOCAL_WINDOW: u64 = 0x5b00 * WINDOW_BYTES;
const PARAMETER_WINDOW: u64 = 0x5c00 * WINDOW_BYTES;
/// Where a module's `.global` and `.const` variables appear in the global space.
pub(crate) const TABLES_WINDOW: u64 = 0x5d00 * WINDOW_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Parameter,
}

impl Space {
    /// The generic address of this space's address zero.
    pub(crate) fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global => 0,
            Self::Shared => SHARED_WINDOW,
            Self::Local => LOCAL_WINDOW,
            Self::Parameter => PARAMETER_WINDOW,
        }
    }

    #[inline(always)]
    fn resolve(self, address: u64) -> (Self, u64) {
        let offset = address % WINDOW_BYTES;
        match (self, address - offset) {
            (Self::Generic, SHARED_WINDOW) => (Self::Shared, offset),
            (Self::Generic, LOCAL_WINDOW) => (Self::Local, offset),
            (Self::Generic, PARAMETER_WINDOW) => (Self::Parameter, offset),
            _ => (self, address),
        }
    }
}

pub(crate) struct Memory<'a> {
    launch: &'a Launch,
    global: Global<'a>,
    pub(crate) shared: Shared,
    pub(crate) warpgroups: Warpgroups,
    pub(crate) overlap: Overlap,
    /// Thread after thread.
    local: Vec<u8>,
    /// Present only if a setting asks for it, as counting slows every access.
    requests: Option<Requests>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(launch: &'a Launch, heap: &'a Heap, unsettled: Writes) -> Self {
        let local = vec![POISON; launch.kernel.resources.local_bytes * launch.threads_per_block()];
        let counts_requests = Settings::get().is_ok_and(|settings| settings.count_requests);
        Self {
            launch,
            global: Global::new(heap),
            shared: Shared::new(launch),
            warpgroups: Warpgroups::default(),
            overlap: Overlap::new(unsettled),
            local,
            requests: counts_requests.then(Requests::default),
        }
    }

    pub(super) fn start_block(&mut self) {
        self.shared.start_block();
        self.warpgroups.start_block();
        self.local.fill(POISON);
    }

    /// Counts one instruction's accesses, each of `bytes`, if requests are being counted.
    #[inline(always)]
    pub(crate) fn count_request(
        &mut self,
        space: Space,
        lanes: Mask,
        addresses: &Lanes,
        bytes: usize,
    ) {
        if let Some(requests) = &mut self.requests {
            count_by_space(requests, space, lanes, addresses, bytes);
        }
    }

    /// Reads for one lane, without regard to alignment.
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        space: Space,
        (warp, lane): (&Warp, usize),
        address: u64,
        to: &mut [u8],
    ) -> Executed {
        match space.resolve(address) {
            (Space::Shared, address) => self.shared.read(warp.threads(1 << lane), address, to)?,
            (Space::Local, address) => {
                to.copy_from_slice(self.local(warp, lane, address, to.len())?)
            }
            (Space::Parameter, address) => {
                let all = &self.launch.parameters;
                to.copy_from_slice(&all[within("parameter", all.len(), lane, address, to.len())?]);
            }
            (_, address) if is_in_tables(address) => {
                let all = &self.launch.kernel.tables;
                let offset = address % WINDOW_BYTES;
                to.copy_from_slice(&all[within("module", all.len(), lane, offset, to.len())?]);
            }
            (_, address) => {
                self.overlap.read(warp, lane, address, to.len())?;
                self.global.read(lane, address, to)?;
            }
        }
        Ok(())
    }

    /// Writes for one lane, without regard to alignment.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        space: Space,
        (warp, lane): (&Warp, usize),
        address: u64,
        from: &[u8],
    ) -> Executed {
        match space.resolve(address) {
            (Space::Shared, address) => self.shared.write(warp.threads(1 << lane), address, from),
            (Space::Local, address) => {
                self.local(warp, lane, address, from.len()).map(|to| to.copy_from_slice(from))
            }
            (Space::Parameter, _) => {
                trap(Fault::OutOfBounds, lane, "parameters are read-only".into())
            }
            (_, address) => {
                self.global.write(lane, address, from)?;
                self.overlap.write(warp, lane, address, from.len())
            }
        }
    }

    #[inline(always)]
    fn local(
        &mut self,
        warp: &Warp,
        lane: usize,
        address: u64,
        bytes: usize,
    ) -> Executed<&mut [u8]> {
        let size = self.launch.kernel.resources.local_bytes;
        let range = within("local", size, lane, address, bytes)?;
        Ok(&mut self.local[(warp.index * WARP + lane) * size..][range])
    }

    #[inline(always)]
    pub(crate) fn check_alignment(lane: usize, address: u64, bytes: usize) -> Executed {
        if address.is_multiple_of(bytes as u64) {
            return Ok(());
        }
        trap(Fault::Misaligned, lane, format!("{address:#x} is not aligned to {bytes} bytes"))
    }
}

#[inline(always)]
fn is_in_tables(address: u64) -> bool {
    address / WINDOW_BYTES == TABLES_WINDOW / WINDOW_BYTES
}

/// Generic addresses may lead some lanes to global memory and others to shared.
#[inline(never)]
fn count_by_space(
    requests: &mut Requests,
    space: Space,
    lanes: Mask,
    addresses: &Lanes,
    bytes: usize,
) {
    let mut global_lanes = 0;
    let mut shared_lanes = 0;
    for lane in lanes_of(lanes) {
        match space.resolve(addresses[lane]) {
            (Space::Shared, _) => shared_lanes |= 1 << lane,
            (Space::Local | Space::Parameter, _) => {}
            (_, address) if is_in_tables(address) => {}
            _ => global_lanes |= 1 << lane,
        }
    }
    requests.count_global(global_lanes, addresses);
    requests.count_shared(shared_lanes, addresses, bytes);
}

/// The bytes that an access covers, in a space of `size` bytes.
#[inline(always)]
pub(super) fn within(
    space: &str,
    size: usize,
    lane: usize,
    offset: u64,
    bytes: usize,
) -> Executed<Range<usize>> {
    if offset.saturating_add(bytes as u64) <= size as u64 {
        return Ok(offset as usize..offset as usize + bytes);
    }
    outside(space, size, lane, offset.cast_signed(), bytes)
}

#[cold]
fn outside<T>(space: &str, size: usize, lane: usize, offset: i64, bytes: usize) -> Executed<T> {
    let reason = format!("{bytes} bytes at offset {offset} leave the {size} of {space} memory");
    trap(Fault::OutOfBounds, lane, reason)
}
