//! A layout bound to memory.
//!
//! Reading is safe and checks its bounds. Writing is unsafe only because threads share operands:
//! the caller promises that no other thread touches the same elements.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use tensorhal_hal::{DType, Region};

use super::{Axis, Coding, Layout, Panels, Rows, RowsMut};
use crate::memory::pointer_to;
use crate::simd::{CACHE_LINE, Element, Isa};

/// One operand of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    base: *mut u8,
    layout: &'a Layout,
}

// SAFETY: Shared use only reads, or writes under the promise that the module describes.
unsafe impl Sync for Operand<'_> {}

impl<'a> Operand<'a> {
    /// # Safety
    ///
    /// `layout` must derive from the descriptor of the tensor in `region`, which must stay live,
    /// and be written only through this operand or one of the very same view.
    pub(crate) unsafe fn new(region: Region, layout: &'a Layout) -> Self {
        Self { base: pointer_to(region), layout }
    }

    #[inline]
    pub(crate) fn matrix(self, mut index: usize) -> Matrix<'a> {
        let Layout { dtype, coding, .. } = *self.layout;
        let mut offset = 0;
        for axis in self.layout.batch_axes().iter().rev() {
            offset += axis.offset(index % axis.size);
            index /= axis.size;
        }
        assert_eq!(index, 0, "no such matrix");
        let rows = self.layout.rows();
        let columns = self.layout.columns();
        Matrix {
            base: self.base.wrapping_add(dtype.bytes_for(offset)),
            dtype,
            coding,
            row_axis: rows,
            column_axis: columns,
            rows: 0..rows.size,
            columns: 0..columns.size,
            operand: PhantomData,
        }
    }

    /// Row `index`, counting through all the matrices.
    #[inline]
    pub(crate) fn line(self, index: usize) -> Matrix<'a> {
        let rows = self.layout.rows().size;
        self.matrix(index / rows).row(index % rows)
    }

    /// The rows `range`, counting through all the matrices: each matrix's part of them, and how
    /// many of them come before that part.
    #[inline]
    pub(crate) fn lines(self, range: Range<usize>) -> impl Iterator<Item = (usize, Matrix<'a>)> {
        let rows = self.layout.rows().size;
        let columns = self.layout.columns().size;
        (range.start / rows..range.end.div_ceil(rows)).map(move |matrix| {
            let top = matrix * rows;
            let own = range.start.max(top) - top..(range.end - top).min(rows);
            (top + own.start - range.start, self.matrix(matrix).block(own, 0..columns))
        })
    }

    /// Some of the bytes of a quantised weight.
    #[inline]
    pub(crate) fn bytes(self, range: Range<usize>) -> &'a [u8] {
        // SAFETY: They lie within the operand. Whoever writes to it promises exclusive use.
        unsafe { slice::from_raw_parts(self.start_of(&range), range.len()) }
    }

    /// # Safety
    ///
    /// While the slice lives, nothing else may touch those [bytes](Self::bytes).
    #[inline]
    pub(crate) unsafe fn bytes_mut(self, range: Range<usize>) -> &'a mut [u8] {
        // SAFETY: They lie within the operand, and the caller promises exclusive use.
        unsafe { slice::from_raw_parts_mut(self.start_of(&range), range.len()) }
    }

    #[inline]
    fn start_of(self, bytes: &Range<usize>) -> *mut u8 {
        let row = self.layout.columns();
        assert!(row.is_dense() && bytes.start <= bytes.end && bytes.end <= row.size);
        self.base.wrapping_add(bytes.start)
    }

    /// # Safety
    ///
    /// No other thread may be using the operand.
    pub(crate) unsafe fn clear_padding(self) {
        for matrix in (0..self.layout.matrices()).map(|index| self.matrix(index)) {
            let rows = matrix.row_axis;
            let columns = matrix.column_axis;
            for row in 0..rows.padded_size {
                let first = if row < rows.size { columns.size } else { 0 };
                for run in columns.runs(first..columns.padded_size) {
                    let (count, each) =
                        if columns.stride == 1 { (1, run.len()) } else { (run.len(), 1) };
                    for column in run.take(count) {
                        // SAFETY: Padding is part of the operand's span.
                        unsafe {
                            matrix.address(row, column).write_bytes(0, matrix.dtype.bytes_for(each))
                        };
                    }
                }
            }
        }
    }
}

/// A rectangle of one of an operand's matrices.
#[derive(Clone)]
pub(crate) struct Matrix<'a> {
    base: *mut u8,
    pub(super) dtype: DType,
    pub(super) coding: Coding,
    pub(super) row_axis: Axis,
    pub(super) column_axis: Axis,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    operand: PhantomData<&'a Layout>,
}

#[inline(always)]
fn within(outer: &Range<usize>, inner: Range<usize>) -> Range<usize> {
    assert!(inner.start <= inner.end && inner.end <= outer.len(), "a block leaves its matrix");
    outer.start + inner.start..outer.start + inner.end
}

impl<'a> Matrix<'a> {
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn height(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn width(&self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub(crate) fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            rows: within(&self.rows, rows),
            columns: within(&self.columns, columns),
            ..self.clone()
        }
    }

    #[inline]
    pub(crate) fn row(&self, row: usize) -> Self {
        self.block(row..row + 1, 0..self.width())
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        let Self { row_axis, column_axis, rows, columns, .. } = self;
        Self { row_axis: column_axis, column_axis: row_axis, rows: columns, columns: rows, ..self }
    }

    /// The address of an element of the whole matrix, whatever the rectangle.
    #[inline(always)]
    pub(super) fn address(&self, row: usize, column: usize) -> *mut u8 {
        let offset = self.row_axis.offset(row) + self.column_axis.offset(column);
        self.base.wrapping_add(offset * self.dtype.bytes_for(1))
    }

    /// The elements from the start of one row to the next, if each row is dense and rows are evenly
    /// spaced. Rows must be readable up to `width`, which may reach into padding.
    #[inline]
    pub(crate) fn pitch(&self, width: usize) -> Option<usize> {
        let rows = self.row_axis;
        let columns = self.column_axis;
        let end = self.columns.start + width;
        let is_dense =
            (columns.stride == 1 || width == 1) && end <= columns.run_end(self.columns.start);
        let is_even = self.rows.end <= rows.run_end(self.rows.start);
        (is_dense && is_even && end <= columns.padded_size && self.height() > 0)
            .then_some(rows.stride)
    }

    /// The first element and the length of the span of memory that holds `width` columns of every
    /// row.
    #[inline]
    fn extent<E: Element>(&self, width: usize) -> (*mut E, usize) {
        assert_eq!(size_of::<E>(), self.dtype.bytes_for(1));
        let pitch = self.pitch(width).expect("the rows are dense");
        (
            self.address(self.rows.start, self.columns.start).cast(),
            (self.height() - 1) * pitch + width,
        )
    }

    /// The stored rows and whatever lies between them. There must be a [`pitch`](Self::pitch).
    #[inline]
    pub(crate) fn stored<E: Element>(&self, width: usize) -> &'a [E] {
        let (start, length) = self.extent(width);
        // SAFETY: That memory lies within the operand's span, and any bytes are valid elements.
        // Whoever writes to the operand promises that nobody else is using those elements.
        unsafe { slice::from_raw_parts(start, length) }
    }

    /// # Safety
    ///
    /// While the slice lives, nothing else may touch the rows or what lies between them.
    #[inline]
    pub(crate) unsafe fn stored_mut<E: Element>(&self) -> &'a mut [E] {
        let (start, length) = self.extent(self.width());
        // SAFETY: As for `stored`, and the caller promises exclusive use.
        unsafe { slice::from_raw_parts_mut(start, length) }
    }

    /// Brings into the cache the memory from the start of each row to the end of the same row of
    /// `last`. It does nothing if that would reach into the next row. It loads a byte of each cache
    /// line, because the processor would drop this many prefetches.
    ///
    /// # Safety
    ///
    /// `last` must be of the same size and the same operand, which nothing is writing.
    #[inline]
    pub(crate) unsafe fn preload_through(&self, last: &Self) {
        let Some(pitch) = self.pitch(self.width()) else { return };
        let [start, other] = [self, last].map(|it| it.address(it.rows.start, it.columns.start));
        let [pitch, width] = [pitch, self.width()].map(|elements| self.dtype.bytes_for(elements));
        let span = other.addr().wrapping_sub(start.addr()).saturating_add(width);
        if span > pitch {
            return;
        }
        for row in 0..self.height() {
            for line in 0..span.div_ceil(CACHE_LINE) {
                // SAFETY: The byte lies between two of the operand's elements.
                unsafe { start.add(row * pitch + line * CACHE_LINE).read_volatile() };
            }
        }
    }

    /// Whether the rectangle is contiguous, in row-major order.
    #[inline]
    pub(crate) fn is_flat(&self) -> bool {
        self.pitch(self.width()).is_some_and(|pitch| pitch == self.width() || self.height() == 1)
    }

    /// Whether the rectangle is contiguous `f32`s, which needs no staging.
    #[inline]
    pub(crate) fn is_flat_f32(&self) -> bool {
        self.dtype == DType::F32 && self.is_flat()
    }

    /// The rows themselves, if they are dense `f32`s.
    ///
    /// # Safety
    ///
    /// While they live, nothing else may touch the rectangle.
    #[inline]
    pub(crate) unsafe fn rows_mut(&self) -> Option<RowsMut<'a>> {
        let pitch = self.pitch(self.width()).filter(|_| self.dtype == DType::F32)?;
        let values = self.address(self.rows.start, self.columns.start).cast();
        // SAFETY: The rows lie within the operand, and the caller promises exclusive use.
        Some(unsafe { RowsMut::from_raw(Rows { values, pitch }, self.height(), self.width()) })
    }

    /// The stored bytes and whatever lies between them, if the rectangle is made of panels whose
    /// rows can be read as whole vectors. Pitches still count elements.
    #[inline]
    pub(crate) fn panels<S: Isa>(&self) -> Option<Panels<&'a [u8]>> {
        let columns = self.column_axis;
        let width = self.width().next_multiple_of(S::LANES);
        let is_cut_into_panels = columns.run_end(0) == S::PANEL_WIDTH
            && self.columns.start.is_multiple_of(S::PANEL_WIDTH);
        let (pitch, panel_pitch) = match is_cut_into_panels {
            true => (self.pitch(S::PANEL_WIDTH)?, columns.run_stride),
            false => (self.pitch(width)?, S::PANEL_WIDTH),
        };
        let panels = Panels {
            values: self.address(self.rows.start, self.columns.start),
            pitch,
            panel_pitch,
        };
        let bytes = self.dtype.bytes_for(panels.span::<S>(self.height(), width));
        // SAFETY: Runs are padded to whole panels, so the bytes lie within the operand's span.
        Some(panels.at(unsafe { slice::from_raw_parts(panels.values, bytes) }))
    }
}
