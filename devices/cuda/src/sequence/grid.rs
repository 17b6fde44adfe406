//! The size of a launch. Every kernel uses only the x axis, the one that goes beyond 65,535.

use crate::decline::{Planning, Stop};
use crate::parameters::{ALIGNED_CHUNKS, Space};

pub(crate) const WARP_THREADS: usize = 32;
/// `CHUNK_THREADS` in the kernels.
pub(crate) const CHUNK_THREADS: usize = 256;
/// Far more than fit on a card at once. Kernels with a grid-stride loop need no more.
const MAX_STRIDING_BLOCKS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) shared_bytes: u32,
}

impl Grid {
    /// For a kernel with a grid-stride loop, however many `blocks` it has work for.
    pub(crate) fn striding(blocks: usize, threads: usize) -> Self {
        Self {
            blocks: blocks.min(MAX_STRIDING_BLOCKS) as u32,
            threads: threads as u32,
            shared_bytes: 0,
        }
    }

    /// For a kernel that needs every one of its `blocks`.
    pub(crate) fn exact(blocks: usize, threads: usize) -> Planning<Self> {
        let blocks =
            i32::try_from(blocks).map_err(|_| Stop::Declined("it needs over 2³¹ blocks"))?;
        Ok(Self { blocks: blocks as u32, threads: threads as u32, shared_bytes: 0 })
    }

    /// As [`exact`](Self::exact), for blocks of `warps` that take `shared_bytes` between them.
    pub(crate) fn of_warps(blocks: usize, warps: usize, shared_bytes: usize) -> Planning<Self> {
        Ok(Self::exact(blocks, warps * WARP_THREADS)?.with_shared_bytes(shared_bytes))
    }

    pub(crate) fn with_shared_bytes(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes as u32, ..self }
    }

    /// A thread for each chunk of `space`.
    pub(crate) fn over(space: Space) -> Self {
        let chunks = space.chunks();
        let threads = chunks.next_multiple_of(WARP_THREADS).min(CHUNK_THREADS);
        Self::striding(chunks.div_ceil(threads), threads)
    }

    /// For the kernels of `aligned.cu`, whose threads take several chunks each.
    pub(crate) fn over_aligned(space: Space) -> Planning<Self> {
        Self::of_threads(space.chunks().div_ceil(ALIGNED_CHUNKS))
    }

    /// At least `all_threads`, in whole warps.
    pub(crate) fn of_threads(all_threads: usize) -> Planning<Self> {
        let threads = all_threads.next_multiple_of(WARP_THREADS).min(CHUNK_THREADS);
        Self::exact(all_threads.div_ceil(threads), threads)
    }
}
