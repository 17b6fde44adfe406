//! The element types that files hold, including some that devices do not have.

use std::borrow::Cow;

use tensorhal::{DType, Quantization, bf16, f16};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoredType {
    Native(DType),
    F64,
    I16,
    I8,
    U8,
    /// A matrix whose rows are blocks.
    Quantized(Quantization),
    /// One that can be named and skipped, but not read.
    Other(String),
}

impl StoredType {
    /// The size in bytes of a unit: a block if the type is quantised, and otherwise an element.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Native(dtype) => dtype.bytes_for(1),
            Self::F64 => 8,
            Self::I16 => 2,
            Self::I8 | Self::U8 => 1,
            Self::Quantized(scheme) => scheme.block_bytes(),
            Self::Other(_) => 0,
        }
    }

    pub(super) fn bytes_for(&self, elements: usize) -> usize {
        match self {
            Self::Quantized(scheme) => scheme.bytes_for(elements),
            _ => elements * self.bytes(),
        }
    }

    /// `shape`, with its last axis counted in units.
    pub(super) fn in_units(&self, shape: &[usize]) -> Vec<usize> {
        match (self, shape) {
            (Self::Quantized(scheme), &[rows, columns]) => {
                vec![rows, columns / scheme.block_elements()]
            }
            _ => shape.to_vec(),
        }
    }

    /// The value of one element.
    pub(super) fn value(&self, element: &[u8]) -> f64 {
        fn bytes<const COUNT: usize>(element: &[u8]) -> [u8; COUNT] {
            std::array::from_fn(|at| element[at])
        }
        match self {
            Self::Native(DType::F32) => f32::from_le_bytes(bytes(element)).into(),
            Self::Native(DType::F16) => f16::from_le_bytes(bytes(element)).into(),
            Self::Native(DType::BF16) => bf16::from_le_bytes(bytes(element)).into(),
            Self::Native(DType::I32) => i32::from_le_bytes(bytes(element)).into(),
            Self::Native(DType::I64) => i64::from_le_bytes(bytes(element)) as f64,
            Self::F64 => f64::from_le_bytes(bytes(element)),
            Self::I16 => i16::from_le_bytes(bytes(element)).into(),
            Self::I8 => element[0].cast_signed().into(),
            _ => element[0].into(),
        }
    }

    /// The largest finite magnitude among `elements`, or 0 if no value of this type is too large
    /// for `dtype`.
    pub(super) fn largest_beyond(&self, dtype: DType, elements: &[u8]) -> f64 {
        // Without the sign bit, floats sort in the same order as their bit patterns, and the
        // compiler vectorises an integer maximum.
        fn largest(f32_bits: impl Iterator<Item = u32>) -> f64 {
            let magnitudes = f32_bits.map(|bits| bits & !(1 << 31));
            let finite =
                magnitudes.map(|bits| if bits < f32::INFINITY.to_bits() { bits } else { 0 });
            f32::from_bits(finite.fold(0, u32::max)).into()
        }
        match (self, dtype) {
            (Self::Native(DType::F32), DType::F16 | DType::BF16) => {
                largest(elements.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)))
            }
            (Self::Native(DType::BF16), DType::F16) => largest(
                elements
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&bytes| u32::from(u16::from_le_bytes(bytes)) << 16),
            ),
            (Self::F64, _) => {
                let magnitudes =
                    elements.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes).abs());
                magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max)
            }
            _ => 0.0,
        }
    }

    /// `elements` in a type that devices have: `f32` for `f64`, and `i32` for the small integers.
    pub(super) fn to_native<'a>(&self, elements: &'a [u8]) -> Cow<'a, [u8]> {
        let values = elements.chunks_exact(self.bytes().max(1)).map(|element| self.value(element));
        match self {
            Self::Native(_) => elements.into(),
            Self::F64 => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
            _ => values.flat_map(|value| (value as i32).to_le_bytes()).collect(),
        }
    }
}
