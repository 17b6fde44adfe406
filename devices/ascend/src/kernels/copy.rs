//! Copies between types and formats, and fills.
//!
//! NZ is converted by plain strided copies of its storage. The vendor's converter is absent from
//! CANN 8.1, and its own tools disagree on the width of an `f32` strip.

use std::ops::Range;

use tensorhal_hal::{NzLayout, TensorDesc};

use super::{Operands, as_if_contiguous};
use crate::operators::Trunc;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::{AscendView, Buffer};

pub(super) fn copy(planner: &mut Planner, operands: Operands<'_>) -> Result<(), Reason> {
    let source = match Nz::of(Buffer::Input(0), operands.input_desc(0)?)? {
        Some(nz) => nz.read(planner, nz.logical.dtype),
        None => operands.input(0)?,
    };
    match Nz::of(Buffer::Output(0), &operands.0.outputs()[0])? {
        Some(nz) => {
            let converted = planner.convert(source, nz.logical.dtype);
            nz.write(planner, converted);
        }
        None => {
            let output = operands.output(0)?;
            let converted = planner.convert(source, output.dtype);
            planner.write_output(converted, output);
        }
    }
    Ok(())
}

pub(super) fn fill(
    planner: &mut Planner,
    operands: Operands<'_>,
    value: f64,
) -> Result<(), Reason> {
    planner.fill(operands.output(0)?, value);
    Ok(())
}

/// A float input as ND `f32`. One that is NZ is widened by the copy that rearranges it.
pub(super) fn widened(
    planner: &mut Planner,
    operands: Operands<'_>,
    slot: usize,
) -> Result<AscendView, Reason> {
    Ok(match Nz::of(Buffer::Input(slot), operands.input_desc(slot)?)? {
        Some(nz) => nz.read(planner, DataType::F32),
        None => planner.widen(operands.input(slot)?),
    })
}

impl Planner {
    /// As [`cast`](Self::cast), for any value: CANN does not say how it rounds to an integer, or
    /// what becomes of one that does not fit.
    fn convert(&mut self, x: AscendView, dtype: DataType) -> AscendView {
        match (x.dtype, dtype) {
            (from, to) if from == to => x,
            (DataType::BOOL, _) | (DataType::I32, DataType::I64) => self.cast(x, dtype),
            (_, DataType::BOOL) => {
                let is_zero = self.equal_scalar(x, 0.0);
                self.not(is_zero)
            }
            (DataType::I64, DataType::I32) => self.saturate(x, dtype),
            (_, DataType::I32 | DataType::I64) => {
                let wide = self.widen(x);
                let truncated = self.map(wide, |this, out| Trunc { this, out });
                self.saturate(truncated, dtype)
            }
            _ => {
                let wide = self.widen(x);
                self.cast(wide, dtype)
            }
        }
    }

    /// Whole numbers or NaN, which CANN makes 0, as integers of `dtype`.
    fn saturate(&mut self, x: AscendView, dtype: DataType) -> AscendView {
        let limit = 2f64.powi(dtype.bytes() as i32 * 8 - 1);
        let high = self.constant(x.dtype, limit);
        let low = self.constant(x.dtype, -limit);
        let too_high = self.less_equal(high, x);
        let too_low = self.less(x, low);
        let cast = self.cast(x, dtype);
        let capped = self.replace(cast, too_high, limit);
        self.replace(capped, too_low, -limit)
    }
}

/// An NZ operand.
#[derive(Clone, Copy)]
pub(super) struct Nz {
    /// Its buffer, type and shape.
    logical: AscendView,
    layout: NzLayout,
}

impl Nz {
    pub(super) fn of(buffer: Buffer, desc: &TensorDesc) -> Result<Option<Self>, Reason> {
        let logical = as_if_contiguous(buffer, desc)?;
        Ok(desc.nz_layout().map(|layout| Self { logical, layout }))
    }

    /// `[matrices, rows, columns]`
    fn sizes(self) -> [usize; 3] {
        let (leading, matrix) = self.logical.shape.split_at(self.logical.rank() - 2);
        [leading.iter().product(), matrix[0], matrix[1]]
    }

    /// `[matrices, strips, padded rows, strip width]`
    fn storage(self) -> AscendView {
        let Self { logical, layout } = self;
        let [matrices, ..] = self.sizes();
        let shape = [matrices, layout.strips(), layout.padded_rows(), layout.strip_width()];
        AscendView::new(logical.buffer, logical.dtype, &shape)
    }

    /// Matching views of the storage and of `nd`, which is `[matrices, rows, some columns]`: the
    /// full strips, and then the narrower last one. Its `first_column` is the first of a strip.
    fn pieces(
        self,
        nd: AscendView,
        first_column: usize,
    ) -> impl Iterator<Item = (AscendView, AscendView)> {
        let [_, rows, columns] = nd.sizes();
        let width = self.layout.strip_width();
        let storage = self.storage().sliced(1, first_column / width..self.layout.strips());
        let full = columns / width;
        let storage = storage.sliced(2, 0..rows).transposed(1, 2);
        let pieces = [(0..full, width), (full..full + 1, columns % width)].into_iter();
        pieces.filter(|(strips, used)| strips.len() * used > 0).map(move |(strips, used)| {
            let columns = strips.start * width..strips.start * width + strips.len() * used;
            (storage.sliced(2, strips).sliced(3, 0..used), nd.sliced(2, columns).split(2, used))
        })
    }

    /// As ND of `dtype`, which holds every value of its own type.
    fn read(self, planner: &mut Planner, dtype: DataType) -> AscendView {
        self.read_columns(planner, 0..self.sizes()[2], dtype)
    }

    /// As [`read`](Self::read), for `columns` that start with a strip.
    pub(super) fn read_columns(
        self,
        planner: &mut Planner,
        columns: Range<usize>,
        dtype: DataType,
    ) -> AscendView {
        let [matrices, rows, _] = self.sizes();
        let nd = planner.temporary(dtype, &[matrices, rows, columns.len()]);
        self.pieces(nd, columns.start).for_each(|(stored, plain)| planner.copy(plain, stored));
        planner.reshape(nd, &self.logical.shape.with(self.logical.rank() - 1, columns.len()))
    }

    fn write(self, planner: &mut Planner, source: AscendView) {
        let nd = planner.reshape(source, &self.sizes());
        if self.storage().elements() > nd.elements() {
            planner.fill(self.storage(), 0.0);
        }
        self.pieces(nd, 0).for_each(|(stored, plain)| planner.copy(stored, plain));
    }
}
