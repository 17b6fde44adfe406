//! The types that exact arithmetic runs on: `f32`, both integers, and a byte for a bool.
//!
//! Kernels use them in plain loops, which the compiler vectorises within a `#[simd]` function.

use bytemuck::Pod;

pub(crate) trait Number: Pod + PartialOrd {
    /// What a sum of them is kept in.
    type Total: Copy + Default;

    /// Integers wrap around.
    fn add_to(self, total: Self::Total) -> Self::Total;
    fn from_total(total: Self::Total) -> Self;
    /// An `i32` takes the low bits.
    fn from_integer(value: i64) -> Self;

    /// As Rust's `as` converts a float, and saturating between integers too.
    fn cast(value: impl Number) -> Self;
    fn to_i32(self) -> i32;
    fn to_i64(self) -> i64;
    fn to_f32(self) -> f32;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

/// `$float as $integer`. The compiler does not vectorise that.
macro_rules! saturate {
    ($float:expr, $integer:ty) => {{
        let float = $float;
        let limit = -(<$integer>::MIN as f32);
        let fits = float.abs() < limit;
        // SAFETY: The value is finite, and within the integer's range.
        let exact = unsafe { if fits { float } else { 0.0 }.to_int_unchecked() };
        let not_above = if float <= -limit { <$integer>::MIN } else { exact };
        if float >= limit { <$integer>::MAX } else { not_above }
    }};
}

impl Number for f32 {
    type Total = f64;

    #[inline(always)]
    fn add_to(self, total: f64) -> f64 {
        total + f64::from(self)
    }

    #[inline(always)]
    fn from_total(total: f64) -> Self {
        total as f32
    }

    #[inline(always)]
    fn from_integer(value: i64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn cast(value: impl Number) -> Self {
        value.to_f32()
    }

    #[inline(always)]
    fn to_i32(self) -> i32 {
        saturate!(self, i32)
    }

    #[inline(always)]
    fn to_i64(self) -> i64 {
        saturate!(self, i64)
    }

    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }
}

macro_rules! integer {
    ($integer:ty, |$value:ident| $cast:expr) => {
        impl Number for $integer {
            type Total = Self;

            #[inline(always)]
            fn add_to(self, total: Self) -> Self {
                total.wrapping_add(self)
            }

            #[inline(always)]
            fn from_total(total: Self) -> Self {
                total
            }

            #[inline(always)]
            fn from_integer(value: i64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn cast($value: impl Number) -> Self {
                $cast
            }

            #[inline(always)]
            fn to_i32(self) -> i32 {
                self.to_i64().clamp(i32::MIN.into(), i32::MAX.into()) as i32
            }

            #[inline(always)]
            fn to_i64(self) -> i64 {
                self as i64
            }

            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }
        }
    };
}

integer!(i32, |value| value.to_i32());
integer!(i64, |value| value.to_i64());
integer!(u8, |value| u8::from(value != bytemuck::Zeroable::zeroed()));

/// Evaluates `$body` with `$number` naming the type that stands for `$dtype`.
macro_rules! with_number {
    ($dtype:expr, |$number:ident| $body:expr) => {
        match $dtype {
            tensorhal_hal::DType::I32 => {
                type $number = i32;
                $body
            }
            tensorhal_hal::DType::I64 => {
                type $number = i64;
                $body
            }
            tensorhal_hal::DType::Bool => {
                type $number = u8;
                $body
            }
            dtype => {
                assert!(dtype.is_float());
                type $number = f32;
                $body
            }
        }
    };
}
pub(crate) use with_number;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_become_integers_as_in_rust() {
        let edges = [0.0, 0.9, 1.5, 2f32.powi(31), 2f32.powi(63), f32::INFINITY, f32::NAN];
        let near = edges.into_iter().flat_map(|edge| [edge.next_down(), edge, edge.next_up()]);
        for value in near.flat_map(|value| [value, -value]) {
            assert_eq!((value.to_i32(), value.to_i64()), (value as i32, value as i64), "{value}");
        }
    }
}
