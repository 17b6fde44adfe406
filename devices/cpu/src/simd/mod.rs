//! Vector code that is the same on every instruction set.
//!
//! Arithmetic comes from `fearless_simd`. [`Isa`] adds what it lacks, 16-bit floats and partial
//! vectors, and the size of the matrix tile.
//!
//! Vector operations are only fast when inlined into a `#[simd]` function, so helpers here are
//! `#[inline(always)]`, and loops are macros rather than functions that take closures.

mod batch;
mod byte_dot;
pub(crate) mod derivatives;
mod element;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod number;
pub(crate) mod philox;
mod portable;
pub(crate) mod sine;
pub(crate) mod slices;
mod span;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use std::ptr;

pub(crate) use batch::{BATCH, lockstep, map_batches};
pub(crate) use byte_dot::{ByteDot, SIGN_OF_EACH_BYTE};
pub(crate) use element::{Bits16, BoolByte, Element, with_float};
pub(crate) use fearless_simd::prelude::*;
pub(crate) use fearless_simd_macros::simd;
pub(crate) use number::{Number, with_number};
pub(crate) use span::{Span, each_vector, max_of_vectors, reduce_vectors, sum_of_vectors};

pub(crate) const MAX_LANES: usize = 16;
pub(crate) const CACHE_LINE: usize = 64;

/// An instruction set. A value of the type proves that the processor has it.
pub(crate) trait Isa: Simd {
    const NAME: &'static str;
    /// The `f32`s in a vector.
    const LANES: usize = Self::f32s::LEN;
    /// The vectors across a tile of the matrix product, whose six rows must fit in registers.
    const TILE_VECTORS: usize;
    /// The columns of a tile, and so of a panel of packed weights.
    const PANEL_WIDTH: usize = Self::TILE_VECTORS * Self::LANES;
    /// Whether a tile converts 16-bit floats at little cost to its multiply-adds.
    const WIDENS_CHEAPLY: bool = false;
    /// How many strips of a quantised weight, one or two, have a group held in registers at once.
    const BYTE_STRIPS: usize = 2;
    /// The rows, at most four, that are multiplied by those strips together, to hide the dot
    /// products' latency.
    const BYTE_ROWS: usize = 4;
    /// Whether [`add_byte_products`](Self::add_byte_products) keeps two 16-bit sums in a lane.
    const HAS_NARROW_DOTS: bool = false;
    /// Whether `add_byte_products` subtracts 128 from unsigned bytes that use all eight bits.
    const CENTRES_BYTES: bool = false;

    /// Whether this processor can run [`add_byte_products`](Self::add_byte_products).
    fn has_byte_dots(self) -> bool {
        false
    }

    /// One step of a [`ByteDot`].
    #[inline(always)]
    fn add_byte_products(
        self,
        _sums: Self::i32s,
        _unsigned: Self::u32s,
        _signed: Self::i32s,
        _bits: u32,
    ) -> Self::i32s {
        unreachable!("{} multiplies only floats", Self::NAME)
    }

    /// Each lane's sum, from what [`add_byte_products`](Self::add_byte_products) keeps.
    #[inline(always)]
    fn finish_byte_dot(self, sums: Self::i32s) -> Self::i32s {
        sums
    }

    /// # Safety
    ///
    /// `LANES` values must be readable.
    unsafe fn load_f16(self, source: *const u16) -> Self::f32s;

    /// # Safety
    ///
    /// `LANES` values must be writable.
    unsafe fn store_f16(self, destination: *mut u16, values: Self::f32s);

    /// Zero-extends.
    ///
    /// # Safety
    ///
    /// `LANES` values must be readable.
    unsafe fn load_u16(self, source: *const u16) -> Self::u32s;

    /// Each value must fit in 16 bits.
    ///
    /// # Safety
    ///
    /// `LANES` values must be writable.
    unsafe fn store_u16(self, destination: *mut u16, values: Self::u32s);

    /// The first `bytes` of a vector, with zeros after them.
    ///
    /// # Safety
    ///
    /// `bytes` must be readable, and less than a vector.
    #[inline(always)]
    unsafe fn load_prefix(self, source: *const u8, bytes: usize) -> Self::u8s {
        let mut vector = Self::u8s::splat(self, 0);
        // SAFETY: The caller vouches for the source and for the length.
        unsafe { ptr::copy_nonoverlapping(source, vector.as_mut_slice().as_mut_ptr(), bytes) };
        vector
    }

    /// # Safety
    ///
    /// `bytes` must be writable, and less than a vector. An instruction set whose vectors have over
    /// 32 bytes must override this method.
    #[inline(always)]
    unsafe fn store_prefix(self, destination: *mut u8, bytes: usize, vector: Self::u8s) {
        // Parts of constant sizes become single moves rather than a call.
        for part in [16, 8, 4, 2, 1] {
            let start = bytes & !(2 * part - 1);
            if bytes & part != 0 {
                // SAFETY: The part lies within `bytes`, which the caller vouches for.
                unsafe {
                    let source = vector.as_slice().as_ptr().add(start);
                    ptr::copy_nonoverlapping(source, destination.add(start), part);
                }
            }
        }
    }

    /// Returns `vector` and emits no instruction, but the compiler may not move a later load before
    /// it. With no register to spare, an early load would spill a tile's accumulators.
    #[inline(always)]
    fn compiler_barrier(self, vector: Self::f32s) -> Self::f32s {
        vector
    }

    /// Prefetches a cache line into L2. It never faults, whatever the address.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// Likewise, into L1.
    #[inline(always)]
    fn prefetch_l1(self, address: *const u8) {
        // SAFETY: Every x86-64 processor has the instruction, and it never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
        };
        #[cfg(not(target_arch = "x86_64"))]
        self.prefetch(address);
    }

    /// A non-temporal store. It bypasses the caches, where an ordinary store would first read the
    /// line that it overwrites.
    ///
    /// # Safety
    ///
    /// `destination` must be writable and aligned to a vector. Nothing may use it until this thread
    /// has called [`finish_streaming`](Self::finish_streaming).
    #[inline(always)]
    unsafe fn store_streaming(self, destination: *mut f32, values: Self::f32s) {
        // SAFETY: The caller vouches for the destination.
        unsafe { f32::store(self, destination, values) }
    }

    #[inline(always)]
    fn finish_streaming(self) {
        // SAFETY: Every x86-64 processor has the instruction.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_sfence()
        };
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::f32s {
        Self::f32s::splat(self, value)
    }

    /// Transposes the first `LANES` vectors as a square.
    #[inline(always)]
    fn transpose(self, square: &mut [Self::f32s; MAX_LANES]) {
        // Each perfect shuffle rotates the bits of (row, column) by one place.
        for _ in 0..Self::LANES.ilog2() {
            let before = *square;
            for row in 0..Self::LANES / 2 {
                (square[2 * row], square[2 * row + 1]) =
                    before[row].interleave(before[row + Self::LANES / 2]);
            }
        }
    }
}

/// Calls a generic test function with each instruction set that this processor has.
#[cfg(test)]
macro_rules! on_every_isa {
    ($test:ident) => {{
        $test(fearless_simd::Fallback::new());
        #[cfg(target_arch = "x86_64")]
        {
            fearless_simd::Level::new().as_avx2().map($test);
            $crate::simd::x86::detect_avx512().map($test);
        }
        #[cfg(target_arch = "aarch64")]
        fearless_simd::Level::new().as_neon().map($test);
    }};
}
#[cfg(test)]
pub(crate) use on_every_isa;
