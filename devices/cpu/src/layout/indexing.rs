//! Copies or adds chosen rows or elements of one matrix to another.

use std::slice;

use tensorhal_hal::DType;

use super::Matrix;
use crate::simd::Number;

#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    /// Bit for bit.
    Copy,
    /// Of `f32`s or integers.
    Add,
}

/// A dense row of this many bytes is worth a loop of its own.
const LONG_ROW_BYTES: usize = 64;

impl Matrix<'_> {
    /// Sets each element to the one that `columns` choose for it from the same row of `source`,
    /// which is a whole matrix of the same type.
    ///
    /// # Safety
    ///
    /// No other thread may be using the elements that are written, nor may `source` share any.
    pub(crate) unsafe fn pick_columns<T: Number>(&self, source: &Self, columns: &[T]) {
        assert!(self.dtype == source.dtype && self.rows.end <= source.row_axis.size);
        // SAFETY: The widths are the elements', and the caller vouches for the rest.
        unsafe {
            match self.dtype.bytes_for(1) {
                1 => self.pick_columns_as::<u8, T>(source, columns),
                2 => self.pick_columns_as::<u16, T>(source, columns),
                4 => self.pick_columns_as::<u32, T>(source, columns),
                8 => self.pick_columns_as::<u64, T>(source, columns),
                bytes => unreachable!("no element has {bytes} bytes"),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`pick_columns`](Self::pick_columns). `E` must be as wide as an element.
    unsafe fn pick_columns_as<E: Copy, T: Number>(&self, source: &Self, columns: &[T]) {
        let to_axis = self.column_axis;
        let from_axis = source.column_axis;
        let is_dense = to_axis.is_dense() && from_axis.is_dense();
        for (row, chosen) in self.rows.clone().zip(columns.chunks_exact(self.width())) {
            let to = self.address(row, 0).cast::<E>();
            let from = source.address(row, 0).cast::<E>();
            for (column, chosen) in self.columns.clone().zip(chosen) {
                let chosen = chosen.to_i64() as usize;
                assert!(chosen < from_axis.size, "no such column");
                let (column, chosen) = match is_dense {
                    true => (column, chosen),
                    false => (to_axis.offset(column), from_axis.offset(chosen)),
                };
                // SAFETY: Both are offsets of elements of this row.
                unsafe { to.add(column).write(from.add(chosen).read()) };
            }
        }
    }

    /// For each pair `[to, from]` in turn, takes row `from` of `source` to row `to`. Both matrices
    /// have all their rows, the same columns and the same type. The pairs are overwritten.
    ///
    /// # Safety
    ///
    /// No other thread may be using the elements that are written, nor may `source` share any.
    pub(crate) unsafe fn transfer_rows(
        &self,
        source: &Self,
        pairs: &mut [[usize; 2]],
        transfer: Transfer,
    ) {
        assert!(self.dtype == source.dtype && self.columns == source.columns);
        let to_axis = self.row_axis;
        let from_axis = source.row_axis;
        let is_cut = to_axis.is_cut() || from_axis.is_cut();
        for [to, from] in pairs.iter_mut() {
            assert!(*to < to_axis.size && *from < from_axis.size, "no such row");
            (*to, *from) = match is_cut {
                true => (to_axis.offset(*to), from_axis.offset(*from)),
                false => (*to * to_axis.stride, *from * from_axis.stride),
            };
        }
        // SAFETY: The offsets are those of rows, and the caller vouches for the rest.
        unsafe {
            match (transfer, self.dtype.bytes_for(1)) {
                (Transfer::Copy, 1) => self.combine_rows(source, pairs, |_, new: u8| new),
                (Transfer::Copy, 2) => self.combine_rows(source, pairs, |_, new: u16| new),
                (Transfer::Copy, 4) => self.combine_rows(source, pairs, |_, new: u32| new),
                (Transfer::Copy, 8) => self.combine_rows(source, pairs, |_, new: u64| new),
                (Transfer::Add, 4) if self.dtype == DType::F32 => {
                    self.combine_rows(source, pairs, |old: f32, new| old + new)
                }
                (Transfer::Add, 4) => self.combine_rows(source, pairs, i32::wrapping_add),
                (Transfer::Add, 8) => self.combine_rows(source, pairs, i64::wrapping_add),
                _ => unreachable!("no such operation takes {}", self.dtype),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`transfer_rows`](Self::transfer_rows). `offsets` must be those of rows, and `E` as
    /// wide as an element.
    unsafe fn combine_rows<E: Copy>(
        &self,
        source: &Self,
        offsets: &[[usize; 2]],
        combine: impl Fn(E, E) -> E,
    ) {
        let to_step = self.column_axis.stride;
        let from_step = source.column_axis.stride;
        let runs = self.column_axis.runs(self.columns.clone());
        for run in runs.flat_map(|run| source.column_axis.runs(run)) {
            let to = self.address(0, run.start).cast::<E>();
            let from = source.address(0, run.start).cast::<E>();
            let is_dense = to_step == 1 && from_step == 1;
            // SAFETY: Every offset is that of a row plus that of one of the run's columns.
            unsafe {
                let copy = |[to_row, from_row]: [usize; 2], column: usize| {
                    let value = from.add(from_row + column * from_step).read();
                    let place = to.add(to_row + column * to_step);
                    place.write(combine(place.read(), value));
                };
                if is_dense && run.len() * size_of::<E>() >= LONG_ROW_BYTES {
                    for &[to_row, from_row] in offsets {
                        let places = slice::from_raw_parts_mut(to.add(to_row), run.len());
                        let values = slice::from_raw_parts(from.add(from_row), run.len());
                        for (place, &value) in places.iter_mut().zip(values) {
                            *place = combine(*place, value);
                        }
                    }
                } else if offsets.len() >= run.len() {
                    (0..run.len()).for_each(|at| offsets.iter().for_each(|&rows| copy(rows, at)));
                } else {
                    offsets.iter().for_each(|&rows| (0..run.len()).for_each(|at| copy(rows, at)));
                }
            }
        }
    }
}
