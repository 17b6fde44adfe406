//! Copies chosen rows of one matrix to chosen rows of another, bit for bit.

use super::Matrix;

/// A dense row of this many bytes is worth a call to copy it.
const LONG_ROW_BYTES: usize = 64;

impl Matrix<'_> {
    /// For each pair `[to, from]` in turn, copies row `from` of `source` to row `to`. Both matrices
    /// have all their rows, the same columns and the same type. The pairs are overwritten.
    ///
    /// # Safety
    ///
    /// No other thread may be using the elements that are written, nor may `source` share any.
    pub(crate) unsafe fn copy_rows(&self, source: &Self, pairs: &mut [[usize; 2]]) {
        assert!(self.dtype == source.dtype && self.columns == source.columns);
        let (to_axis, from_axis) = (self.row_axis, source.row_axis);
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
            match self.dtype.bytes_for(1) {
                1 => self.copy_rows_as::<u8>(source, pairs),
                2 => self.copy_rows_as::<u16>(source, pairs),
                4 => self.copy_rows_as::<u32>(source, pairs),
                8 => self.copy_rows_as::<u64>(source, pairs),
                bytes => unreachable!("no element has {bytes} bytes"),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`copy_rows`](Self::copy_rows). `offsets` must be those of rows, and `E` as wide as
    /// an element.
    unsafe fn copy_rows_as<E: Copy>(&self, source: &Self, offsets: &[[usize; 2]]) {
        let (to_step, from_step) = (self.column_axis.stride, source.column_axis.stride);
        let runs = self.column_axis.runs(self.columns.clone());
        for run in runs.flat_map(|run| source.column_axis.runs(run)) {
            let to = self.address(0, run.start).cast::<E>();
            let from = source.address(0, run.start).cast::<E>();
            let is_dense = to_step == 1 && from_step == 1;
            // SAFETY: Every offset is that of a row plus that of one of the run's columns.
            unsafe {
                let copy = |[to_row, from_row]: [usize; 2], column: usize| {
                    let value = from.add(from_row + column * from_step).read();
                    to.add(to_row + column * to_step).write(value);
                };
                if is_dense && run.len() * size_of::<E>() >= LONG_ROW_BYTES {
                    for &[to_row, from_row] in offsets {
                        to.add(to_row).copy_from_nonoverlapping(from.add(from_row), run.len());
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
