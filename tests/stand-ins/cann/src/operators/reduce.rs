//! Operators that work along lines: sums, running sums, extremes and softmax.

use super::argument::Output;
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Result, modelled, require};
use crate::task::Task;
use crate::tensor::{DType, Tensor};

/// An input with its reduced axes last.
struct Lines {
    input: Tensor,
    count: usize,
    length: usize,
}

impl Lines {
    /// An empty list of axes reduces them all.
    fn new(input: Tensor, axes: &[i64], keep: bool, out: &Tensor) -> Result<Self> {
        let rank = input.rank();
        let input = input.at_least_1d();
        let mut reduced = Vec::new();
        for &axis in axes {
            let axis = input.axis(axis)?;
            require!(!reduced.contains(&axis), BAD_ARGUMENT, "axis {axis} is given twice");
            reduced.push(axis);
        }
        if reduced.is_empty() {
            reduced.extend(0..input.rank());
        }
        let remaining = |axis| match reduced.contains(&axis) {
            true => keep.then_some(1),
            false => Some(input.dims()[axis]),
        };
        out.expect_dims(&(0..rank).filter_map(remaining).collect::<Vec<_>>())?;
        let length = reduced.iter().map(|&axis| input.dims()[axis]).product();
        Ok(Self { input: input.with_last(&reduced), count: out.count(), length })
    }

    /// Unlike `chunks`, this copes with lines of no elements.
    fn split<'a, T: Copy>(
        &self,
        values: &'a [T],
    ) -> impl Iterator<Item = impl Iterator<Item = T> + use<'a, T>> {
        (0..self.count).map(|line| values[line * self.length..][..self.length].iter().copied())
    }
}

/// The input is cast to `dtype` before it is summed.
pub(super) fn sum(
    input: Tensor,
    axes: &[i64],
    keep: bool,
    dtype: DType,
    out: Output,
) -> Result<Task> {
    out.expect_dtype(&[dtype])?;
    modelled!(dtype != DType::Bool, "a sum of type Bool");
    let from = input.dtype;
    let lines = Lines::new(input, axes, keep, &out)?;
    kernel(move || {
        let cast = lines.input.bits()?.into_iter().map(|bits| from.convert(bits, dtype));
        let values: Vec<_> = cast.collect();
        let lines = lines.split(&values);
        if dtype.is_float() {
            out.write_reals(lines.map(|line| dtype.sum(line.map(|bits| dtype.real(bits)))))
        } else {
            out.write_bits(lines.map(|line| line.fold(0, u64::wrapping_add)))
        }
    })
}

/// Each sum is rounded to the input's type before the next element is added.
pub(super) fn running_sum(
    input: Tensor,
    axis: i64,
    is_exclusive_or_reversed: bool,
    out: Output,
) -> Result<Task> {
    modelled!(!is_exclusive_or_reversed, "an exclusive or a reversed running sum");
    input.expect_dtype(DType::NUMBERS)?;
    out.expect_like(&input)?;
    let input = input.at_least_1d();
    let out = out.0.at_least_1d();
    let axis = input.axis(axis)?;
    kernel(move || {
        let mut values = input.with_last(&[axis]).bits()?;
        for line in values.chunks_mut(input.dims()[axis].max(1)) {
            for index in 1..line.len() {
                line[index] = input.dtype.add(line[index - 1], line[index]);
            }
        }
        out.with_last(&[axis]).write_bits(values)
    })
}

/// No page says that NaN propagates, and `real` is expected to drop it.
pub(super) fn extreme(
    input: Tensor,
    axes: &[i64],
    keep: bool,
    out: Output,
    real: impl Fn(f64, f64) -> f64 + Copy + Send + Sync + 'static,
    integer: fn(i64, i64) -> i64,
) -> Result<Task> {
    out.expect_dtype(&[input.dtype])?;
    let lines = Lines::new(input, axes, keep, &out)?;
    require!(lines.length > 0, BAD_ARGUMENT, "a reduced axis is empty");
    kernel(move || {
        if out.dtype.is_float() {
            let identity = -real(f64::NEG_INFINITY, f64::INFINITY);
            let values = lines.input.reals()?;
            out.write_reals(lines.split(&values).map(|line| line.fold(identity, real)))
        } else {
            let values = lines.input.integers()?;
            let extremes = lines.split(&values).filter_map(|line| line.reduce(integer));
            out.write_bits(extremes.map(|extreme| extreme as u64))
        }
    })
}

/// The textbook formula, under which a line that is all -inf becomes NaN.
pub(super) fn softmax(input: Tensor, axis: i64, out: Output) -> Result<Task> {
    input.expect_dtype(DType::FLOATS_AND_F64)?;
    out.expect_dims(input.dims())?;
    out.expect_unconverted(input.dtype)?;
    let input = input.at_least_1d();
    let out = out.0.at_least_1d();
    let axis = input.axis(axis)?;
    kernel(move || {
        let dtype = input.dtype;
        let mut values = input.with_last(&[axis]).reals()?;
        for line in values.chunks_mut(input.dims()[axis].max(1)) {
            let largest = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            for x in line.iter_mut() {
                *x = dtype.intermediate(dtype.intermediate(*x - largest).exp());
            }
            let total = dtype.sum(line.iter().copied());
            line.iter_mut().for_each(|x| *x /= total);
        }
        out.with_last(&[axis]).write_reals(values)
    })
}

/// Among equal maxima the first wins, as the operators' definitions say. NaN counts as -inf.
pub(super) fn arg_max(
    input: Tensor,
    axis: i64,
    keep: bool,
    maxima: Option<Output>,
    indices: Output,
) -> Result<Task> {
    use DType::{Bf16, Bool, F16, F32, I32, I64};
    input.expect_dtype(if maxima.is_some() {
        &[F32, F16, Bf16, I64, Bool]
    } else {
        DType::NUMBERS
    })?;
    indices.expect_dtype(&[I32, I64])?;
    if let Some(maxima) = &maxima {
        maxima.expect_dtype(&[input.dtype])?;
        maxima.expect_dims(indices.dims())?;
    }
    let dtype = input.dtype;
    let lines = Lines::new(input, &[axis], keep, &indices)?;
    require!(lines.length > 0, BAD_ARGUMENT, "the reduced axis is empty");
    let exceeds = move |a, b| match dtype.is_float() {
        true => dtype.real(a) > dtype.real(b).max(f64::NEG_INFINITY),
        false => dtype.integer(a) > dtype.integer(b),
    };
    kernel(move || {
        let values = lines.input.bits()?;
        let better = |best: (u64, u64), next: (u64, u64)| match exceeds(next.1, best.1) {
            true => next,
            false => best,
        };
        let winners = lines.split(&values).filter_map(|line| (0..).zip(line).reduce(better));
        let (places, largest): (Vec<_>, Vec<_>) = winners.unzip();
        maxima.as_ref().map_or(Ok(()), |maxima| maxima.write_bits(largest))?;
        indices.write_bits(places)
    })
}
