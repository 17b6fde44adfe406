//! Cuts a rectangle of any layout into evenly strided pieces, for moving it to rows and back.

use super::Matrix;

/// An evenly strided part of a rectangle, and the place of its copy.
#[derive(Clone, Copy)]
pub(super) struct Piece<E> {
    pub(super) stored: *mut E,
    pub(super) row_stride: usize,
    pub(super) column_stride: usize,
    pub(super) height: usize,
    pub(super) width: usize,
    /// The position of its first element among the staged values.
    pub(super) staged_at: usize,
}

impl Matrix<'_> {
    #[inline(always)]
    pub(super) fn check_capacity(&self, length: usize, pitch: usize) {
        assert!(self.height() == 0 || (self.height() - 1) * pitch + self.width() <= length);
    }

    /// Columns change slowest, so that an NZ matrix is walked down each strip.
    #[inline(always)]
    pub(super) fn pieces<E>(&self, pitch: usize) -> impl Iterator<Item = Piece<E>> {
        self.column_axis.runs(self.columns.clone()).flat_map(move |columns| {
            self.row_axis.runs(self.rows.clone()).map(move |rows| Piece {
                stored: self.address(rows.start, columns.start).cast(),
                row_stride: self.row_axis.stride,
                column_stride: self.column_axis.stride,
                height: rows.len(),
                width: columns.len(),
                staged_at: (rows.start - self.rows.start) * pitch + columns.start
                    - self.columns.start,
            })
        })
    }
}

impl<E> Piece<E> {
    /// As one long row, if its rows are contiguous both in storage and at `pitch`.
    #[inline(always)]
    pub(super) fn flattened(self, pitch: usize) -> Self {
        let is_flat =
            self.column_stride == 1 && self.row_stride == self.width && pitch == self.width;
        if is_flat { Self { height: 1, width: self.height * self.width, ..self } } else { self }
    }
}
