//! The stored types that kernels read into `f32` lanes and write back from them.

use std::slice;

use half::{bf16, f16};

use super::*;

/// Any bytes are a valid element, and none is wider than an `f32`.
pub(crate) trait Element: Copy + Default + Send + Sync + 'static {
    /// # Safety
    ///
    /// `S::LANES` elements must be readable.
    unsafe fn load<S: Isa>(simd: S, source: *const Self) -> S::f32s;

    /// # Safety
    ///
    /// `S::LANES` elements must be writable.
    unsafe fn store<S: Isa>(simd: S, destination: *mut Self, values: S::f32s);

    /// Fills the first `count` lanes, and zeroes the rest.
    ///
    /// # Safety
    ///
    /// `count` elements must be readable, and be at most `S::LANES`.
    #[inline(always)]
    unsafe fn load_some<S: Isa>(simd: S, source: *const Self, count: usize) -> S::f32s {
        // SAFETY: The caller vouches for the source. A vector of bytes holds `S::LANES` elements.
        unsafe {
            if count == S::LANES {
                return Self::load(simd, source);
            }
            let bytes = simd.load_prefix(source.cast(), count * size_of::<Self>());
            Self::load(simd, bytes.as_slice().as_ptr().cast())
        }
    }

    /// # Safety
    ///
    /// `count` elements must be writable, and be at most `S::LANES`.
    #[inline(always)]
    unsafe fn store_some<S: Isa>(simd: S, destination: *mut Self, count: usize, values: S::f32s) {
        // SAFETY: The caller vouches for the destination. A vector of bytes holds `S::LANES`
        // elements.
        unsafe {
            if count == S::LANES {
                return Self::store(simd, destination, values);
            }
            let mut bytes = S::u8s::splat(simd, 0);
            Self::store(simd, bytes.as_mut_slice().as_mut_ptr().cast(), values);
            simd.store_prefix(destination.cast(), count * size_of::<Self>(), bytes);
        }
    }
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const Self) -> S::f32s {
        // SAFETY: The caller vouches for the memory.
        S::f32s::from_slice(simd, unsafe { slice::from_raw_parts(source, S::LANES) })
    }

    #[inline(always)]
    unsafe fn store<S: Isa>(_: S, destination: *mut Self, values: S::f32s) {
        // SAFETY: The caller vouches for the memory.
        values.store_slice(unsafe { slice::from_raw_parts_mut(destination, S::LANES) });
    }
}

impl Element for f16 {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const Self) -> S::f32s {
        // SAFETY: The caller vouches for the memory.
        unsafe { simd.load_f16(source.cast()) }
    }

    #[inline(always)]
    unsafe fn store<S: Isa>(simd: S, destination: *mut Self, values: S::f32s) {
        // SAFETY: The caller vouches for the memory.
        unsafe { simd.store_f16(destination.cast(), values) }
    }
}

impl Element for bf16 {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const Self) -> S::f32s {
        // SAFETY: The caller vouches for the memory.
        S::f32s::from_bits(unsafe { simd.load_u16(source.cast()) } << 16)
    }

    #[inline(always)]
    unsafe fn store<S: Isa>(simd: S, destination: *mut Self, values: S::f32s) {
        // Round to nearest even. A NaN is made quiet instead: rounding could carry it to infinity.
        let bits = values.to_bits();
        let rounded = bits + ((bits >> 16) & 1) + 0x7fff;
        let chosen = values.is_nan().select(bits | 0x40_0000, rounded);
        // SAFETY: The caller vouches for the memory.
        unsafe { simd.store_u16(destination.cast(), chosen >> 16) }
    }
}

/// Sixteen bits that are carried in a lane unchanged, for copies that must keep even a NaN's
/// payload.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(crate) struct Bits16(u16);

impl Element for Bits16 {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const Self) -> S::f32s {
        // SAFETY: The caller vouches for the memory.
        S::f32s::from_bits(unsafe { simd.load_u16(source.cast()) })
    }

    #[inline(always)]
    unsafe fn store<S: Isa>(simd: S, destination: *mut Self, values: S::f32s) {
        // SAFETY: The caller vouches for the memory.
        unsafe { simd.store_u16(destination.cast(), values.to_bits()) }
    }
}

/// A bool, which is 0 or 1 in a lane. Any other lane value is stored as true.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(crate) struct BoolByte(u8);

impl Element for BoolByte {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const Self) -> S::f32s {
        let mut words = S::i32s::splat(simd, 0);
        for lane in 0..S::LANES {
            // SAFETY: The caller vouches for the memory.
            words[lane] = unsafe { source.add(lane).read() }.0.into();
        }
        words.to_float()
    }

    #[inline(always)]
    unsafe fn store<S: Isa>(_: S, destination: *mut Self, values: S::f32s) {
        for lane in 0..S::LANES {
            // SAFETY: The caller vouches for the memory.
            unsafe { destination.add(lane).write(Self(u8::from(values[lane] != 0.0))) };
        }
    }
}

/// Evaluates `$body` with `$element` naming the Rust type of a float `$dtype`.
macro_rules! with_float {
    ($dtype:expr, |$element:ident| $body:expr) => {
        match $dtype {
            tensorhal_hal::DType::F16 => {
                type $element = half::f16;
                $body
            }
            tensorhal_hal::DType::BF16 => {
                type $element = half::bf16;
                $body
            }
            dtype => {
                assert_eq!(dtype, tensorhal_hal::DType::F32);
                type $element = f32;
                $body
            }
        }
    };
}
pub(crate) use with_float;
