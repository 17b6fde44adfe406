//! NEON. The `f16` conversions are assembly because their intrinsics need a newer compiler.

use std::arch::aarch64::*;
use std::arch::asm;

use fearless_simd::Neon;

use super::{Isa, SimdInto};

impl Isa for Neon {
    const NAME: &'static str = "neon";
    const TILE_VECTORS: usize = 4;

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
    fn settle(self, vector: Self::f32s) -> Self::f32s {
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
