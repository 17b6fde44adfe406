//! Interval arithmetic on the values of integer storage.

use tensorhal_hal::{BinaryOp, DType, MathOp};

/// Inclusive bounds. They are wider than any element so that arithmetic on them cannot overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ValueRange {
    min: i128,
    max: i128,
}

impl ValueRange {
    /// The range of no values, which storage starts with so that writes to its parts add up.
    pub(crate) const NOTHING: Self = Self::new(i64::MAX, i64::MIN);
    pub(crate) const UNKNOWN: Self = Self::new(i64::MIN, i64::MAX);

    pub(crate) const fn new(min: i64, max: i64) -> Self {
        Self { min: min as i128, max: max as i128 }
    }

    pub(crate) fn around(values: impl IntoIterator<Item = i128>) -> Self {
        let single = |value| Self { min: value, max: value };
        values.into_iter().map(single).fold(Self::NOTHING, Self::union)
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub(crate) fn below(end: usize) -> Self {
        Self { min: 0, max: end as i128 - 1 }
    }

    pub(crate) fn is_within(self, outer: Self) -> bool {
        self.min >= outer.min && self.max <= outer.max
    }

    pub(crate) fn of_bytes(dtype: DType, bytes: &[u8]) -> Self {
        Self::around(bytes.chunks_exact(dtype.bytes_for(1)).map(|bytes| read_integer(bytes).into()))
    }

    pub(crate) fn divide(self, function: MathOp, divisors: Self) -> Self {
        if divisors.min < 1 {
            return Self::UNKNOWN;
        }
        match function {
            MathOp::Remainder => Self { min: 0, max: divisors.max - 1 },
            MathOp::FloorDiv => self.at_corners(i128::div_euclid, divisors),
            _ => Self::UNKNOWN,
        }
    }

    pub(crate) fn combine(self, op: BinaryOp, other: Self) -> Self {
        let apply: fn(i128, i128) -> i128 = match op {
            BinaryOp::Add => |a, b| a + b,
            BinaryOp::Sub => |a, b| a - b,
            BinaryOp::Mul => |a, b| a * b,
            BinaryOp::Max => i128::max,
            BinaryOp::Min => i128::min,
            _ => return Self::UNKNOWN,
        };
        self.at_corners(apply, other)
    }

    /// The range of a function that is monotonic in either argument.
    fn at_corners(self, apply: fn(i128, i128) -> i128, other: Self) -> Self {
        let corners = [self.min, self.max].map(|a| [apply(a, other.min), apply(a, other.max)]);
        Self::around(corners.into_iter().flatten())
    }
}

pub(crate) fn read_integer(bytes: &[u8]) -> i64 {
    match bytes.len() {
        4 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}
