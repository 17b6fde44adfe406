//! Checks indices before a launch without waiting for the device.
//!
//! Integer storage carries bounds on its values, known from an upload or from the operation that
//! wrote it. Only when those bounds do not prove an index tensor safe is it read back.

use tensorhal_hal::{
    BinaryOp, DType, Error, ErrorKind, Format, MathOp, Op, Reduction, Result, slots,
};

use super::call::{Call, Indices};
use super::capture;
use super::host_copy::HostCopy;
use super::step::Action;
use crate::runtime::{DeviceLock, ValueRange, lock, read_integer};
use crate::tensor::Tensor;

impl ValueRange {
    fn of_tensor(tensor: &Tensor) -> Self {
        if tensor.dtype() == DType::Bool {
            return Self::new(0, 1);
        }
        if tensor.storage().is_shared() || !tensor.dtype().is_index() {
            return Self::UNKNOWN;
        }
        match *lock(&tensor.storage().range) {
            // Storage that the runtime has not seen written holds anything at all.
            Self::NOTHING => Self::UNKNOWN,
            range => range,
        }
    }

    /// Bounds on what `call` writes to the integer output in `slot`.
    pub(super) fn of_result(call: Call<'_>, slot: usize) -> Self {
        let input = |slot| call.input(slot).map_or(Self::UNKNOWN, Self::of_tensor);
        let output = call.outputs[slot];
        let range = match call.op {
            Op::Sort { axis, .. } if slot == slots::sort::INDICES => {
                Self::below(call.input(0).map_or(0, |x| x.shape()[axis]))
            }
            _ if slot > 0 => Self::UNKNOWN,
            Op::Copy | Op::Gather { .. } | Op::Scatter { .. } => input(0),
            Op::GatherElements { .. } | Op::Sort { .. } => input(0),
            Op::Math(function) => input(0).divide(function, input(1)),
            Op::CumulativeSum { axis, .. } => {
                input(0).combine(BinaryOp::Mul, Self::around([1, output.shape()[axis] as i128]))
            }
            Op::Fill { value, .. } => Self::around([value.get() as i128]),
            Op::Arange => Self::below(output.elements()),
            Op::Select => input(1).union(input(2)),
            Op::Binary(op) => input(0).combine(op, input(1)),
            Op::Reduce { reduction: Reduction::Max | Reduction::Min, .. } => input(0),
            Op::Reduce { reduction, axis, .. } => {
                let length = call.input(0).map_or(0, |x| x.shape()[axis]);
                match reduction {
                    Reduction::ArgMax => Self::below(length),
                    Reduction::Sum => {
                        input(0).combine(BinaryOp::Mul, Self::around([length as i128]))
                    }
                    _ => Self::UNKNOWN,
                }
            }
            _ => Self::UNKNOWN,
        };
        let representable = match output.dtype() {
            DType::I32 => Self::new(i32::MIN.into(), i32::MAX.into()),
            _ => Self::UNKNOWN,
        };
        // Beyond its type a result wraps or saturates, and could be anything.
        if !range.is_within(representable) {
            return Self::UNKNOWN;
        }
        match output.format() {
            Format::Nd => range,
            _ => range.union(Self::new(0, 0)), // padding
        }
    }
}

/// Runs `write` and keeps the range of each of `tensors`' storage true, whether or not it succeeds.
/// Their host copies are dropped.
///
/// For the tensor at a position, `is_whole` says that the write replaces every element of the view,
/// and `written` gives the bounds.
pub(super) fn record_writes(
    tensors: &[&Tensor],
    is_whole: impl Fn(usize) -> bool,
    written: impl Fn(usize) -> ValueRange,
    write: impl FnOnce() -> Result<()>,
) -> Result<()> {
    tensors.iter().for_each(|tensor| tensor.storage().count_write());
    let integers = tensors.iter().enumerate().filter(|(_, tensor)| tensor.dtype().is_index());
    // An input may share an output's storage, so all bounds are found before any is changed.
    let writes: Vec<_> = integers.map(|(at, tensor)| (tensor, is_whole(at), written(at))).collect();
    let afterwards = writes.into_iter().map(|(tensor, is_whole, written)| {
        let storage = tensor.storage();
        *lock(&storage.host_copy) = None;
        let before = std::mem::replace(&mut *lock(&storage.range), ValueRange::UNKNOWN);
        let covers_storage = tensor.dtype().bytes_for(tensor.elements()) == storage.bytes();
        (storage, if is_whole && covers_storage { written } else { written.union(before) })
    });
    let afterwards: Vec<_> = afterwards.collect();
    write()?;
    for (storage, range) in afterwards {
        *lock(&storage.range) = range;
    }
    Ok(())
}

/// As [`record_writes`], for a kernel that runs `call`.
pub(super) fn record_results(call: Call<'_>, launch: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_whole = |slot| !call.op.writes_part_of(slot);
    record_writes(call.outputs, is_whole, |slot| ValueRange::of_result(call, slot), launch)
}

/// Whether the bounds on the integers `divisor` rule out a zero.
pub(super) fn has_no_zero(divisor: &Tensor) -> bool {
    divisor.is_empty() || !ValueRange::new(0, 0).is_within(ValueRange::of_tensor(divisor))
}

fn is_within_bounds(&Indices { tensor, end, .. }: &Indices<'_>) -> bool {
    tensor.is_empty() || ValueRange::of_tensor(tensor).is_within(ValueRange::below(end))
}

impl DeviceLock<'_> {
    /// Checks the indices of a call that will not be launched as it stands.
    pub(crate) fn check_indices(&self, call: Call<'_>) -> Result<()> {
        self.check_each_index(call)?;
        if call.indices().next().is_some() {
            capture::add_step(self.runtime(), call, || Action::CheckIndices);
        }
        Ok(())
    }

    pub(super) fn check_each_index(&self, call: Call<'_>) -> Result<()> {
        call.indices().try_for_each(|indices| self.check_within(indices))
    }

    /// Whether the indices of `call` are in range, by what the host knows without the device.
    pub(super) fn proves_indices(&self, call: Call<'_>) -> bool {
        call.indices().all(|indices| {
            is_within_bounds(&indices)
                || (HostCopy::of(indices.tensor).is_some() && self.check_within(indices).is_ok())
        })
    }

    fn check_within(&self, indices: Indices<'_>) -> Result<()> {
        if is_within_bounds(&indices) {
            return Ok(());
        }
        let Indices { name, tensor, end } = indices;
        let is_outside = |value| !usize::try_from(value).is_ok_and(|value| value < end);
        let Some(actual) = self.find(tensor, is_outside)? else { return Ok(()) };
        let expected = match end {
            0 => "no index into an empty axis".to_owned(),
            _ => format!("values from 0 to {}", end - 1),
        };
        Err(Error::mismatch(ErrorKind::InvalidIndex, name.to_lowercase(), expected, actual))
    }

    /// Refuses a zero among the ND integers `divisor`.
    pub(crate) fn check_divisor(&self, function: MathOp, divisor: &Tensor) -> Result<()> {
        if !has_no_zero(divisor)
            && let Some(actual) = self.find(divisor, |value| value == 0)?
        {
            let expected = "divisors other than 0";
            return Err(Error::mismatch(ErrorKind::InvalidIndex, "b", expected, actual));
        }
        let inputs = [Some(divisor)];
        capture::add_step(self.runtime(), Call::new(Op::Math(function), &inputs, &[]), || {
            Action::CheckDivisor
        });
        Ok(())
    }

    /// The first of the ND integers in `tensor` that `is_wrong`, and its place, in words.
    fn find(&self, tensor: &Tensor, is_wrong: impl Fn(i64) -> bool) -> Result<Option<String>> {
        let bytes = self.read_or_use_host_copy(tensor)?;
        let strides = tensor.strides().expect("operations make their indices ND");
        let width = tensor.dtype().bytes_for(1);
        Ok((0..tensor.elements()).find_map(|position| {
            let axes = tensor.shape().iter().zip(strides).rev();
            let (_, offset) = axes.fold((position, 0), |(rest, offset), (size, stride)| {
                (rest / size, offset + rest % size * stride)
            });
            let value = read_integer(&bytes[offset * width..][..width]);
            is_wrong(value).then(|| format!("{value} at element {position}"))
        }))
    }
}

#[cfg(test)]
mod tests {
    use tensorhal_hal::{Driver, TensorDesc};

    use super::*;
    use crate::runtime::Runtime;

    fn unwritten<const COUNT: usize>() -> [Tensor; COUNT] {
        let runtime = Runtime::new("cpu", tensorhal::CpuDriver::new().open(0).unwrap(), None);
        let desc = TensorDesc::contiguous(DType::I64, &[3]).unwrap();
        std::array::from_fn(|_| Tensor::allocate(&runtime, desc.clone()).unwrap())
    }

    #[test]
    fn storage_that_was_never_seen_written_proves_nothing_nor_does_a_copy_of_it() {
        let [x, y] = unwritten();
        assert_eq!(ValueRange::of_tensor(&x), ValueRange::UNKNOWN);
        let copied = ValueRange::of_result(Call::new(Op::Copy, &[Some(&x)], &[&y]), 0);
        assert_eq!(copied, ValueRange::UNKNOWN);
    }

    #[test]
    fn a_launch_replaces_the_range_of_every_output() {
        let [first, second] = unwritten();
        let outputs = [&first, &second];
        record_writes(&outputs, |_| true, |_| ValueRange::below(1), || Ok(())).unwrap();
        let call = Call::new(Op::Arange, &[], &outputs);
        record_results(call, || Ok(())).unwrap();
        assert_eq!(outputs.map(ValueRange::of_tensor), [ValueRange::below(3), ValueRange::UNKNOWN]);
    }
}
