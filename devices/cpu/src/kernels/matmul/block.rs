//! A block of a product's right-hand side, in the form that is cheapest to multiply by.

use tensorhal_hal::DType;

use super::Prefetcher;
use super::dots::multiply_columns;
use super::panels::multiply_panels;
use super::shape::{ProductShape, TILE_HEIGHT};
use crate::layout::{Matrix, Panels, Rows, RowsMut};
use crate::simd::*;

/// Up to this many rows, converting elements as they are used beats making a converted copy.
pub(crate) const FEW_ROWS: usize = 2 * TILE_HEIGHT;
/// Up to this many rows, dot products beat transposing.
pub(super) const VERY_FEW_ROWS: usize = 4;

/// A block that spans at most this many bytes stays in the L1 cache, however its rows are spaced.
const SMALL_BYTES: usize = 16 << 10;

pub(crate) enum RhsBlock<'a> {
    /// Read a row at a time, in place or as a copy in `f32`.
    Panels(DType, Panels<&'a [u8]>),
    /// Panels of `size`, which is `[depth, width]`. The first tile of rows that reads them all also
    /// copies them into `buffer`, so that its arithmetic hides the cost of the copy.
    CopyOnFirstUse {
        dtype: DType,
        panels: Panels<&'a [u8]>,
        size: [usize; 2],
        buffer: &'a mut [f32],
    },
    /// Read in place, a column at a time, for dot products.
    Columns { transposed: Matrix<'a>, pitch: usize },
}

/// The pitch for staged rows of `width`. Wide rows get an odd number of cache lines, so that a
/// column does not crowd into a few cache sets.
pub(crate) fn staging_pitch<S: Isa>(width: usize) -> usize {
    match width.next_multiple_of(S::LANES) {
        narrow @ ..=128 => narrow,
        wide => wide.next_multiple_of(MAX_LANES) | MAX_LANES,
    }
}

impl<'a> RhsBlock<'a> {
    /// The `f32`s of scratch that staging a block of this size takes.
    pub(crate) fn scratch_length<S: Isa>(depth: usize, width: usize) -> usize {
        depth.saturating_mul(width.next_multiple_of(S::PANEL_WIDTH))
    }

    /// Prepares `block` for a left-hand side of `height` rows in all. `buffer` must have
    /// [`scratch_length`](Self::scratch_length).
    #[inline]
    pub(crate) fn new<S: Isa>(
        simd: S,
        block: Matrix<'a>,
        height: usize,
        buffer: &'a mut [f32],
    ) -> Self {
        let takes_dots = height <= VERY_FEW_ROWS && block.panels::<S>().is_none();
        let in_columns = takes_dots.then(|| Self::in_columns(block.clone())).flatten();
        in_columns.unwrap_or_else(|| Self::in_panels(simd, block, height, buffer))
    }

    /// For dot products, if the columns are dense.
    #[inline]
    pub(super) fn in_columns(block: Matrix<'a>) -> Option<Self> {
        let transposed = block.transposed();
        transposed.pitch(transposed.width()).map(|pitch| Self::Columns { transposed, pitch })
    }

    /// As [`new`](Self::new), in a form whose order of summation does not depend on `height`.
    #[inline]
    pub(super) fn in_panels<S: Isa>(
        simd: S,
        block: Matrix<'a>,
        height: usize,
        buffer: &'a mut [f32],
    ) -> Self {
        let size = [block.height(), block.width()];
        let Some(panels) = block.panels::<S>() else {
            return Self::joined(simd, size, [([0, 0], block)], buffer);
        };
        let is_dense = panels.pitch <= S::PANEL_WIDTH || panels.values.len() <= SMALL_BYTES;
        if height <= FEW_ROWS || (is_dense && block.dtype() == DType::F32) {
            Self::Panels(block.dtype(), panels)
        } else {
            Self::CopyOnFirstUse { dtype: block.dtype(), panels, size, buffer }
        }
    }

    /// A copy of the `parts` that cover `[depth, width]`, each with the row and column of its first
    /// element.
    #[inline]
    pub(crate) fn joined<'b, S: Isa>(
        simd: S,
        [depth, width]: [usize; 2],
        parts: impl IntoIterator<Item = ([usize; 2], Matrix<'b>)>,
        buffer: &'a mut [f32],
    ) -> Self {
        let pitch = S::PANEL_WIDTH;
        let panel_pitch = depth * S::PANEL_WIDTH;
        if !width.is_multiple_of(S::LANES) {
            // The extra columns are never used, but stale subnormals in them would be slow.
            buffer[width / pitch * panel_pitch..][..panel_pitch].fill(0.0);
        }
        for ([top, left], part) in parts {
            let right = left + part.width();
            for panel in left / pitch..right.div_ceil(pitch) {
                let [start, end] = [left.max(panel * pitch), right.min((panel + 1) * pitch)];
                let staged = &mut buffer[panel * panel_pitch + top * pitch + start % pitch..];
                part.block(0..part.height(), start - left..end - left).read(simd, staged, pitch);
            }
        }
        Self::copied::<S>(buffer, depth)
    }

    /// The block that `copy` holds in dense panels of `depth` rows.
    pub(crate) fn copied<S: Isa>(copy: &'a [f32], depth: usize) -> Self {
        let pitch = S::PANEL_WIDTH;
        let panel_pitch = depth * S::PANEL_WIDTH;
        Self::Panels(DType::F32, Panels { values: bytemuck::cast_slice(copy), pitch, panel_pitch })
    }

    /// Multiplies by the first `product.depth` rows and `product.width` columns of the block.
    ///
    /// The rows of `c` may be overwritten up to the next whole vector.
    #[inline]
    pub(crate) fn multiply<S: Isa>(
        &mut self,
        simd: S,
        product: ProductShape,
        a: Rows<&[f32]>,
        c: &mut RowsMut<'_>,
        prefetcher: Prefetcher,
    ) {
        let mut by_panels = |dtype, b: Panels<&[u8]>, height, copy| {
            let product = ProductShape { height, ..product };
            with_float!(dtype, |E| {
                let b = b.at(bytemuck::cast_slice(b.values));
                multiply_panels::<S, E>(simd, product, a, b, c, prefetcher, copy)
            })
        };
        let ProductShape { height, depth, width, .. } = product;
        match *self {
            Self::CopyOnFirstUse { dtype, panels: b, size, ref mut buffer }
                if size == [depth, width] && height >= TILE_HEIGHT =>
            {
                let copy = std::mem::take(buffer);
                by_panels(dtype, b, TILE_HEIGHT, Some(&mut *copy));
                *self = Self::copied::<S>(copy, depth);
                if height > TILE_HEIGHT {
                    let rest = ProductShape { height: height - TILE_HEIGHT, ..product };
                    let a = a.at(&a.values[TILE_HEIGHT * a.pitch..]);
                    self.multiply(
                        simd,
                        rest,
                        a,
                        &mut c.part(TILE_HEIGHT..height),
                        prefetcher.at(1, 0),
                    );
                }
            }
            Self::Panels(dtype, b) | Self::CopyOnFirstUse { dtype, panels: b, .. } => {
                by_panels(dtype, b, height, None)
            }
            Self::Columns { transposed: ref columns, pitch } => with_float!(columns.dtype(), |E| {
                let values = columns.stored::<E>(columns.width());
                multiply_columns(simd, product, a, Rows { values, pitch }, c)
            }),
        }
    }
}
