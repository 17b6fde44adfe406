//! The sizes of a product and of its register tiles.

/// The rows of a register tile. With four vectors across, its accumulators fill 24 of 32 registers;
/// with two, 12 of 16.
pub(crate) const TILE_HEIGHT: usize = 6;
/// The most terms that are summed into one accumulator, which bounds its rounding error.
pub(super) const MAX_CHAIN: usize = 512;
/// The steps of depth in one iteration of the innermost loop, which prefetches once.
pub(super) const UNROLL: usize = 4;

/// The panels that a single row is multiplied by at once. Reading four sequential streams gives
/// about 1.5× the memory bandwidth of one.
pub(super) const MAX_PANELS: usize = 4;

/// The sizes of `c [height, width] = a [height, depth] · b [depth, width]`.
#[derive(Clone, Copy)]
pub(crate) struct ProductShape {
    pub(crate) height: usize,
    pub(crate) depth: usize,
    pub(crate) width: usize,
    /// Adds to `c` instead of replacing it. The product is still summed from zero, so long sums
    /// are taken in blocks and keep their accuracy.
    pub(crate) accumulate: bool,
}
