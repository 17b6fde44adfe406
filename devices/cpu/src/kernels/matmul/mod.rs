//! The blocked matrix product `y = a · b` behind `matmul` and `linear`.
//!
//! A task multiplies a *band* of `a`'s rows by some of `b`'s columns. It goes down those columns a
//! *block* at a time, and a block is sized to stay in the L2 cache while the whole band is
//! multiplied by it. A block is read as *panels* of `PANEL_WIDTH` columns, which is how a packed
//! weight is stored. The innermost loop multiplies `TILE_HEIGHT` rows of the band by one panel into
//! a *tile*, whose accumulators are as many as fit in the vector registers: 6 rows of 4 vectors
//! with AVX-512 and NEON, and of 2 with AVX2. Each load then feeds several fused multiply-adds
//! (FMAs), and there are enough independent ones to hide their latency. Meanwhile the tiles
//! prefetch the next block.
//!
//! ```text
//!                                   b [K, N]
//!                                  +-------+-------+-------+-------+
//!                                  | panel | panel |               |
//!                                  |       |       |               |
//!                                  +---- block ----+               |
//!                                  |  next block   |               |
//!                                  | (prefetched)  |               |
//!                                  +---------------+---------------+
//!           a [M, K]                y [M, N]
//!          +---------+---------+   +-------+-------+---------------+
//!        / | 6 rows  :         |   | tile  | tile  |               |
//!   band   +---------+         |   +-------+-------+  other tasks  |
//!        \ | 6 rows  :         |   | tile  | tile  |               |
//!          +---------+---------+   +--- one task --+               |
//!          |    other bands    |   |                               |
//!          +-------------------+   +-------------------------------+
//!           <------->
//!          block depth
//! ```
//!
//! In the code, a task's whole rectangle of `y` is a [`Tile`](crate::layout::Tile), as in every
//! kernel, and the tiles of the diagram are [`RegisterTiles`](tile::RegisterTiles).
//!
//! Operands in `f32` are read in place. Others are *staged*, that is converted to `f32` in scratch
//! or in registers, so a 16-bit weight is read from memory at its own size. The epilogue (the bias,
//! the activation and the one rounding) follows every few tiles.
//!
//! Batches of up to [`DECODING_ROWS`] rows share one order of summation, so a row's result does not
//! depend on the rows beside it.

pub(super) mod backward;
mod block;
mod blocking;
mod dots;
mod gemm;
mod method;
mod panels;
mod prefetch;
mod shape;
mod stream;
mod tile;
mod tiny;

use tensorhal_hal::{Activation, DECODING_ROWS, DType, Format, OpDesc};

use super::{BodyOrReason, layouts, required, unknown};
use crate::launch::KernelBody;
use crate::launch::scratch::scratch_for;
use crate::launch::sharing::{product_work, tasks_for};
use crate::layout::Layout;
use crate::simd::{Isa, math};
pub(super) use block::{FEW_ROWS, RhsBlock, staging_pitch};
pub(super) use blocking::{StagingCost, cheapest_tiling, choose_blocking};
use gemm::Gemm;
pub(super) use gemm::finish_rows;
use method::Method;
pub(super) use prefetch::Prefetcher;
pub(super) use shape::{ProductShape, TILE_HEIGHT};

/// The rows that go through the epilogue and are written together.
pub(super) const GROUP_HEIGHT: usize = 4 * TILE_HEIGHT;
/// The most columns of a product that counts as thin: those of a few low-rank adapters.
const MAX_THIN_COLUMNS: usize = 64;
/// Enough rows to pay for transposing `b`.
const MIN_TRANSPOSING_BAND: usize = 128;

pub(super) fn prepare_matmul<S: Isa>(
    simd: S,
    desc: &OpDesc,
    transpose_b: bool,
    threads: usize,
) -> BodyOrReason {
    if !transpose_b && required(desc, 1).format() == Format::Packed {
        return Ok(backward::kernel_body(
            simd,
            backward::PackedFloats,
            with_batch_as_rows(desc),
            threads,
        ));
    }
    Ok(kernel_body(simd, desc, transpose_b, Activation::None, threads))
}

pub(super) fn prepare_linear<S: Isa>(
    simd: S,
    desc: &OpDesc,
    activation: Activation,
    threads: usize,
) -> BodyOrReason {
    if !math::ACTIVATIONS.contains(&activation) {
        return Err(unknown(activation));
    }
    let transpose_weight = true;
    Ok(kernel_body(simd, desc, transpose_weight, activation, threads))
}

fn kernel_body<S: Isa>(
    simd: S,
    desc: &OpDesc,
    transpose_b: bool,
    activation: Activation,
    threads: usize,
) -> KernelBody {
    let mut layouts = arrange(desc, transpose_b);
    let is_transposed = is_better_transposed(&layouts);
    if is_transposed {
        layouts = layouts.into_iter().map(Layout::transposed).collect();
    }
    let factors = if is_transposed { [1, 0] } else { [0, 1] };
    let [a, b] = factors.map(|slot| &layouts[slot]);
    let depth = a.columns().size;
    let y = &layouts[layouts.len() - 1];
    let rows = y.rows().size;
    let is_weight = Layout::of(required(desc, factors[1])).matrices() == 1;
    let is_batch = is_weight && y.matrices() * rows <= DECODING_ROWS;
    if activation == Activation::None && !is_batch && tiny::applies_to::<S>(&layouts) {
        return tiny::kernel_body(simd, layouts);
    }
    let method = Method::of::<S>(b, rows, is_batch);

    let work = product_work(y, depth);
    let mut tasks = tasks_for(work, threads);
    if y.columns().size <= S::PANEL_WIDTH && b.is_column_major() && method == Method::Blocked {
        // Only the rows can be shared out, and every band transposes `b` again.
        tasks = tasks.min(threads.max(y.matrices() * rows.div_ceil(MIN_TRANSPOSING_BAND)));
    }
    let (tiling, block_depth) = method.choose_blocking::<S>(y, depth, tasks);
    let stages_a = !has_plain_rows(a);
    let gemm =
        Gemm { simd, factors, tiling, rows, depth, block_depth, stages_a, method, activation };

    KernelBody {
        tasks: gemm.tiling.count(),
        work,
        scratch: scratch_for(gemm.buffer_lengths()),
        layouts,
        run_tasks: Box::new(move |frame, scratch, tasks| gemm.run(frame, scratch, tasks)),
    }
}

/// Whether `yᵀ = bᵀ · aᵀ` is quicker. For `dyᵀ · h`, the gradient of a thin weight, it transposes
/// `h` and the result rather than all of `dy`.
fn is_better_transposed(layouts: &[Layout]) -> bool {
    let [a, b, y] = layouts else { return false };
    let is_large = a.rows().size > 2 * MAX_THIN_COLUMNS && a.columns().size > MAX_THIN_COLUMNS;
    let is_nd = |layout: &Layout| !layout.rows().is_cut() && !layout.columns().is_cut();
    is_large
        && y.columns().size <= MAX_THIN_COLUMNS
        && a.is_column_major()
        && [b, y].into_iter().all(is_nd)
}

/// Whether the tiles can work on its rows in place.
fn has_plain_rows(layout: &Layout) -> bool {
    layout.dtype() == DType::F32 && layout.columns().is_dense() && !layout.rows().is_cut()
}

/// The layouts of a product by one weight, which serves the whole batch, so that the batch can
/// become more rows.
pub(super) fn with_batch_as_rows(desc: &OpDesc) -> Vec<Layout> {
    let mut layouts = layouts(desc);
    let last = layouts.len() - 1;
    let mut pair = [layouts[0].clone(), layouts[last].clone()];
    Layout::coalesce(&mut pair, 1);
    [layouts[0], layouts[last]] = pair;
    layouts
}

/// Layouts for `a [.., M, K]`, `b [.., K, N]`, the bias if any, and `y [.., M, N]`, with one
/// matrix of each operand for every matrix of `y`.
fn arrange(desc: &OpDesc, transpose_b: bool) -> Vec<Layout> {
    let mut layouts = layouts(desc);
    let last = layouts.len() - 1;
    let shape = desc.outputs()[0].shape();
    if transpose_b {
        layouts[1] = layouts[1].clone().transposed();
    }
    let mut batch = shape[..shape.len() - 2].to_vec();
    let over = |layout: &Layout, batch: &[usize]| {
        layout.clone().broadcast_to(&[batch, &[layout.rows().size, layout.columns().size]].concat())
    };
    layouts[0] = over(&layouts[0], &batch);
    if layouts[1].matrices() == 1 {
        // One `b` serves the whole batch, so the batch can become more rows.
        let mut pair = [layouts[0].clone(), layouts[last].clone()];
        Layout::coalesce(&mut pair, 1);
        // Some batch axes may not merge, and `b` must then have just those.
        batch = pair[0].batch_shape();
        Layout::coalesce(&mut layouts[1..2], 2);
        [layouts[0], layouts[last]] = pair;
    }
    layouts[1] = over(&layouts[1], &batch);
    layouts
}
