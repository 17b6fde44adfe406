//! Shared memory as asynchronous products see it.
//!
//! They read through the async proxy, where an ordinary write shows only after a proxy fence. The
//! writer must fence, and a barrier must then lead to the reader. The read lasts until the wait.

use std::ops::Range;

use stand_in_cuda_bridge::Fault;

use super::races::{Order, Stamp};
use super::{Executed, Threads, WARP, lanes_of, trap};

/// Products read whole chunks of this many bytes. No store spans two.
pub(crate) const CHUNK: usize = 16;

const UNFENCED: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// Whether its writes are known to show to the whole block, which spares checking them again.
    published: bool,
    reads_in_flight: u32,
    finished_reads: Stamp,
}

pub(super) struct AsyncProxy {
    chunks: Vec<Chunk>,
    /// By granule, the time of the fence that followed its last write.
    fence_times: Vec<u64>,
    /// By thread, the granules that it has written since its last fence.
    unfenced: Vec<Vec<Range<usize>>>,
    /// By warp, the group and chunk of each read in flight, oldest first.
    reads: Vec<Vec<(u64, usize)>>,
}

impl AsyncProxy {
    pub(super) fn new(bytes: usize, granules: usize, threads: usize) -> Self {
        Self {
            chunks: vec![Chunk::default(); bytes.div_ceil(CHUNK)],
            fence_times: vec![0; granules],
            unfenced: vec![Vec::new(); threads],
            reads: vec![Vec::new(); threads.div_ceil(WARP)],
        }
    }

    pub(super) fn start_block(&mut self) {
        self.chunks.fill(Chunk::default());
        self.fence_times.fill(0);
        self.unfenced.iter_mut().for_each(Vec::clear);
        self.reads.iter_mut().for_each(Vec::clear);
    }

    /// Checks that no product can still be reading a chunk, and hides the granules from later ones.
    // Kept out of the loop over lanes that every kernel's stores run.
    #[inline(never)]
    pub(super) fn start_write(
        &mut self,
        order: &Order,
        writer: Threads,
        address: u64,
        chunk: usize,
        granules: Range<usize>,
    ) -> Executed {
        let chunk = &mut self.chunks[chunk];
        if chunk.reads_in_flight > 0 {
            let reason = format!("a product in flight is reading shared address {address:#x}");
            return trap(Fault::UnawaitedProduct, writer.first_lane(), reason);
        }
        // A warp waits as one, so its own lanes need no barrier.
        let readers = chunk.finished_reads.threads;
        if readers.warp != writer.warp && !order.precedes(chunk.finished_reads, writer) {
            let reason = format!(
                "shared address {address:#x} was read by a product of {readers}, with no barrier \
                 since the wait"
            );
            return trap(Fault::Race, writer.first_lane(), reason);
        }
        chunk.published = false;
        self.fence_times[granules].fill(UNFENCED);
        Ok(())
    }

    /// Notes a write that the thread's next fence will cover.
    #[inline(never)]
    pub(super) fn finish_write(&mut self, writer: Threads, granules: Range<usize>) {
        self.unfenced[writer.warp as usize * WARP + writer.first_lane()].push(granules);
    }

    /// Covers what the threads have written, where `last_write` shows that it is still there.
    pub(super) fn fence(&mut self, fence: Stamp, last_write: impl Fn(usize) -> Stamp) {
        for lane in lanes_of(fence.threads.lanes) {
            let thread = Threads { lanes: 1 << lane, ..fence.threads };
            for granule in self.unfenced[thread.warp as usize * WARP + lane].drain(..).flatten() {
                let write = last_write(granule);
                if write.threads == thread && write.time <= fence.time {
                    self.fence_times[granule] = fence.time;
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_published(&self, chunk: usize) -> bool {
        self.chunks[chunk].published
    }

    /// Checks that the last `writes` to the granules of a chunk show to a product of `readers`.
    pub(super) fn check_fences(
        &mut self,
        order: &Order,
        readers: Threads,
        address: u64,
        chunk: usize,
        writes: impl Iterator<Item = (usize, Stamp)>,
    ) -> Executed {
        let mut latest = 0;
        for (granule, Stamp { threads: writer, .. }) in writes {
            let time = self.fence_times[granule];
            latest = latest.max(time);
            let flaw = if time == UNFENCED {
                "with no `fence.proxy.async` by that thread since"
            } else if !order.precedes(Stamp { time, threads: writer }, readers) {
                "with no barrier since that thread's `fence.proxy.async`"
            } else {
                continue;
            };
            let reason = format!("shared address {address:#x} was written by {writer}, {flaw}");
            return trap(Fault::MissingFence, 0, reason);
        }
        self.chunks[chunk].published = order.precedes_block(latest);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn start_read(&mut self, readers: Threads, group: u64, chunk: usize) {
        self.chunks[chunk].reads_in_flight += 1;
        self.reads[readers.warp as usize].push((group, chunk));
    }

    /// Ends a warp's reads for the groups up to and including `last_group`.
    pub(super) fn finish_reads(&mut self, order: &Order, readers: Threads, last_group: u64) {
        let reads = &mut self.reads[readers.warp as usize];
        let finished = reads.partition_point(|&(group, _)| group <= last_group);
        for (_, chunk) in reads.drain(..finished) {
            let chunk = &mut self.chunks[chunk];
            chunk.reads_in_flight -= 1;
            chunk.finished_reads = order.add_reader(chunk.finished_reads, readers);
        }
    }
}
