//! Chooses how a product reads its right-hand side.
//!
//! For a given weight, every batch of rows has the same order of summation.

use super::block::VERY_FEW_ROWS;
use super::choose_blocking;
use super::shape::{MAX_CHAIN, TILE_HEIGHT};
use super::stream::chunk_depth;
use crate::caches::Caches;
use crate::launch::sharing::even_part_size;
use crate::layout::{Layout, Tiling};
use crate::simd::{Isa, MAX_LANES};

/// The most terms in one dot product, of which each lane sums its part into one accumulator.
const MAX_DOT_DEPTH: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// Large blocks, which stay in the L2 cache for many rows.
    Blocked,
    /// A packed weight, a panel at a time.
    Streaming,
    /// One row by a packed weight, several panels at a time, because a single sequential stream
    /// does not reach an Intel core's memory bandwidth. Its blocks are as deep as `Streaming`'s
    /// chunks, so the two sum in the same order.
    SeveralStreams,
    /// Dot products with columns that are dense, in place.
    DotProducts,
}

impl Method {
    /// `is_batch` says that `b` is a single matrix, multiplied by at most `DECODING_ROWS` rows in
    /// all.
    pub(super) fn of<S: Isa>(b: &Layout, rows: usize, is_batch: bool) -> Self {
        let down = b.rows();
        let across = b.columns();
        let has_dense_columns = down.is_dense() && !across.is_cut();
        let has_dense_rows = across.is_dense() && across.size > 1;
        // Narrow panels have the same order of summation under both methods, and a few rows need
        // several panels at once to hide FMA latency.
        let prefers_blocked =
            chunk_depth::<S>() == MAX_CHAIN && (rows <= TILE_HEIGHT || !S::WIDENS_CHEAPLY);
        if is_batch && b.is_in_panels(S::PANEL_WIDTH) && !prefers_blocked {
            if rows == 1 { Self::SeveralStreams } else { Self::Streaming }
        } else if has_dense_columns && !has_dense_rows && (is_batch || rows <= VERY_FEW_ROWS) {
            Self::DotProducts
        } else {
            Self::Blocked
        }
    }

    /// The tiles of `y` that are tasks, and the depth of a block.
    pub(super) fn choose_blocking<S: Isa>(
        self,
        y: &Layout,
        depth: usize,
        tasks: usize,
    ) -> (Tiling, usize) {
        let (tiling, block_depth) =
            choose_blocking::<S>(y, depth, tasks, Caches::of_this_processor());
        match self {
            Self::Blocked => (tiling, block_depth),
            Self::Streaming => (tiling, depth),
            Self::SeveralStreams => (tiling, chunk_depth::<S>().min(depth)),
            Self::DotProducts => {
                (tiling, even_part_size(depth, MAX_DOT_DEPTH, MAX_LANES).min(depth))
            }
        }
    }
}
