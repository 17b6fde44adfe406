//! NEON. The `f16` conversions and the dot product are assembly because their intrinsics need a
//! newer compiler.

use std::arch::aarch64::*;
use std::arch::asm;

use fearless_simd::Neon;

use super::{Isa, SIGN_OF_EACH_BYTE, SimdInto};

impl Isa for Neon {
    const NAME: &'static str = "neon";
    const TILE_VECTORS: usize = 4;
    const CENTRES_BYTES: bool = true;

    fn has_byte_dots(self) -> bool {
        std::arch::is_aarch64_feature_detected!("dotprod")
    }

    #[inline(always)]
    fn add_byte_products(
        self,
        sums: Self::i32s,
        unsigned: Self::u32s,
        signed: Self::i32s,
        bits: u32,
    ) -> Self::i32s {
        // SDOT takes both factors as signed, which seven bits or fewer already are.
        let centred = if bits == 8 { unsigned ^ SIGN_OF_EACH_BYTE } else { unsigned };
        let mut sums = int32x4_t::from(sums);
        // SAFETY: It touches only registers, and a processor that lacks the instruction traps.
        unsafe {
            asm!(
                ".arch_extension dotprod",
                "sdot {sums:v}.4s, {first:v}.16b, {second:v}.16b",
                sums = inout(vreg) sums,
                first = in(vreg) uint32x4_t::from(centred),
                second = in(vreg) int32x4_t::from(signed),
                options(pure, nomem, nostack),
            );
        }
        sums.simd_into(self)
    }

    #[inline(always)]
    unsafe fn load_f16(self, source: *const u16) -> Self::f32s {
        let wide: float32x4_t;
        // SAFETY: FCVTL is part of base NEON, and the caller vouches for the memory.
        unsafe {
            asm!(
                "fcvtl {wide:v}.4s, {halves:v}.4h",
                wide = lateout(vreg) wide,
                halves = in(vreg) vld1_u16(source),
                options(pure, nomem, nostack),
            );
        }
        wide.simd_into(self)
    }

    #[inline(always)]
    unsafe fn store_f16(self, destination: *mut u16, values: Self::f32s) {
        let halves: uint16x4_t;
        // SAFETY: FCVTN is part of base NEON, and the caller vouches for the memory.
        unsafe {
            asm!(
                "fcvtn {halves:v}.4h, {wide:v}.4s",
                halves = lateout(vreg) halves,
                wide = in(vreg) float32x4_t::from(values),
                options(pure, nomem, nostack),
            );
            vst1_u16(destination, halves);
        }
    }

    #[inline(always)]
    unsafe fn load_u16(self, source: *const u16) -> Self::u32s {
        // SAFETY: The token proves NEON, and the caller vouches for the memory.
        unsafe { vmovl_u16(vld1_u16(source)).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn store_u16(self, destination: *mut u16, values: Self::u32s) {
        // SAFETY: The token proves NEON, and the caller vouches for the memory.
        unsafe { vst1_u16(destination, vmovn_u32(values.into())) }
    }

    #[inline(always)]
    fn compiler_barrier(self, vector: Self::f32s) -> Self::f32s {
        let mut vector = float32x4_t::from(vector);
        // SAFETY: There is no instruction.
        unsafe { asm!("/* {:v} */", inout(vreg) vector, options(nostack, preserves_flags)) };
        vector.simd_into(self)
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: A prefetch never faults and changes nothing.
        unsafe {
            asm!(
                "prfm pldl2keep, [{}]",
                in(reg) address,
                options(readonly, nostack, preserves_flags),
            )
        }
    }
}
