//! Shared memory, with a record of who last touched each part of it.

use std::ops::Range;

use stand_in_cuda_bridge::Fault;

use super::async_proxy::{AsyncProxy, CHUNK};
use super::memory::within;
use super::races::{Order, Stamp};
use super::{Executed, Launch, POISON, Threads, WARP, lanes_of, trap};

pub(crate) const STATIC_SHARED_LIMIT: usize = 48 << 10;

/// The time of a write by `cp.async` that has not been waited for. No barrier comes after it.
const IN_FLIGHT: u64 = u64::MAX;

/// The latest accesses to one granule.
#[derive(Clone, Copy, Default)]
struct History {
    write: Stamp,
    reads: Stamp,
}

/// One thread's asynchronous copies.
#[derive(Clone, Default)]
struct Copies {
    groups_committed: u64,
    /// The group and granules of each copy in flight, oldest first.
    in_flight: Vec<(u64, Range<usize>)>,
}

pub(crate) struct Shared {
    /// The static part, then the dynamic part from `dynamic_offset` on.
    bytes: Vec<u8>,
    static_bytes: usize,
    dynamic_offset: usize,
    /// The address of the dynamic part.
    dynamic_start: u64,
    granule_shift: u32,
    histories: Vec<History>,
    /// By thread. Empty until the first copy or commit.
    copies: Vec<Copies>,
    /// Present only for a kernel that has asynchronous products.
    proxy: Option<AsyncProxy>,
    pub(crate) order: Order,
}

impl Shared {
    pub(super) fn new(launch: &Launch) -> Self {
        let resources = &launch.kernel.resources;
        let dynamic_offset = resources.shared_bytes.next_multiple_of(16);
        let size = dynamic_offset + launch.dynamic_shared_bytes;
        let granules = size.div_ceil(resources.shared_granule);
        let proxy = || AsyncProxy::new(size, granules, launch.threads_per_block());
        Self {
            bytes: vec![POISON; size],
            static_bytes: resources.shared_bytes,
            dynamic_offset,
            dynamic_start: resources.dynamic_shared_start,
            granule_shift: resources.shared_granule.ilog2(),
            histories: vec![History::default(); granules],
            copies: Vec::new(),
            proxy: resources.has_products.then(proxy),
            order: Order::default(),
        }
    }

    pub(super) fn start_block(&mut self) {
        self.bytes.fill(POISON);
        self.order.pass_block_barrier();
        self.proxy.iter_mut().for_each(AsyncProxy::start_block);
        for (_, granules) in self.copies.iter_mut().flat_map(|it| it.in_flight.drain(..)) {
            self.histories[granules].fill(History::default());
        }
    }

    #[inline(always)]
    pub(crate) fn read(&mut self, threads: Threads, address: u64, to: &mut [u8]) -> Executed {
        let (bytes, granules) = self.locate(threads, address, to.len())?;
        for history in &mut self.histories[granules] {
            if !self.order.precedes(history.write, threads) || history.write.time == IN_FLIGHT {
                return conflict(threads, address, history.write, "written");
            }
            history.reads = self.order.add_reader(history.reads, threads);
        }
        to.copy_from_slice(&self.bytes[bytes]);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn write(&mut self, threads: Threads, address: u64, from: &[u8]) -> Executed {
        let granules = self.store(self.order.stamp(threads), address, from)?;
        if let Some(proxy) = &mut self.proxy {
            proxy.finish_write(threads, granules);
        }
        Ok(())
    }

    /// Starts a `cp.async`. The bytes can land at once, as nothing may touch them until the wait.
    pub(crate) fn start_copy(&mut self, thread: Threads, address: u64, from: &[u8]) -> Executed {
        let granules = self.store(Stamp { time: IN_FLIGHT, threads: thread }, address, from)?;
        let copies = copies_of(&mut self.copies, thread.warp, thread.first_lane());
        copies.in_flight.push((copies.groups_committed, granules));
        Ok(())
    }

    pub(crate) fn commit_copies(&mut self, threads: Threads) {
        for lane in lanes_of(threads.lanes) {
            copies_of(&mut self.copies, threads.warp, lane).groups_committed += 1;
        }
    }

    /// Completes the committed copies, but for those of the `spared` latest groups.
    pub(crate) fn await_copies(&mut self, threads: Threads, spared: u64) {
        for lane in lanes_of(threads.lanes) {
            let copies = copies_of(&mut self.copies, threads.warp, lane);
            let first_spared = copies.groups_committed.saturating_sub(spared);
            let complete = copies.in_flight.partition_point(|(group, _)| *group < first_spared);
            // Other threads still need a barrier between now and their own access.
            let write = self.order.stamp(Threads { lanes: 1 << lane, ..threads });
            for (_, granules) in copies.in_flight.drain(..complete) {
                self.histories[granules.clone()].iter_mut().for_each(|it| it.write = write);
                if let Some(proxy) = &mut self.proxy {
                    proxy.finish_write(write.threads, granules);
                }
            }
        }
    }

    pub(crate) fn fence_async_proxy(&mut self, threads: Threads) {
        if let Some(proxy) = &mut self.proxy {
            proxy.fence(self.order.stamp(threads), |granule| self.histories[granule].write);
        }
    }

    /// Reads an aligned chunk for a product of `group`, and keeps it from writes until the wait.
    #[inline(always)]
    pub(crate) fn read_for_product(
        &mut self,
        warp: Threads,
        group: u64,
        address: u64,
    ) -> Executed<[u8; CHUNK]> {
        let (bytes, granules) = self.locate(warp, address, CHUNK)?;
        let chunk = bytes.start / CHUNK;
        let proxy = self.proxy.as_mut().expect("a kernel with products has the proxy");
        if !proxy.is_published(chunk) {
            let writes = granules.map(|granule| (granule, self.histories[granule].write));
            for (_, write) in writes.clone() {
                if !self.order.precedes(write, warp) || write.time == IN_FLIGHT {
                    return conflict(warp, address, write, "written");
                }
            }
            proxy.check_fences(&self.order, warp, address, chunk, writes)?;
        }
        proxy.start_read(warp, group, chunk);
        Ok(self.bytes.as_chunks().0[chunk])
    }

    /// Completes a warp's products, up to and including those of `last_group`.
    pub(crate) fn await_products(&mut self, warp: Threads, last_group: u64) {
        if let Some(proxy) = &mut self.proxy {
            proxy.finish_reads(&self.order, warp, last_group);
        }
    }

    #[inline(always)]
    fn store(&mut self, write: Stamp, address: u64, from: &[u8]) -> Executed<Range<usize>> {
        let threads = write.threads;
        let (bytes, granules) = self.locate(threads, address, from.len())?;
        for history in &mut self.histories[granules.clone()] {
            if !self.order.precedes(history.write, threads) || history.write.time == IN_FLIGHT {
                return conflict(threads, address, history.write, "written");
            }
            if !self.order.precedes(history.reads, threads) {
                return conflict(threads, address, history.reads, "read");
            }
            *history = History { write, reads: Stamp::default() };
        }
        if let Some(proxy) = &mut self.proxy {
            let chunk = bytes.start / CHUNK;
            proxy.start_write(&self.order, threads, address, chunk, granules.clone())?;
        }
        self.bytes[bytes].copy_from_slice(from);
        Ok(granules)
    }

    /// The bytes and granules that an access covers.
    #[inline(always)]
    fn locate(
        &self,
        threads: Threads,
        address: u64,
        bytes: usize,
    ) -> Executed<(Range<usize>, Range<usize>)> {
        let lane = threads.first_lane();
        let start = if address < self.dynamic_start.midpoint(self.static_bytes as u64) {
            within("static shared", self.static_bytes, lane, address, bytes)?.start
        } else {
            let size = self.bytes.len() - self.dynamic_offset;
            let offset = address.wrapping_sub(self.dynamic_start);
            self.dynamic_offset + within("dynamic shared", size, lane, offset, bytes)?.start
        };
        let last = start + bytes - 1;
        Ok((start..start + bytes, start >> self.granule_shift..(last >> self.granule_shift) + 1))
    }
}

fn copies_of(copies: &mut Vec<Copies>, warp: u32, lane: usize) -> &mut Copies {
    let thread = warp as usize * WARP + lane;
    if copies.len() <= thread {
        copies.resize(thread + 1, Copies::default());
    }
    &mut copies[thread]
}

#[cold]
fn conflict<T>(threads: Threads, address: u64, earlier: Stamp, verb: &str) -> Executed<T> {
    let lane = threads.first_lane();
    let others = earlier.threads;
    if earlier.time == IN_FLIGHT {
        let reason = format!("{others} has not waited for its copy to shared address {address:#x}");
        return trap(Fault::UnawaitedCopy, lane, reason);
    }
    let reason =
        format!("shared address {address:#x} was {verb} by {others}, with no barrier since");
    trap(Fault::Race, lane, reason)
}
