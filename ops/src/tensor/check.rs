//! Checks of operands and options, worded one way for every operation.

use std::fmt::Display;

use tensorhal_hal::{DType, Error, ErrorKind, Result};

use super::Tensor;

pub(crate) fn wrong_shape(name: &str, expected: impl Display, tensor: &Tensor) -> Error {
    let expected = format!("shape {expected}");
    let actual = format!("{:?}", tensor.shape());
    Error::mismatch(ErrorKind::InvalidShape, name, expected, actual)
}

pub(crate) fn wrong_dtype(name: &str, expected: impl Display, actual: impl Display) -> Error {
    Error::mismatch(ErrorKind::InvalidDType, name, format_args!("dtype {expected}"), actual)
}

pub(crate) fn wrong_option(name: &str, expected: impl Display, actual: impl Display) -> Error {
    Error::mismatch(ErrorKind::InvalidOption, name, expected, actual)
}

/// As [`wrong_shape`], for a parameter whose shape follows from the input `x`.
pub(crate) fn wrong_shape_for_x(name: &str, expected: impl Display, tensor: &Tensor) -> Error {
    wrong_shape(name, format_args!("{expected} to match x"), tensor)
}

/// For a tensor in another format, where only ND will do.
pub(crate) fn not_nd(tensor: &Tensor) -> Error {
    let actual =
        format!("{}; convert it with Context::to_format(tensor, Format::Nd)", tensor.format());
    Error::mismatch(ErrorKind::InvalidLayout, "tensor", "format nd", actual)
}

pub(crate) fn float(name: &str, dtype: DType) -> Result<()> {
    if dtype.is_float() { Ok(()) } else { Err(wrong_dtype(name, "f32, f16 or bf16", dtype)) }
}

pub(crate) fn index(name: &str, dtype: DType) -> Result<()> {
    if dtype.is_index() { Ok(()) } else { Err(wrong_dtype(name, "i32 or i64", dtype)) }
}

pub(crate) fn number(name: &str, dtype: DType) -> Result<()> {
    if dtype != DType::Bool {
        return Ok(());
    }
    Err(Error::mismatch(ErrorKind::InvalidDType, name, "a numeric dtype", dtype))
}

pub(crate) fn dtype(name: &str, tensor: &Tensor, expected: DType) -> Result<()> {
    if tensor.dtype() == expected {
        Ok(())
    } else {
        Err(wrong_dtype(name, expected, tensor.dtype()))
    }
}

/// For masks and tables, which may be kept wider than the values that they apply to.
pub(crate) fn dtype_or_f32(name: &str, tensor: &Tensor, expected: DType) -> Result<()> {
    match tensor.dtype() {
        actual if actual == expected || actual == DType::F32 => Ok(()),
        actual if expected == DType::F32 => Err(wrong_dtype(name, expected, actual)),
        actual => Err(wrong_dtype(name, format_args!("{expected} or f32"), actual)),
    }
}

pub(crate) fn shape(name: &str, tensor: &Tensor, expected: &[usize]) -> Result<()> {
    if tensor.shape() == expected {
        return Ok(());
    }
    Err(wrong_shape(name, format_args!("{expected:?}"), tensor))
}

/// Checks the type and shape of an operand, if it is present.
pub(crate) fn operand<'a>(
    name: &str,
    tensor: impl Into<Option<&'a Tensor>>,
    expected_dtype: DType,
    expected_shape: &[usize],
) -> Result<()> {
    let Some(tensor) = tensor.into() else { return Ok(()) };
    dtype(name, tensor, expected_dtype)?;
    shape(name, tensor, expected_shape)
}

/// Checks that a parameter has the type of the input `x`.
pub(crate) fn dtype_of_x(name: &str, tensor: &Tensor, x: &Tensor) -> Result<()> {
    if tensor.dtype() == x.dtype() {
        return Ok(());
    }
    Err(wrong_dtype(name, format_args!("{} to match x", x.dtype()), tensor.dtype()))
}

/// Checks that a parameter has the type of the input `x`, and the shape that follows from it.
pub(crate) fn parameter(name: &str, tensor: &Tensor, x: &Tensor, shape: &[usize]) -> Result<()> {
    dtype_of_x(name, tensor, x)?;
    if tensor.shape() == shape {
        return Ok(());
    }
    Err(wrong_shape_for_x(name, format_args!("{shape:?}"), tensor))
}

/// The sizes of a tensor that must have the axes which `axes` names.
pub(crate) fn sizes<const N: usize>(name: &str, tensor: &Tensor, axes: &str) -> Result<[usize; N]> {
    tensor.shape().try_into().map_err(|_| wrong_shape(name, axes, tensor))
}

pub(crate) fn last_size(name: &str, tensor: &Tensor) -> Result<usize> {
    tensor.shape().last().copied().ok_or_else(|| wrong_shape(name, "[.., N]", tensor))
}

/// The position of `axis` among `rank` axes, counting from the end if it is negative.
pub(crate) fn axis(axis: isize, rank: usize) -> Result<usize> {
    let position = usize::try_from(axis).ok().or_else(|| rank.checked_add_signed(axis));
    position.filter(|&position| position < rank).ok_or_else(|| {
        let expected = match rank {
            0 => "a tensor that has axes".to_owned(),
            _ => format!("-{rank} to {}", rank - 1),
        };
        Error::mismatch(ErrorKind::InvalidAxis, "axis", expected, axis)
    })
}

pub(crate) fn finite(name: &str, value: f64) -> Result<()> {
    if (value as f32).is_finite() {
        return Ok(());
    }
    Err(wrong_option(name, "a number that is finite in f32", format_args!("{value:?}")))
}

pub(crate) fn eps(eps: f64) -> Result<()> {
    finite("eps", eps)?;
    if eps >= 0.0 { Ok(()) } else { Err(wrong_option("eps", "0 or more", format_args!("{eps:?}"))) }
}

/// The shape that `first` and `second` both broadcast to.
pub(crate) fn broadcast(first: &[usize], second: &[usize]) -> Option<Vec<usize>> {
    let (long, short) = if first.len() >= second.len() { (first, second) } else { (second, first) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(shape)
}

pub(crate) fn broadcast_with(name: &str, tensor: &Tensor, shape: &[usize]) -> Result<Vec<usize>> {
    broadcast(tensor.shape(), shape)
        .ok_or_else(|| wrong_shape(name, format_args!("that broadcasts with {shape:?}"), tensor))
}

pub(crate) fn broadcasts_to(name: &str, tensor: &Tensor, shape: &[usize]) -> Result<()> {
    if broadcast(tensor.shape(), shape).is_some_and(|common| common == shape) {
        return Ok(());
    }
    Err(wrong_shape(name, format_args!("that broadcasts to {shape:?}"), tensor))
}

/// `shape` with `size` on `axis`.
pub(crate) fn resized(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = size;
    shape
}

/// Refuses read-only memory, quantised blocks, and a broadcast view, in which several elements
/// share one address.
pub(crate) fn writable(name: &str, tensor: &Tensor) -> Result<()> {
    let refuse = |actual: &str| {
        Err(Error::mismatch(ErrorKind::InvalidLayout, name, "a tensor that can be written", actual))
    };
    if tensor.storage().is_read_only() {
        return refuse("imported memory that is read-only, or whose elements overlap");
    }
    if let Some(scheme) = tensor.quantization() {
        return refuse(&format!("a {scheme} weight"));
    }
    let strides = tensor.strides().unwrap_or_default();
    if tensor.shape().iter().zip(strides).all(|(&size, &stride)| size <= 1 || stride > 0) {
        return Ok(());
    }
    refuse(&format!("a broadcast view with strides {strides:?}"))
}

pub(crate) fn positive(name: &str, count: usize) -> Result<()> {
    if count > 0 { Ok(()) } else { Err(wrong_option(name, "1 or more", count)) }
}

pub(crate) fn bools(bytes: &[u8]) -> Result<()> {
    let invalid = bytes.iter().find(|&&byte| byte > 1);
    invalid.map_or(Ok(()), |byte| {
        Err(Error::mismatch(ErrorKind::InvalidDType, "a bool", "0 or 1", byte))
    })
}
