//! Asks for the next block of a packed weight while this one is multiplied.
//!
//! The requests are spread evenly over all the work on a block. Any faster, and the arithmetic
//! would wait for them.

use super::tile::STEPS_PER_TURN;
use crate::layout::Matrix;
use crate::simd::Isa;

/// Where the next requests go. Distances are in bytes, and any address is harmless.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    start: *const u8,
    /// Each panel is asked for as a few streams.
    per_stream: usize,
    per_turn: usize,
    per_panel: usize,
    per_pass: usize,
}

/// Enough to keep up with 16-bit weights that a single tile of rows passes over.
const fn streams<S: Isa>() -> usize {
    S::PANEL_WIDTH.div_ceil(8)
}

impl Ahead {
    /// Asks only for the same line over and over, which costs less than a branch around it.
    pub(crate) const NOTHING: Self =
        Self { start: [0].as_ptr(), per_stream: 0, per_turn: 0, per_panel: 0, per_pass: 0 };

    /// Asks for `next` in the course of `passes` tiles of rows over a block of `depth`.
    pub(super) fn new<S: Isa>(next: &Matrix<'_>, passes: usize, depth: usize) -> Self {
        let Some(panels) = next.panels::<S>().filter(|panels| panels.pitch == S::PANEL_WIDTH)
        else {
            return Self::NOTHING;
        };
        let per_stream = next.dtype().bytes_for(next.height() * panels.pitch) / streams::<S>();
        let per_pass = per_stream.div_ceil(passes);
        Self {
            start: panels.values.as_ptr(),
            per_stream,
            per_turn: per_pass.div_ceil(depth.div_ceil(STEPS_PER_TURN)),
            per_panel: next.dtype().bytes_for(panels.panel_pitch),
            per_pass,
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
        self.per_turn == 0
    }

    /// Makes one turn's requests.
    #[inline(always)]
    pub(super) fn ask<S: Isa>(&mut self, simd: S) {
        for stream in 0..streams::<S>() {
            simd.prefetch(self.start.wrapping_add(stream * self.per_stream));
        }
        self.start = self.start.wrapping_add(self.per_turn);
    }
}
