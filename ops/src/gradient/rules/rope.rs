//! Gradients of rotary position embedding.

use tensorhal_hal::slots::rope::{COS, POSITIONS, SIN, X};
use tensorhal_hal::{DType, Result};

use crate::Tensor;
use crate::gradient::step::Backward;
use crate::operations::rope::split_pairs;

pub(super) fn backward(step: &Backward<'_>, interleaved: bool) -> Result<()> {
    let context = step.context;
    let dy = step.dy();
    let positions = step.input(POSITIONS);
    let count = positions.elements();
    let pairs = step.input_shape(COS)[1];
    let rows = context.reshaped(positions, &[count])?;
    // The rotation back. The rows are gathered first, since a table may be far longer than they.
    step.accumulate(X, || {
        let rows_of = |table| context.widen(&context.gather(step.input(table), 0, &rows)?);
        let cos = rows_of(COS)?;
        let sin = context.neg(&rows_of(SIN)?)?;
        let in_order = context.arange(0..count as i64)?.reshape(positions.shape())?;
        context.rope(dy, &cos, &sin, &in_order).interleaved(interleaved).run()
    })?;
    if !step.wants(COS) && !step.wants(SIN) {
        return Ok(());
    }
    let [a, b] = split_pairs(&step.wide_input(X)?, pairs, interleaved)?;
    let [da, db] = split_pairs(dy, pairs, interleaved)?;
    let of_table = |by_head: Tensor| {
        let by_row = context.sum_to(by_head, &[positions.shape()[0], 1, dy.shape()[2], pairs])?;
        let table = context.zeros(step.input_shape(COS), DType::F32)?;
        context.scatter_add(&table, 0, &rows, &context.reshaped(&by_row, &[count, pairs])?)?;
        Ok(table)
    };
    step.accumulate(COS, || {
        of_table(context.add(&context.mul(&da, &a)?, &context.mul(&db, &b)?)?)
    })?;
    step.accumulate(SIN, || of_table(context.sub(&context.mul(&db, &a)?, &context.mul(&da, &b)?)?))
}
