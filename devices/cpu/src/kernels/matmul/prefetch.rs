//! Software prefetching of a packed weight: of the next block while this one is multiplied, or,
//! when there are so few rows that a block takes little time, of data a little further down the
//! same block.
//!
//! The prefetches are spread evenly over all the work on a block. Issued any faster, they would
//! stall the arithmetic.

use tensorhal_hal::DType;

use super::shape::{ProductShape, TILE_HEIGHT, UNROLL};
use crate::layout::{Matrix, Panels};
use crate::simd::{CACHE_LINE, Isa};

/// The addresses of the next prefetches. Distances are in bytes. A prefetch never faults, so the
/// addresses need not be valid.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    start: *const u8,
    /// Each panel is prefetched as a few sequential streams, this far apart.
    per_stream: usize,
    per_iteration: usize,
    per_panel: usize,
    per_pass: usize,
    /// Whether there are twice as many streams, which it takes to cover every cache line of an
    /// `f32` weight.
    doubles_streams: bool,
}

/// The same range of rows in several panels of a packed weight. Distances are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct PanelRuns {
    start: *const u8,
    count: usize,
    length: usize,
    pitch: usize,
}

impl PanelRuns {
    pub(super) fn of<S: Isa>(block: &Matrix<'_>) -> Option<Self> {
        packed::<S>(block).map(|panels| Self {
            start: panels.values.as_ptr(),
            count: block.width().div_ceil(S::PANEL_WIDTH),
            length: block.dtype().bytes_for(block.height() * S::PANEL_WIDTH),
            pitch: block.dtype().bytes_for(panels.panel_pitch),
        })
    }
}

/// The prefetches in each iteration: enough to keep up with a 16-bit weight that is multiplied by a
/// single tile of rows.
const fn streams<S: Isa>() -> usize {
    S::PANEL_WIDTH.div_ceil(8)
}

/// The prefetch distance of [`Prefetcher::for_current_block`], in bytes of each column.
const DISTANCE_BYTES: usize = 128;

impl Prefetcher {
    /// Prefetches one line repeatedly: a dummy prefetch is cheaper than a branch.
    pub(crate) const IDLE: Self = Self {
        start: [0].as_ptr(),
        per_stream: 0,
        per_iteration: 0,
        per_panel: 0,
        per_pass: 0,
        doubles_streams: false,
    };

    /// Prefetches `next` while `passes` tiles of rows are multiplied by a block of `depth`.
    pub(super) fn for_next_block<S: Isa>(next: &Matrix<'_>, passes: usize, depth: usize) -> Self {
        let Some(panels) = packed::<S>(next) else { return Self::IDLE };
        let per_stream = next.dtype().bytes_for(next.height() * panels.pitch) / streams::<S>();
        let per_pass = per_stream.div_ceil(passes);
        Self {
            start: panels.values.as_ptr(),
            per_stream,
            per_iteration: per_pass.div_ceil(depth.div_ceil(UNROLL)),
            per_panel: next.dtype().bytes_for(panels.panel_pitch),
            per_pass,
            doubles_streams: false,
        }
    }

    /// Prefetches `runs`, one stream for each, while `product` is computed.
    pub(super) fn for_runs<S: Isa>(runs: PanelRuns, product: ProductShape) -> Self {
        // Each of the product's panels prefetches some of the runs or, if those are few, a part of
        // every run.
        let (per_panel, length) = if runs.count > streams::<S>() {
            (streams::<S>() * runs.pitch, runs.length)
        } else {
            let part = runs.length.div_ceil(product.width.div_ceil(S::PANEL_WIDTH));
            (part, part)
        };
        let per_pass = length.div_ceil(product.height.div_ceil(TILE_HEIGHT));
        Self {
            start: runs.start,
            per_stream: runs.pitch,
            per_iteration: per_pass.div_ceil(product.depth.div_ceil(UNROLL)),
            per_panel,
            per_pass,
            doubles_streams: false,
        }
    }

    /// Prefetches `block` itself, a little ahead of its use. It covers every cache line, since
    /// leaving some to the hardware prefetcher is slower than prefetching none.
    pub(super) fn for_current_block<S: Isa>(block: &Matrix<'_>) -> Self {
        let Some(panels) = packed::<S>(block) else { return Self::IDLE };
        let per_iteration = block.dtype().bytes_for(UNROLL * S::PANEL_WIDTH);
        Self {
            start: panels.values.as_ptr().wrapping_add(DISTANCE_BYTES * S::PANEL_WIDTH),
            per_stream: CACHE_LINE,
            per_iteration,
            per_panel: block.dtype().bytes_for(panels.panel_pitch),
            per_pass: 0,
            doubles_streams: block.dtype() == DType::F32,
        }
    }

    #[inline(always)]
    pub(super) fn at(self, pass: usize, panel: usize) -> Self {
        Self {
            start: self.start.wrapping_add(pass * self.per_pass + panel * self.per_panel),
            ..self
        }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.per_iteration == 0
    }

    /// Issues the prefetches of one iteration of the unrolled loop, and advances.
    #[inline(always)]
    pub(super) fn issue<S: Isa>(&mut self, simd: S) {
        let prefetch_stream =
            |stream: usize| simd.prefetch(self.start.wrapping_add(stream * self.per_stream));
        (0..streams::<S>()).for_each(prefetch_stream);
        if self.doubles_streams {
            (streams::<S>()..2 * streams::<S>()).for_each(prefetch_stream);
        }
        self.start = self.start.wrapping_add(self.per_iteration);
    }
}

fn packed<'a, S: Isa>(block: &Matrix<'a>) -> Option<Panels<&'a [u8]>> {
    block.panels::<S>().filter(|panels| panels.pitch == S::PANEL_WIDTH)
}
