//! Element types.

crate::named_enum! {
    /// The type of a tensor's elements.
    "dtype" pub enum DType {
        /// IEEE single precision.
        F32 = "f32" since FIRST,
        /// IEEE half precision.
        F16 = "f16" since FIRST,
        /// bfloat16: the upper 16 bits of an `f32`.
        BF16 = "bf16" since FIRST,
        /// A signed 32-bit integer.
        I32 = "i32" since FIRST,
        /// A signed 64-bit integer.
        I64 = "i64" since FIRST,
        /// One byte, holding 0 or 1.
        Bool = "bool" since FIRST,
    }
}

#[derive(Clone, Copy)]
enum Class {
    Float,
    Index,
    Bool,
}

impl DType {
    /// The width in bits, and the class. Nothing else here matches on a type, so a new one does not
    /// compile until it has both.
    const fn bits_and_class(self) -> (usize, Class) {
        match self {
            Self::F32 => (32, Class::Float),
            Self::F16 | Self::BF16 => (16, Class::Float),
            Self::I32 => (32, Class::Index),
            Self::I64 => (64, Class::Index),
            Self::Bool => (8, Class::Bool),
        }
    }

    /// The width of one element, in bits so that a later type can be narrower than a byte.
    pub const fn bits(self) -> usize {
        self.bits_and_class().0
    }

    /// The whole bytes that `elements` elements take, saturating at `usize::MAX`.
    pub const fn bytes_for(self, elements: usize) -> usize {
        whole_bytes(elements, self.bits())
    }

    /// Whether this is `f32`, `f16` or `bf16`.
    pub const fn is_float(self) -> bool {
        matches!(self.bits_and_class().1, Class::Float)
    }

    /// Whether this is `i32` or `i64`.
    pub const fn is_index(self) -> bool {
        matches!(self.bits_and_class().1, Class::Index)
    }
}

const fn whole_bytes(elements: usize, bits: usize) -> usize {
    let bytes = (elements as u128 * bits as u128).div_ceil(8);
    if bytes > usize::MAX as u128 { usize::MAX } else { bytes as usize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_narrower_than_a_byte_still_take_whole_bytes() {
        assert_eq!([0, 1, 2, 3].map(|elements| whole_bytes(elements, 4)), [0, 1, 1, 2]);
        assert_eq!(DType::Bool.bytes_for(usize::MAX - 1), usize::MAX - 1);
        assert_eq!(DType::F16.bytes_for(usize::MAX - 1), usize::MAX);
    }
}
