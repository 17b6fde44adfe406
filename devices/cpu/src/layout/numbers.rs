//! Moves a rectangle of any type to row-major [`Number`]s and back: floats as `f32`s, and integers
//! and bools as they are.

use std::slice;

use tensorhal_hal::DType;

use super::Matrix;
use crate::simd::*;

/// The `f32`s of scratch that hold `count` numbers of any type.
pub(crate) const fn scratch_for_numbers(count: usize) -> usize {
    count * size_of::<i64>() / size_of::<f32>()
}

impl<'a> Matrix<'a> {
    /// The elements in place if that is possible, and otherwise copied into `buffer`.
    #[inline]
    pub(crate) fn numbers<S: Isa, T: Number>(&self, simd: S, buffer: &'a mut [f32]) -> &'a [T] {
        if let Some(start) = self.flat::<T>() {
            // SAFETY: The slice is the rectangle, and any bytes are a number. Whoever writes to the
            // operand promises that nobody else is using those elements.
            return unsafe { slice::from_raw_parts(start, self.elements()) };
        }
        if self.dtype.is_float() {
            self.read(simd, buffer, self.width());
        } else {
            self.copy_out::<S, T>(simd, bytemuck::cast_slice_mut(buffer));
        }
        &bytemuck::cast_slice(buffer)[..self.elements()]
    }

    /// Sets the elements to `values`, in row-major order, by way of `buffer` if need be.
    ///
    /// # Safety
    ///
    /// Nothing else may be using these elements, `values` included.
    #[inline(always)]
    pub(crate) unsafe fn set_numbers<S: Isa, T: Number>(
        &self,
        simd: S,
        buffer: &mut [f32],
        values: impl Iterator<Item = T>,
    ) {
        // SAFETY: The caller's promise is passed on.
        unsafe {
            self.fill_numbers(
                simd,
                buffer,
                #[inline(always)]
                |places: &mut [T]| {
                    for (place, value) in places.iter_mut().zip(values) {
                        *place = value;
                    }
                },
            )
        }
    }

    /// As [`set_numbers`](Self::set_numbers), to what `fill` leaves in a slice of them all.
    ///
    /// # Safety
    ///
    /// Nothing else may be using these elements.
    #[inline(always)]
    pub(crate) unsafe fn fill_numbers<S: Isa, T: Number>(
        &self,
        simd: S,
        buffer: &mut [f32],
        fill: impl FnOnce(&mut [T]),
    ) {
        let flat = self.flat::<T>();
        // SAFETY: The slice is the rectangle, and the caller promises exclusive use.
        unsafe {
            let places = match flat {
                Some(start) => slice::from_raw_parts_mut(start, self.elements()),
                None => &mut bytemuck::cast_slice_mut(buffer)[..self.elements()],
            };
            fill(places);
            match flat {
                Some(_) => {}
                None if self.dtype.is_float() => self.write(simd, buffer, self.width()),
                None => self.copy_in::<T>(bytemuck::cast_slice(buffer)),
            }
        }
    }

    pub(crate) fn has_constant_rows(&self) -> bool {
        self.column_axis.stride == 0 && !self.column_axis.is_cut()
    }

    /// One element of a matrix of integers.
    #[inline]
    pub(crate) fn integer(&self, row: usize, column: usize) -> i64 {
        assert!(row < self.height() && column < self.width());
        let address = self.address(self.rows.start + row, self.columns.start + column);
        // SAFETY: The element is within the rectangle, and the type is its own.
        unsafe {
            match self.dtype {
                DType::I64 => address.cast::<i64>().read(),
                DType::I32 => address.cast::<i32>().read().into(),
                dtype => unreachable!("{dtype} is no integer"),
            }
        }
    }

    fn elements(&self) -> usize {
        self.height() * self.width()
    }

    /// The first element, if the rectangle is stored as contiguous `T`s.
    #[inline]
    fn flat<T>(&self) -> Option<*mut T> {
        (size_of::<T>() == self.dtype.bytes_for(1) && self.is_flat())
            .then(|| self.address(self.rows.start, self.columns.start).cast())
    }

    #[simd]
    fn copy_out<S: Isa, T: Number>(&self, simd: S, staged: &mut [T]) {
        assert_eq!(size_of::<T>(), self.dtype.bytes_for(1));
        for piece in self.pieces::<T>(self.width()) {
            for row in 0..piece.height {
                let to = &mut staged[piece.staged_at + row * self.width()..][..piece.width];
                // SAFETY: Every offset is that of an element of the piece, which is as wide as `T`.
                unsafe {
                    let from = piece.stored.add(row * piece.row_stride);
                    match piece.column_stride {
                        0 => to.fill(from.read()),
                        1 => to.copy_from_slice(slice::from_raw_parts(from, piece.width)),
                        stride => {
                            for (column, to) in to.iter_mut().enumerate() {
                                *to = from.add(column * stride).read();
                            }
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    ///
    /// No other thread may be using these elements.
    unsafe fn copy_in<T: Number>(&self, staged: &[T]) {
        assert_eq!(size_of::<T>(), self.dtype.bytes_for(1));
        for piece in self.pieces::<T>(self.width()) {
            for row in 0..piece.height {
                let from = &staged[piece.staged_at + row * self.width()..][..piece.width];
                // SAFETY: Every offset is that of an element of the piece, which is as wide as `T`.
                unsafe {
                    let to = piece.stored.add(row * piece.row_stride);
                    if piece.column_stride == 1 {
                        to.copy_from_nonoverlapping(from.as_ptr(), piece.width);
                        continue;
                    }
                    for (column, &value) in from.iter().enumerate() {
                        to.add(column * piece.column_stride).write(value);
                    }
                }
            }
        }
    }
}
