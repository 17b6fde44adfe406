//! Covers a product with tiles, of the sizes that suit its shape.

use std::ops::Range;

use super::Prefetcher;
use super::shape::{MAX_PANELS, ProductShape, TILE_HEIGHT};
use super::tile::RegisterTiles;
use crate::layout::{Panels, Rows, RowsMut};
use crate::simd::*;

/// Splits `0..height` into tiles. It splits 10 rows 5+5, not 6+4: a 4-row tile has too few
/// accumulators to hide FMA latency.
#[inline(always)]
fn tiles_of_rows(height: usize) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let left = height - end;
        end += if left == 10 { 5 } else { left.min(TILE_HEIGHT) };
        (left > 0).then_some(start..end)
    })
}

/// Multiplies by a `b` in panels. `b` and `c` must have room for whole vectors.
///
/// A tile's rows of `a` stay in the L1 cache while `b` streams past them from L2. A
/// product of exactly one tile of rows can also leave in `copy` the `b` that it read, in dense
/// panels.
#[inline]
pub(super) fn multiply_panels<S: Isa, E: Element>(
    simd: S,
    product: ProductShape,
    a: Rows<&[f32]>,
    b: Panels<&[E]>,
    c: &mut RowsMut<'_>,
    prefetcher: Prefetcher,
    copy: Option<&mut [f32]>,
) {
    let ProductShape { height, depth, accumulate, .. } = product;
    let width = product.width.next_multiple_of(S::LANES);
    assert!(a.holds(height, depth) && b.holds::<S>(depth, width) && c.holds(height, width));
    assert!(copy.as_ref().is_none_or(|copy| height == TILE_HEIGHT
        && copy.len() >= depth * width.next_multiple_of(S::PANEL_WIDTH)));
    let c = c.as_raw();
    let copy = copy.map(|copy| copy.as_mut_ptr());
    for (pass, rows) in tiles_of_rows(height).enumerate() {
        let row = rows.start;
        let height = rows.len();
        let mut column = 0;
        while column < width {
            let left = (width - column) / S::LANES;
            let runs_of = |panels| (panels * S::TILE_VECTORS, left / (panels * S::TILE_VECTORS));
            let (vectors, count) = match (height, left / S::TILE_VECTORS) {
                (1, MAX_PANELS..) => runs_of(MAX_PANELS),
                (1..=3, 2..) => runs_of(2),
                (_, 1..) => runs_of(1),
                _ => (left, 1),
            };
            let panel = column / S::PANEL_WIDTH;
            let tiles = RegisterTiles {
                a: a.at(a.values.as_ptr().wrapping_add(row * a.pitch)),
                b: b.at(b.values.as_ptr().wrapping_add(panel * b.panel_pitch)),
                c: c.at(c.values.wrapping_add(row * c.pitch + column)),
                copy: copy.map(|copy| copy.wrapping_add(column * depth)),
                count,
                depth,
                accumulate,
                prefetcher: prefetcher.at(pass, panel),
            };
            // SAFETY: The tiles lie within the matrices, whose sizes were checked.
            unsafe { tiles.multiply_sized(simd, height, vectors) };
            column += count * vectors * S::LANES;
        }
    }
}
