//! How a product is cut up to suit the caches and the threads.

use super::shape::{MAX_CHAIN, MAX_PANELS, TILE_HEIGHT};
use crate::caches::Caches;
use crate::launch::sharing::even_part_size;
use crate::layout::{Layout, Tiling};
use crate::simd::Isa;

const MAX_BLOCK_DEPTH: usize = 1024;
const MAX_BLOCK_WIDTH: usize = 256;
/// A block of this size pays for loading a tile's rows of `a`.
const TARGET_BLOCK_BYTES: usize = 256 << 10;
/// A single tile of rows uses each element of `b` once, so nothing has to stay in the cache, and
/// its blocks may be this many times as deep and as large.
const ONE_TILE_GROWTH: usize = 4;
/// The limits on a band's rows: enough to pay for staging `b`, and few enough to balance among
/// threads.
const BAND_HEIGHTS: [usize; 2] = [96, 528];

/// The tiles of `y` that are tasks, and the depth of a block. That depth is a multiple of
/// [`MAX_CHAIN`] or the whole depth, so neither affects the order of summation.
pub(crate) fn choose_blocking<S: Isa>(
    y: &Layout,
    depth: usize,
    tasks: usize,
    caches: Caches,
) -> (Tiling, usize) {
    let block_elements = block_elements(caches);
    let band_elements = band_elements(caches);
    let rows = y.rows().size;
    let columns = y.columns().size;
    let is_one_tile = rows <= TILE_HEIGHT;
    let growth = if is_one_tile { ONE_TILE_GROWTH } else { 1 };
    let panels = if is_one_tile { MAX_PANELS } else { 1 };
    let block_depth = even_part_size(depth, growth * MAX_BLOCK_DEPTH, MAX_CHAIN).min(depth);
    let max_height = (band_elements / depth).clamp(BAND_HEIGHTS[0], BAND_HEIGHTS[1]);
    let bands = rows.div_ceil(max_height);

    let wanted = tasks.div_ceil(y.matrices());
    let max_width = (growth * block_elements / block_depth)
        .min(MAX_BLOCK_WIDTH)
        .min(columns / wanted.div_ceil(bands));
    let width = even_part_size(columns, max_width, panels * S::PANEL_WIDTH);
    let bands = bands.max(wanted.div_ceil(columns.div_ceil(width)));
    (Tiling::new(y, rows.div_ceil(bands).next_multiple_of(TILE_HEIGHT), width), block_depth)
}

/// What it costs to bring each factor of a tile into the form that is multiplied, counted as extra
/// rows or columns of that tile.
#[derive(Clone, Copy)]
pub(crate) struct StagingCost {
    pub(crate) of_b_in_rows: usize,
    pub(crate) of_a_in_columns: usize,
}

/// The tiles of `y`, in whole `units` of rows and columns, that `threads` finish soonest if each
/// stages its own part of both factors.
pub(crate) fn cheapest_tiling(
    y: &Layout,
    units: [usize; 2],
    cost: StagingCost,
    threads: usize,
) -> Tiling {
    const MAX_WIDTH: usize = 1024;
    const MAX_TILES_PER_THREAD: usize = 8;
    let rows = y.rows().size;
    let columns = y.columns().size;
    let part = |total: usize, parts: usize, unit| total.div_ceil(parts).next_multiple_of(unit);
    let fewest_down = rows.div_ceil(BAND_HEIGHTS[1]);
    let fewest_across = columns.div_ceil(MAX_WIDTH);
    let tilings = (fewest_across..fewest_across + 2 * threads).flat_map(|across| {
        (1..=MAX_TILES_PER_THREAD).map(move |tiles_per_thread| {
            let down = (tiles_per_thread * threads / (across * y.matrices())).max(fewest_down);
            Tiling::new(y, part(rows, down, units[0]), part(columns, across, units[1]))
        })
    });
    let time = |tiling: &Tiling| {
        let each = (tiling.height() + cost.of_b_in_rows) * (tiling.width() + cost.of_a_in_columns);
        // Some thread is always late, by an eighth of a tile or so.
        each.saturating_mul(8 * tiling.count().div_ceil(threads) + 1)
    };
    tilings.min_by_key(time).expect("there is a thread")
}

/// A block shares the L2 cache with the next one, and with the rows that pass over it.
/// It needs half of a small cache, and gains nothing from more than a quarter of a large one.
fn block_elements(Caches { l2, .. }: Caches) -> usize {
    (l2 / 4).max(TARGET_BLOCK_BYTES).min(l2 / 2) / size_of::<f32>()
}

/// A band is read from the last-level cache once for each block. Other virtual machines use that
/// cache too, unseen, so a band also stays within a few times the size of L2.
fn band_elements(Caches { l2, last_level }: Caches) -> usize {
    (last_level / 4 * 3).min(4 * l2) / size_of::<f32>()
}

#[cfg(test)]
mod tests {
    use fearless_simd::Fallback;
    use tensorhal_hal::{DType, TensorDesc};

    use super::*;

    #[test]
    fn tiles_follow_the_caches_and_the_order_of_sums_does_not() {
        let y = Layout::of(&TensorDesc::contiguous(DType::F32, &[1056, 4096]).unwrap());
        let sizes = |l2_kib: usize, last_level_kib: usize| {
            let caches = Caches { l2: l2_kib << 10, last_level: last_level_kib << 10 };
            let (tiling, block_depth) = choose_blocking::<Fallback>(&y, 2048, 1, caches);
            [tiling.height(), tiling.width(), block_depth]
        };
        assert_eq!(sizes(256, 2048), [120, 32, 1024]);
        assert_eq!(sizes(512, 16384), [216, 64, 1024]);
        assert_eq!(sizes(2048, 2048), [180, 128, 1024]);
        assert_eq!(sizes(2048, 65536), [528, 128, 1024]);
    }
}
