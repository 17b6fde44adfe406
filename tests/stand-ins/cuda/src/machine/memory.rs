//! The state spaces as one block sees them, and the checks on every access.

use std::ops::Range;

use stand_in_cuda_bridge::Fault;

use super::global::Global;
use super::shared::Shared;
use super::warpgroups::Warpgroups;
use super::{Executed, Launch, POISON, WARP, Warp, trap};
use crate::driver::Heap;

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
    /// Thread after thread.
    local: Vec<u8>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(launch: &'a Launch, heap: &'a Heap) -> Self {
        let local = vec![POISON; launch.kernel.resources.local_bytes * launch.threads_per_block()];
        Self {
            launch,
            global: Global::new(heap),
            shared: Shared::new(launch),
            warpgroups: Warpgroups::default(),
            local,
        }
    }

    pub(super) fn start_block(&mut self) {
        self.shared.start_block();
        self.warpgroups.start_block();
        self.local.fill(POISON);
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
            (_, address) if address / WINDOW_BYTES == TABLES_WINDOW / WINDOW_BYTES => {
                let (all, offset) = (&self.launch.kernel.tables, address % WINDOW_BYTES);
                to.copy_from_slice(&all[within("module", all.len(), lane, offset, to.len())?]);
            }
            (_, address) => self.global.read(lane, address, to)?,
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
            (_, address) => self.global.write(lane, address, from),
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
