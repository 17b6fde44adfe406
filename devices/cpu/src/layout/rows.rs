//! Plain pitched memory, which is all that the innermost loops know.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use crate::simd::Isa;

/// Rows of a matrix, `pitch` elements apart.
#[derive(Clone, Copy)]
pub(crate) struct Rows<T> {
    pub(crate) values: T,
    pub(crate) pitch: usize,
}

impl<T> Rows<T> {
    #[inline(always)]
    pub(crate) fn at<Start>(&self, values: Start) -> Rows<Start> {
        Rows { values, pitch: self.pitch }
    }
}

impl<E> Rows<&[E]> {
    #[inline(always)]
    pub(crate) fn holds(&self, height: usize, width: usize) -> bool {
        height > 0 && (height - 1) * self.pitch + width <= self.values.len()
    }
}

/// A matrix cut into panels of [`Isa::PANEL_WIDTH`] columns, `panel_pitch` elements apart. Within
/// one, rows are `pitch` apart.
#[derive(Clone, Copy)]
pub(crate) struct Panels<T> {
    pub(crate) values: T,
    pub(crate) pitch: usize,
    pub(crate) panel_pitch: usize,
}

impl<T> Panels<T> {
    #[inline(always)]
    pub(crate) fn at<Start>(&self, values: Start) -> Panels<Start> {
        Panels { values, pitch: self.pitch, panel_pitch: self.panel_pitch }
    }

    /// The elements from the first to the last of a matrix of this size, which is not empty.
    #[inline(always)]
    pub(super) fn span<S: Isa>(&self, height: usize, width: usize) -> usize {
        let panel = (width - 1) / S::PANEL_WIDTH;
        let column = (width - 1) % S::PANEL_WIDTH;
        panel * self.panel_pitch + (height - 1) * self.pitch + column + 1
    }
}

impl<E> Panels<&[E]> {
    #[inline(always)]
    pub(crate) fn holds<S: Isa>(&self, height: usize, width: usize) -> bool {
        let are_in_order = width <= S::PANEL_WIDTH || self.panel_pitch >= S::PANEL_WIDTH;
        are_in_order
            && height > 0
            && width > 0
            && self.span::<S>(height, width) <= self.values.len()
    }
}

/// Rows to write. Unlike a slice, it does not claim what lies between them, which other threads
/// may be writing.
pub(crate) struct RowsMut<'a> {
    rows: Rows<*mut f32>,
    height: usize,
    width: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

impl<'a> RowsMut<'a> {
    /// The first `height` rows of `values`, each `pitch` long.
    #[inline(always)]
    pub(crate) fn new(values: &'a mut [f32], height: usize, pitch: usize) -> Self {
        let rows = Rows { values: values[..height * pitch].as_mut_ptr(), pitch };
        // SAFETY: The rows lie within the borrowed slice.
        unsafe { Self::from_raw(rows, height, pitch) }
    }

    /// # Safety
    ///
    /// The rows must be initialised and writable, and nothing else may touch them during `'a`.
    #[inline(always)]
    pub(super) unsafe fn from_raw(rows: Rows<*mut f32>, height: usize, width: usize) -> Self {
        Self { rows, height, width, borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn holds(&self, height: usize, width: usize) -> bool {
        height <= self.height && width <= self.width
    }

    #[inline(always)]
    pub(crate) fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.height);
        // SAFETY: The row is one of those that were vouched for, and `self` is borrowed with it.
        unsafe {
            slice::from_raw_parts_mut(self.rows.values.add(row * self.rows.pitch), self.width)
        }
    }

    #[inline(always)]
    pub(crate) fn part(&mut self, rows: Range<usize>) -> RowsMut<'_> {
        assert!(rows.start <= rows.end && rows.end <= self.height);
        let start = self.rows.values.wrapping_add(rows.start * self.rows.pitch);
        // SAFETY: They are among the rows that were vouched for, and `self` is borrowed with them.
        unsafe { RowsMut::from_raw(self.rows.at(start), rows.len(), self.width) }
    }

    #[inline(always)]
    pub(crate) fn columns_from(self, column: usize) -> Self {
        assert!(column <= self.width);
        let rows = self.rows.at(self.rows.values.wrapping_add(column));
        Self { rows, width: self.width - column, ..self }
    }

    #[inline(always)]
    pub(crate) fn as_raw(&mut self) -> Rows<*mut f32> {
        self.rows
    }
}
