//! What the backward product needs from each way of multiplying in bytes.

use super::squares::Squares;

/// A way to take `dy · W` in bytes. Sizes in scratch count `f32`s.
pub(super) trait ByteMethod: Send + Sync + 'static {
    /// The columns in a panel of a transposed block.
    const WIDTH: usize;
    /// The rows whose sums for a panel stay in the L1 cache.
    const MAX_BAND_HEIGHT: usize;
    /// Beyond this, a band of `dy` would crowd the block out of the L2 cache.
    const MAX_BLOCK_DEPTH: usize;
    /// The size of one group of a panel.
    const WEIGHT_FLOATS: usize;
    /// The size of one group of a row.
    const DY_FLOATS: usize;
    /// The size of the sums of one row for one panel.
    const SUMS_FLOATS: usize;

    /// Fills the `squares`' part of each of the `block`'s panels.
    fn transpose(&self, squares: &Squares<'_>, block: &mut [f32]);

    /// Puts the groups of a `row` of `dy` into every `height`th place of `band`.
    fn stage(&self, row: &[f32], band: &mut [f32], height: usize);

    fn add_rows(&self, band: &[f32], height: usize, panel: &[f32], sums: &mut [f32]);

    /// Leaves each row's results at the start of its sums.
    fn finish(&self, _sums: &mut [f32]) {}
}
