//! The gathers and the scatters, which copy or add by index. The runtime has checked the indices.

use super::Operands;
use crate::arguments::Scalar;
use crate::operators::{Gather, IndexAdd, IndexSelect, InplaceIndexCopy};
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

impl Planner {
    pub(super) fn gather(
        &mut self,
        this: AscendView,
        axis: usize,
        index: AscendView,
    ) -> AscendView {
        let shape = this.shape.with(axis, index.elements());
        self.compute(this.dtype, &shape, |out| IndexSelect { this, dim: axis as i64, index, out })
    }

    pub(super) fn gather_elements(
        &mut self,
        this: AscendView,
        axis: usize,
        index: AscendView,
    ) -> AscendView {
        self.compute(this.dtype, &index.shape, |out| Gather { this, dim: axis as i64, index, out })
    }
}

pub(super) fn scatter(
    planner: &mut Planner,
    operands: Operands<'_>,
    axis: usize,
) -> Result<(), Reason> {
    let source = operands.input(0)?;
    let index = operands.input(1)?;
    let this = operands.output(0)?;
    let outer = this.shape[..axis].iter().product();
    let size = this.shape[axis];
    let count = index.elements();
    let inner = this.elements() / outer / size;
    // Along any axis but the first, CANN transposes the whole destination there and back. A KV
    // cache would pay that for every token, so its slices are addressed as rows instead.
    let Some(this) = this.reshaped(&[outer * size, inner]) else {
        planner.push(InplaceIndexCopy { this, dim: axis as i64, index, source });
        return Ok(());
    };
    let mut index = index;
    if outer > 1 {
        let blocks = planner.arange_by(DataType::I64, outer, size);
        let within = planner.cast(index, DataType::I64);
        let rows = planner.add(blocks.unsqueezed(1), within);
        index = planner.reshape(rows, &[outer * count]);
    }
    let source = planner.reshape(source, &[outer * count, inner]);
    planner.push(InplaceIndexCopy { this, dim: 0, index, source });
    Ok(())
}

pub(super) fn scatter_add(
    planner: &mut Planner,
    operands: Operands<'_>,
    axis: usize,
) -> Result<(), Reason> {
    let source = operands.input(0)?;
    let index = operands.input(1)?;
    let this = operands.output(0)?;
    // Of its tensors, only this one is not documented to take strides.
    let source = planner.contiguous(source);
    planner.push(IndexAdd {
        this,
        dim: axis as i64,
        index,
        source,
        alpha: Scalar::one(),
        out: this,
    });
    Ok(())
}
