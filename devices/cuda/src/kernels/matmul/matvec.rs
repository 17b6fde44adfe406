//! Linear layers of a few rows, as in decoding.
//!
//! They stay off cuBLASLt, whose order of summing changes with the number of rows. Here only the
//! weight's shape decides it, so a sequence gets the same bits in a batch as it gets alone.

use tensorhal_hal::DECODING_ROWS;

use super::Product;
use super::gemm::last_size;
use crate::decline::Planning;
use crate::layout::{Columns, OperandLayout, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, Element, MATVEC_WARPS, MatvecCall, NARROW_ROWS, STRIP_LINES};
use crate::sequence::{Grid, Planner};

/// One block sums the whole reduction axis (K), so a longer one is better split over the card.
const MAX_DEPTH: usize = 1 << 16;
/// Up to this depth, which covers an adapter's rank, the general kernel is quick enough too.
const SHALLOW_DEPTH: usize = 64;
/// The columns that a warp has in flight at once.
const WARP_STEP: usize = 128;
/// The warps that fit on a multiprocessor at once, for each of these kernels at any block size.
const RESIDENT_WARPS: usize = 16;
/// `TileSums` in `matvec.cu`.
const TILE_BYTES: usize = NARROW_ROWS * (STRIP_LINES + 4) * size_of::<f32>();

/// What one block of a kernel takes: tiles of the rows of `x`, and strips of the weight.
struct BlockShape {
    name: &'static str,
    tiles: usize,
    strips: usize,
}

const NARROW: BlockShape = BlockShape { name: "narrow", tiles: 1, strips: 1 };
const MIDDLE: BlockShape = BlockShape { name: "middle", tiles: 2, strips: 1 };
const WIDE: BlockShape = BlockShape { name: "wide", tiles: 4, strips: 2 };

impl Product {
    /// False unless this is a linear layer of a few rows that our own kernels take well.
    pub(super) fn plan_as_matvec(&self, planner: &mut Planner<'_>) -> Planning<bool> {
        if !self.is_b_transposed || self.b.axes.len() != 2 {
            return Ok(false);
        }
        let (space, [x, y]) = walk(&self.y.shape(), Columns::Kept, [&self.a, &self.y].map(Some));
        let rows = space.rows as usize;
        let depth = last_size(&self.a);
        let weight = OperandLayout::unmerged(Some(&self.b), 2);
        if rows > DECODING_ROWS || depth > MAX_DEPTH {
            return Ok(false);
        }
        let is_chunked = depth.is_multiple_of(CHUNK);
        if !is_chunked && depth <= SHALLOW_DEPTH {
            return self.plan_as_gemm(planner).map(|()| true);
        }
        if !(is_chunked && x.is_plain_vector() && weight.is_plain_vector()) {
            return Ok(false);
        }

        let all_strips = (space.width as usize).div_ceil(STRIP_LINES);
        let multiprocessors = planner.limits.multiprocessors;
        let max_warps = (multiprocessors * RESIDENT_WARPS / all_strips).clamp(2, MATVEC_WARPS);
        let warp_depth = depth.div_ceil(1 << max_warps.ilog2()).next_multiple_of(WARP_STEP);
        let warps = depth.div_ceil(warp_depth);
        let blocks = |tiles: usize, strips: usize| {
            rows.div_ceil(tiles * NARROW_ROWS) * all_strips.div_ceil(strips)
        };
        // A larger block reads `x` and the weight less often, if there are enough to fill the card.
        let row_tiles = rows.div_ceil(NARROW_ROWS);
        let BlockShape { name, tiles, strips } = if self.a.element == Element::F32 || row_tiles == 1
        {
            NARROW
        } else if row_tiles >= 3 && 4 * blocks(WIDE.tiles, WIDE.strips) >= 3 * multiprocessors {
            WIDE
        } else {
            MIDDLE
        };
        let shared_bytes = warps * tiles * strips * TILE_BYTES;
        let grid = Grid::of_warps(blocks(tiles, strips), warps, shared_bytes)?;
        let early_warps = if planner.limits.overlaps_kernels { RESIDENT_WARPS } else { 0 };
        let early_blocks = multiprocessors * early_warps / warps;
        let bias = OperandLayout::unmerged(self.bias.as_ref(), 1);
        let function = self.function;
        let name = format!("{name}_{}", self.a.element.float_name());
        planner.launch((Module::MATVEC, &name), grid, move |at| MatvecCall {
            space,
            x: x.at(at),
            weight: weight.at(at),
            bias: bias.at(at),
            y: y.at(at),
            depth: depth as i32,
            warp_depth: warp_depth as i32,
            early_blocks: early_blocks as i32,
            early_depth: WARP_STEP as i32,
            function,
        })?;
        Ok(true)
    }
}
