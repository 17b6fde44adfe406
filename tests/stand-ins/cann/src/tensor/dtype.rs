//! Element types and conversions. An element travels as its bits in a `u64`, and is computed on
//! as an `f64` or an `i64`.

use half::{bf16, f16};

use crate::failure::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DType {
    F32,
    F16,
    Bf16,
    F64,
    I32,
    I64,
    Bool,
    /// Only for packed bits: nothing computes on it.
    U8,
    /// This and the next are only for quantised values.
    I8,
    /// Two to a byte, with the first in its low half.
    I4,
}

/// What a conversion out of range yields: neither the wrapped nor the saturated value.
const GARBAGE: i64 = 0x5A5A_5A5A;

impl DType {
    /// The types that the cube unit and the fused kernels take.
    pub(crate) const FLOATS: &[Self] = &[Self::F32, Self::F16, Self::Bf16];
    pub(crate) const FLOATS_AND_F64: &[Self] = &[Self::F32, Self::F16, Self::Bf16, Self::F64];
    pub(crate) const NUMBERS: &[Self] =
        &[Self::F32, Self::F16, Self::Bf16, Self::F64, Self::I32, Self::I64];

    /// The type of a tensor descriptor, which alone may be a number of eight bits or four.
    pub(crate) fn from_tensor_code(code: i32) -> Result<Self> {
        match code {
            2 => Ok(Self::I8),
            4 => Ok(Self::U8),
            29 => Ok(Self::I4),
            _ => Self::from_code(code),
        }
    }

    pub(crate) fn from_code(code: i32) -> Result<Self> {
        Ok(match code {
            0 => Self::F32,
            1 => Self::F16,
            3 => Self::I32,
            9 => Self::I64,
            11 => Self::F64,
            12 => Self::Bool,
            27 => Self::Bf16,
            _ => return Err(Failure::not_modelled(format_args!("data type {code}"))),
        })
    }

    pub(crate) fn width_in_bits(self) -> usize {
        match self {
            Self::I4 => 4,
            Self::Bool | Self::U8 | Self::I8 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::F32 | Self::I32 => 32,
            Self::F64 | Self::I64 => 64,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        self.bytes_for(1)
    }

    pub(crate) fn bytes_for(self, elements: usize) -> usize {
        elements.saturating_mul(self.width_in_bits()).div_ceil(8)
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16 | Self::F64)
    }

    #[inline]
    pub(crate) fn real(self, bits: u64) -> f64 {
        match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F16 => f16::from_bits(bits as u16).to_f32().into(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f32().into(),
            Self::F64 => f64::from_bits(bits),
            _ => self.integer(bits) as f64,
        }
    }

    /// The value of an element whose type is not a float.
    #[inline]
    pub(crate) fn integer(self, bits: u64) -> i64 {
        match self {
            Self::I32 => (bits as i32).into(),
            Self::I8 => (bits as i8).into(),
            Self::I4 => ((bits << 4) as i8 >> 4).into(),
            Self::Bool => (bits != 0).into(),
            _ => bits as i64,
        }
    }

    /// Rounds to nearest, even towards an integer: no page promises truncation.
    #[inline]
    pub(crate) fn encode_real(self, value: f64) -> u64 {
        const I64_LIMIT: f64 = -(i64::MIN as f64);
        match self {
            Self::F32 => (value as f32).to_bits().into(),
            Self::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            Self::Bf16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            Self::F64 => value.to_bits(),
            Self::Bool => (value != 0.0).into(),
            _ if value.is_nan() => 0,
            _ if !(-I64_LIMIT..I64_LIMIT).contains(&value) => GARBAGE as u64,
            _ => self.encode_integer(value.round_ties_even() as i64),
        }
    }

    fn encode_integer(self, value: i64) -> u64 {
        match self {
            Self::I64 => value as u64,
            Self::I32 => i32::try_from(value).map_or(GARBAGE, i64::from) as u64,
            Self::F64 => (value as f64).to_bits(),
            _ if value.unsigned_abs() < 1 << 53 => self.encode_real(value as f64),
            // Bits that an `f64` would round away are kept as one, so as to round only once.
            _ => self.encode_real((value & !0x7FF | i64::from(value & 0x7FF != 0) << 11) as f64),
        }
    }

    /// Converts an element of this type to `target`.
    #[inline]
    pub(crate) fn convert(self, bits: u64, target: Self) -> u64 {
        match self {
            _ if self == target => bits,
            _ if self.is_float() => target.encode_real(self.real(bits)),
            _ => target.encode_integer(self.integer(bits)),
        }
    }

    #[inline]
    pub(crate) fn round(self, value: f64) -> f64 {
        self.real(self.encode_real(value))
    }

    /// A value in the midst of a kernel. No page promises that 16-bit kernels widen theirs.
    #[inline]
    pub(crate) fn intermediate(self, value: f64) -> f64 {
        if self.bytes() == 2 { self.round(value) } else { value }
    }

    /// The sum of two elements, rounded or wrapped.
    #[inline]
    pub(crate) fn add(self, a: u64, b: u64) -> u64 {
        match self.is_float() {
            true => self.encode_real(self.real(a) + self.real(b)),
            false => a.wrapping_add(b),
        }
    }

    /// Adds up through an [intermediate](Self::intermediate) accumulator.
    pub(crate) fn sum(self, values: impl IntoIterator<Item = f64>) -> f64 {
        values.into_iter().fold(0.0, |sum, value| self.intermediate(sum + value))
    }
}

/// Narrows so that a second rounding, to 16 bits, gives what a single one would.
#[inline]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | 1)
}
