//! Gathering and scattering slices or elements along an axis.

use std::iter::zip;

use super::argument::Output;
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Failure, Result, VECTOR_EXCEPTION, modelled, require};
use crate::task::Task;
use crate::tensor::{DType, Scalar, Tensor};

/// Checks that `picked` is `whole` with one slice for each index, and resolves the axis.
fn check(whole: &Tensor, axis: i64, indices: &Tensor, picked: &Tensor) -> Result<usize> {
    let axis = whole.axis(axis)?;
    indices.expect_dtype(&[DType::I32, DType::I64])?;
    indices.expect_rank(0..=1)?;
    picked.expect_dtype(&[whole.dtype])?;
    let mut dims = whole.dims().to_vec();
    dims[axis] = indices.count();
    picked.expect_dims(&dims)?;
    Ok(axis)
}

/// Reads indices into an axis of `length`. A negative one does not count from the end.
fn read(indices: &Tensor, length: usize) -> Result<Vec<usize>> {
    let in_range = |index: i64| {
        usize::try_from(index).ok().filter(|&index| index < length).ok_or_else(|| {
            Failure::new(VECTOR_EXCEPTION, format!("index {index} is outside 0..{length}"))
        })
    };
    indices.integers()?.into_iter().map(in_range).collect()
}

pub(super) fn select(input: Tensor, axis: i64, indices: Tensor, out: Output) -> Result<Task> {
    let input = input.at_least_1d();
    let out = out.0.at_least_1d();
    let axis = check(&input, axis, &indices, &out)?;
    out.expect_contiguous()?;
    let picked = out.bytes();
    let whole = input.bytes();
    let task = kernel(move || {
        for (place, index) in read(&indices, input.dims()[axis])?.into_iter().enumerate() {
            out.narrow(axis, place, 1).write_bits(input.narrow(axis, index, 1).bits()?)?;
        }
        Ok(())
    });
    Ok(task?.moving(picked, whole))
}

/// No order is promised among equal indices, so they are taken in neither obvious one.
fn shuffled(count: usize) -> impl Iterator<Item = usize> {
    let places = |parity| (parity..count).step_by(2);
    places(1).chain(places(0).rev())
}

/// Only a contiguous target is written in place, and only along an axis given as 0. For any other
/// the vendor transposes all of it, transposes it back, and copies the result over the original.
pub(super) fn copy(target: Output, axis: i64, indices: Tensor, source: Tensor) -> Result<Task> {
    let target = target.0.at_least_1d();
    let source = source.at_least_1d();
    let whole = target.bytes();
    let passes = match axis {
        0 if target.layout.is_contiguous() => 0,
        0 => 2,
        _ => 6,
    };
    let moved = source.bytes() + passes * whole;
    let axis = check(&target, axis, &indices, &source)?;
    let task = kernel(move || {
        let indices = read(&indices, target.dims()[axis])?;
        for place in shuffled(indices.len()) {
            let slice = source.narrow(axis, place, 1).bits()?;
            target.narrow(axis, indices[place], 1).write_bits(slice)?;
        }
        Ok(())
    });
    Ok(task?.moving(moved, whole))
}

/// The vendor's kernel adds in place. So a contiguous `input` changes too, though it is `const`.
pub(super) fn add(
    input: Tensor,
    axis: i64,
    indices: Tensor,
    source: Tensor,
    alpha: Scalar,
    out: Output,
) -> Result<Task> {
    modelled!(alpha.real() == 1.0, "adding a multiple of the slices");
    input.expect_dtype(DType::NUMBERS)?;
    out.expect_like(&input)?;
    source.expect_contiguous()?;
    let input = input.at_least_1d();
    let source = source.at_least_1d();
    let out = out.0.at_least_1d();
    let axis = check(&input, axis, &indices, &source)?;
    kernel(move || {
        let indices = read(&indices, input.dims()[axis])?;
        out.write_bits(input.bits()?)?;
        for place in shuffled(indices.len()) {
            let slice = out.narrow(axis, indices[place], 1);
            let terms = zip(slice.bits()?, source.narrow(axis, place, 1).bits()?);
            slice.write_bits(terms.map(|(a, b)| out.dtype.add(a, b)))?;
        }
        if input.layout.is_contiguous() { input.write_bits(out.bits()?) } else { Ok(()) }
    })
}

/// Each index chooses one element of its own line. A negative one is not modelled, and faults.
pub(super) fn gather(input: Tensor, axis: i64, indices: Tensor, out: Output) -> Result<Task> {
    let mut input = input.at_least_1d();
    let indices = indices.at_least_1d();
    let out = out.0.at_least_1d();
    let axis = input.axis(axis)?;
    indices.expect_dtype(&[DType::I32, DType::I64])?;
    indices.expect_rank(input.rank()..=input.rank())?;
    out.expect_dtype(&[input.dtype])?;
    out.expect_dims(indices.dims())?;
    for (other, &dim) in indices.dims().iter().enumerate().filter(|&(other, _)| other != axis) {
        require!(dim <= input.dims()[other], BAD_ARGUMENT, "too many indices on axis {other}");
        input = input.narrow(other, 0, dim);
    }
    kernel(move || {
        let length = input.dims()[axis];
        let picks = indices.dims()[axis];
        let values = input.with_last(&[axis]).bits()?;
        let indices = read(&indices.with_last(&[axis]), length)?.into_iter().enumerate();
        let picked = indices.map(|(place, index)| values[place / picks * length + index]);
        out.with_last(&[axis]).write_bits(picked)
    })
}
