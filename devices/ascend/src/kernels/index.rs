//! Counting, and reading and writing slices by index. The runtime has checked the indices.

use super::Operands;
use crate::program::{Builder, Reason, Scalar, View};
use crate::sys::DataType;
use crate::sys::operators::{Arange, IndexSelect, InplaceIndexCopy};

impl Builder {
    /// `0, 1, …, length - 1`
    pub(super) fn arange(&mut self, dtype: DataType, length: usize) -> View {
        self.arange_by(dtype, length, 1)
    }

    fn arange_by(&mut self, dtype: DataType, length: usize, step: usize) -> View {
        let [start, end, step] =
            [0, length * step, step].map(|number| Scalar::new(dtype, number as f64));
        self.compute(dtype, &[length], |out| Arange { start, end, step, out })
    }

    pub(super) fn gather(&mut self, this: View, axis: usize, index: View) -> View {
        let shape = this.shape.with(axis, index.elements());
        self.compute(this.dtype, &shape, |out| IndexSelect { this, dim: axis as i64, index, out })
    }
}

pub(super) fn scatter(
    builder: &mut Builder,
    operands: Operands<'_>,
    axis: usize,
) -> Result<(), Reason> {
    let (source, index, this) = (operands.input(0)?, operands.input(1)?, operands.output(0)?);
    let (outer, size, count) =
        (this.shape[..axis].iter().product(), this.shape[axis], index.elements());
    let inner = this.elements() / outer / size;
    // Along any axis but the first, CANN transposes the whole destination there and back. A KV
    // cache would pay that for every token, so its slices are addressed as rows instead.
    let Some(this) = this.reshaped(&[outer * size, inner]) else {
        builder.push(InplaceIndexCopy { this, dim: axis as i64, index, source });
        return Ok(());
    };
    let mut index = index;
    if outer > 1 {
        let (blocks, within) =
            (builder.arange_by(DataType::I64, outer, size), builder.cast(index, DataType::I64));
        let rows = builder.add(blocks.unsqueezed(1), within);
        index = builder.reshape(rows, &[outer * count]);
    }
    let source = builder.reshape(source, &[outer * count, inner]);
    builder.push(InplaceIndexCopy { this, dim: 0, index, source });
    Ok(())
}
