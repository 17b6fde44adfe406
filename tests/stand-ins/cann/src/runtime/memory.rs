//! Device memory. An address is never issued twice, so any use after a free is recognised.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{context, system};
use crate::call::{Out, non_null};
use crate::failure::{
    Failure, INVALID_PARAMETER, OUT_OF_MEMORY, RUNTIME_INVALID, Result, modelled, require, uphold,
};
use crate::handles::lock;

/// Beyond what either architecture maps, and below the byte that aarch64 ignores.
const ADDRESSES: Range<usize> = 0x00A5 << 48..0x00B0 << 48;

/// NaN in every float type, and -1 as an index.
pub(crate) const POISON: u8 = 0xFF;

struct DeviceAllocation {
    device: i32,
    length: usize,
    /// Empty until first touched, so that filling the device costs the host nothing.
    bytes: Mutex<Vec<u8>>,
}

struct Heap {
    blocks: BTreeMap<usize, Arc<DeviceAllocation>>,
    used_by_device: BTreeMap<i32, usize>,
    next_address: usize,
}

static HEAP: Mutex<Heap> = Mutex::new(Heap {
    blocks: BTreeMap::new(),
    used_by_device: BTreeMap::new(),
    // Every block is aligned to the promised 64 bytes and to no more.
    next_address: ADDRESSES.start + 64,
});

/// What a block takes from the device: the vendor rounds up to 32 bytes and adds 32.
fn footprint(length: usize) -> usize {
    length.div_ceil(32).saturating_add(1).saturating_mul(32)
}

pub(crate) fn is_device_address(address: usize) -> bool {
    ADDRESSES.contains(&address)
}

pub(crate) fn allocate(address: Out<usize>, length: usize, policy: i32) -> Result {
    let address = non_null(address)?;
    let device = context::current()?.device;
    require!(length > 0, INVALID_PARAMETER, "the size is zero");
    modelled!((0..=2).contains(&policy), "allocation policy {policy}");
    let total = system::machine()?.memory_bytes;
    let mut heap = lock(&HEAP);
    let used = heap.used_by_device.entry(device).or_default();
    let free = total - *used;
    require!(footprint(length) <= free, OUT_OF_MEMORY, "{length} bytes asked, {free} free");
    *used += footprint(length);
    let base = *address.write(heap.next_address);
    heap.next_address += footprint(length).next_multiple_of(128);
    let block = DeviceAllocation { device, length, bytes: Mutex::default() };
    heap.blocks.insert(base, Arc::new(block));
    Ok(())
}

pub(crate) fn free(address: usize) -> Result {
    let device = context::current()?.device;
    require!(address != 0, INVALID_PARAMETER, "the address is null");
    let mut heap = lock(&HEAP);
    let Some(block) = heap.blocks.get(&address).cloned() else {
        let message = format!("{address:#x} was freed twice, or is not the start of a block");
        return Err(Failure::violation(RUNTIME_INVALID, message));
    };
    uphold!(block.device == device, RUNTIME_INVALID, "memory of another device was freed");
    heap.blocks.remove(&address);
    *heap.used_by_device.entry(device).or_default() -= footprint(block.length);
    Ok(())
}

/// Frees a device's blocks, and counts them.
pub(crate) fn free_all(device: i32) -> usize {
    let mut heap = lock(&HEAP);
    let before = heap.blocks.len();
    heap.blocks.retain(|_, block| block.device != device);
    heap.used_by_device.remove(&device);
    before - heap.blocks.len()
}

pub(crate) fn report(kind: i32, free: Out<usize>, total: Out<usize>) -> Result {
    const HIGH_BANDWIDTH: i32 = 1;
    let device = context::current()?.device;
    modelled!(kind == HIGH_BANDWIDTH, "memory of kind {kind}");
    let bytes = system::machine()?.memory_bytes;
    let used = lock(&HEAP).used_by_device.get(&device).copied().unwrap_or(0);
    non_null(free)?.write(bytes - used);
    non_null(total)?.write(bytes);
    Ok(())
}

pub(crate) fn live() -> usize {
    lock(&HEAP).blocks.len()
}

/// Bytes that a caller claims to be device memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) address: usize,
    pub(crate) length: usize,
}

impl Span {
    fn locate(self) -> Result<(Arc<DeviceAllocation>, Range<usize>)> {
        let Self { address, length } = self;
        let heap = lock(&HEAP);
        let nearest = heap.blocks.range(..=address).next_back();
        let Some((base, block)) = nearest.filter(|(base, block)| address - *base < block.length)
        else {
            let message = format!("{address:#x} was used after its free, or was never allocated");
            return Err(Failure::violation(RUNTIME_INVALID, message));
        };
        let start = address - base;
        uphold!(
            length <= block.length - start,
            RUNTIME_INVALID,
            "{length} bytes at offset {start} overrun an allocation of {}",
            block.length
        );
        Ok((Arc::clone(block), start..start + length))
    }

    /// Checks that the span lies within one live allocation of `device`.
    pub(crate) fn check(self, device: i32) -> Result {
        let owner = self.locate()?.0.device;
        uphold!(owner == device, RUNTIME_INVALID, "device {device} used memory of device {owner}");
        Ok(())
    }

    /// Lends the bytes, holding the lock of their block alone.
    pub(crate) fn access<T>(self, action: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        let (block, range) = self.locate()?;
        let mut bytes = lock(&block.bytes);
        bytes.resize(block.length, POISON);
        Ok(action(&mut bytes[range]))
    }
}
