//! How a product is cut up to suit the caches and the threads.

use super::panels::MOST_PANELS;
use super::tile::TILE_HEIGHT;
use crate::layout::{Layout, Tiling};
use crate::plan::sharing::even_part;
use crate::simd::Isa;

/// The `f32`s in a block of `b`, which stays in the second-level cache.
const BLOCK_ELEMENTS: usize = 64 << 10;
const DEEPEST_BLOCK: usize = 1024;
const WIDEST_BLOCK: usize = 256;
/// A single tile of rows uses each element of `b` once, so nothing has to stay in the cache, and
/// its blocks may be this many times as deep and as large.
const ONE_TILE_GROWTH: usize = 4;
/// The `f32`s in a band of `a`, which stays in the last-level cache.
const BAND_ELEMENTS: usize = 768 << 10;
/// The limits on a band's rows: enough to pay for staging `b`, and few enough to share out evenly.
const BAND_HEIGHTS: [usize; 2] = [96, 528];

/// The tiles of `y` that are tasks, and the depth of a block. Only the depth affects the order of
/// a sum, so only the tiles may depend on the number of threads.
pub(super) fn cut<S: Isa>(y: &Layout, depth: usize, tasks: usize) -> (Tiling, usize) {
    let (rows, columns) = (y.rows().size, y.columns().size);
    let (growth, panels) =
        if rows <= TILE_HEIGHT { (ONE_TILE_GROWTH, MOST_PANELS) } else { (1, 1) };
    let block_depth = even_part(depth, growth * DEEPEST_BLOCK, S::LANES).min(depth);
    let tallest = (BAND_ELEMENTS / depth).clamp(BAND_HEIGHTS[0], BAND_HEIGHTS[1]);
    let bands = rows.div_ceil(tallest);

    let wanted = tasks.div_ceil(y.matrices());
    let widest = (growth * BLOCK_ELEMENTS / block_depth)
        .min(WIDEST_BLOCK)
        .min(columns / wanted.div_ceil(bands));
    let width = even_part(columns, widest, panels * S::PANEL_WIDTH);
    let bands = bands.max(wanted.div_ceil(columns.div_ceil(width)));
    (Tiling::new(y, rows.div_ceil(bands).next_multiple_of(TILE_HEIGHT), width), block_depth)
}
