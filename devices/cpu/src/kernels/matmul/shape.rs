//! The sizes of a product and of its register tiles.

/// With four vectors across, six rows fill 24 of 32 registers; with two, 12 of 16.
pub(crate) const TILE_HEIGHT: usize = 6;
/// The most terms that are summed in one chain, which bounds its rounding error.
pub(super) const MAX_CHAIN: usize = 512;
pub(super) const UNROLL: usize = 4;

/// The panels that a single row is multiplied by at once. Memory delivers four streams half again
/// as fast as one.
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
