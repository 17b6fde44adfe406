//! AVX2 and AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;

use fearless_simd::{Avx2, Avx512};

use super::{Isa, MAX_LANES, SIGN_OF_EACH_BYTE, SimdInto};

/// The AVX-512 token, if the processor has every feature behind it that a program can use.
///
/// `fearless_simd` also asks for XSAVES, which many hypervisors hide. Its own detection would
/// halve the speed of such machines.
pub(crate) fn detect_avx512() -> Option<Avx512> {
    macro_rules! has_all {
        ($($feature:tt)+) => { $(is_x86_feature_detected!($feature))&&+ };
    }
    let is_present = has_all!(
        "adx" "aes" "avx512bitalg" "avx512bw" "avx512cd" "avx512dq" "avx512f" "avx512ifma"
        "avx512vbmi" "avx512vbmi2" "avx512vl" "avx512vnni" "avx512vpopcntdq" "bmi1" "bmi2"
        "cmpxchg16b" "fma" "fxsr" "gfni" "lzcnt" "movbe" "pclmulqdq" "popcnt" "rdrand" "rdseed"
        "sha" "vaes" "vpclmulqdq" "xsave" "xsavec" "xsaveopt"
    );
    // SAFETY: That is the token's whole list in the pinned release, but for XSAVES, whose
    // instructions only the operating system may run and a compiler never emits.
    is_present.then(|| unsafe { Avx512::assume_supported() })
}

impl Isa for Avx2 {
    const NAME: &'static str = "avx2";
    const TILE_VECTORS: usize = 2;
    const WIDENS_CHEAPLY: bool = true;
    const BYTE_STRIPS: usize = 1;
    const BYTE_ROWS: usize = 2;
    const HAS_NARROW_DOTS: bool = true;
    const CENTRES_BYTES: bool = true;

    fn has_byte_dots(self) -> bool {
        true
    }

    #[inline(always)]
    fn add_byte_products(
        self,
        sums: Self::i32s,
        unsigned: Self::u32s,
        signed: Self::i32s,
        bits: u32,
    ) -> Self::i32s {
        // SAFETY: The token proves AVX2.
        unsafe {
            let pairs = if bits == 8 {
                // Two products of 255 by 127 would saturate, but two of 128 by 127 do not.
                let centred = (unsigned ^ SIGN_OF_EACH_BYTE).into();
                _mm256_maddubs_epi16(
                    _mm256_abs_epi8(centred),
                    _mm256_sign_epi8(signed.into(), centred),
                )
            } else {
                _mm256_maddubs_epi16(unsigned.into(), signed.into())
            };
            _mm256_add_epi16(sums.into(), pairs).simd_into(self)
        }
    }

    #[inline(always)]
    fn finish_byte_dot(self, sums: Self::i32s) -> Self::i32s {
        // SAFETY: The token proves AVX2.
        unsafe { _mm256_madd_epi16(sums.into(), _mm256_set1_epi16(1)).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, source: *const u16) -> Self::f32s {
        // SAFETY: The token proves F16C, and the caller vouches for the memory.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(source.cast())).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, destination: *mut u16, values: Self::f32s) {
        // SAFETY: The token proves F16C, and the caller vouches for the memory.
        unsafe {
            let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values.into());
            _mm_storeu_si128(destination.cast(), halves);
        }
    }

    #[inline(always)]
    unsafe fn load_u16(self, source: *const u16) -> Self::u32s {
        // SAFETY: The token proves AVX2, and the caller vouches for the memory.
        unsafe { _mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast())).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn store_u16(self, destination: *mut u16, values: Self::u32s) {
        // SAFETY: The token proves AVX2, and the caller vouches for the memory.
        unsafe {
            let low = _mm256_castsi256_si128(values.into());
            let high = _mm256_extracti128_si256::<1>(values.into());
            _mm_storeu_si128(destination.cast(), _mm_packus_epi32(low, high));
        }
    }

    #[inline(always)]
    unsafe fn load_prefix(self, source: *const u8, bytes: usize) -> Self::u8s {
        // SAFETY: The token proves AVX2. Words outside the mask are not touched, and the odd bytes
        // after them are among those that the caller vouches for.
        unsafe {
            let words = _mm256_set1_epi32((bytes / 4) as i32);
            let places = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let whole = _mm256_maskload_epi32(source.cast(), _mm256_cmpgt_epi32(words, places));
            let odd = (bytes / 4 * 4..bytes)
                .rev()
                .fold(0, |odd, at| odd << 8 | i32::from(source.add(at).read()));
            let odd = _mm256_and_si256(_mm256_set1_epi32(odd), _mm256_cmpeq_epi32(words, places));
            _mm256_or_si256(whole, odd).simd_into(self)
        }
    }

    /// Only the last of its three rounds crosses between the halves of a vector, which is slow.
    #[inline(always)]
    fn transpose(self, square: &mut [Self::f32s; MAX_LANES]) {
        // SAFETY: The token proves AVX.
        unsafe {
            let mut quarters = [[_mm256_setzero_ps(); 4]; 2];
            for (half, rows) in quarters.iter_mut().zip(square.chunks_exact(4)) {
                let [a, b, c, d]: [__m256; 4] =
                    [rows[0].into(), rows[1].into(), rows[2].into(), rows[3].into()];
                let low = [_mm256_unpacklo_ps(a, c), _mm256_unpacklo_ps(b, d)];
                let high = [_mm256_unpackhi_ps(a, c), _mm256_unpackhi_ps(b, d)];
                *half = [
                    _mm256_unpacklo_ps(low[0], low[1]),
                    _mm256_unpackhi_ps(low[0], low[1]),
                    _mm256_unpacklo_ps(high[0], high[1]),
                    _mm256_unpackhi_ps(high[0], high[1]),
                ];
            }
            for (row, (&top, &bottom)) in quarters[0].iter().zip(&quarters[1]).enumerate() {
                square[row] = _mm256_permute2f128_ps::<0x20>(top, bottom).simd_into(self);
                square[row + 4] = _mm256_permute2f128_ps::<0x31>(top, bottom).simd_into(self);
            }
        }
    }

    #[inline(always)]
    fn compiler_barrier(self, vector: Self::f32s) -> Self::f32s {
        /// # Safety
        ///
        /// The processor must have AVX.
        #[inline]
        #[target_feature(enable = "avx")]
        fn barrier(mut vector: __m256) -> __m256 {
            // SAFETY: There is no instruction.
            unsafe { asm!("/* {} */", inout(ymm_reg) vector, options(nostack, preserves_flags)) };
            vector
        }
        // SAFETY: The token proves AVX.
        unsafe { barrier(vector.into()) }.simd_into(self)
    }

    #[inline(always)]
    unsafe fn store_streaming(self, destination: *mut f32, values: Self::f32s) {
        // SAFETY: The token proves the instruction, and the caller vouches for the rest.
        unsafe { _mm256_stream_ps(destination, values.into()) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        prefetch(address);
    }
}

impl Isa for Avx512 {
    const NAME: &'static str = "avx512";
    const TILE_VECTORS: usize = 4;
    const WIDENS_CHEAPLY: bool = true;

    fn has_byte_dots(self) -> bool {
        true
    }

    #[inline(always)]
    fn add_byte_products(
        self,
        sums: Self::i32s,
        unsigned: Self::u32s,
        signed: Self::i32s,
        _bits: u32,
    ) -> Self::i32s {
        // SAFETY: The token proves VNNI.
        unsafe { _mm512_dpbusd_epi32(sums.into(), unsigned.into(), signed.into()).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, source: *const u16) -> Self::f32s {
        // SAFETY: The token proves AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(source.cast())).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, destination: *mut u16, values: Self::f32s) {
        // SAFETY: The token proves AVX-512, and the caller vouches for the memory.
        unsafe {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values.into());
            _mm256_storeu_si256(destination.cast(), halves);
        }
    }

    #[inline(always)]
    unsafe fn load_u16(self, source: *const u16) -> Self::u32s {
        // SAFETY: The token proves AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast())).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn store_u16(self, destination: *mut u16, values: Self::u32s) {
        // SAFETY: The token proves AVX-512, and the caller vouches for the memory.
        unsafe { _mm256_storeu_si256(destination.cast(), _mm512_cvtepi32_epi16(values.into())) }
    }

    #[inline(always)]
    unsafe fn load_prefix(self, source: *const u8, bytes: usize) -> Self::u8s {
        // SAFETY: The token proves AVX-512, and bytes outside the mask are not touched.
        unsafe { _mm512_maskz_loadu_epi8((1 << bytes) - 1, source.cast()).simd_into(self) }
    }

    #[inline(always)]
    unsafe fn store_prefix(self, destination: *mut u8, bytes: usize, vector: Self::u8s) {
        // SAFETY: The token proves AVX-512, and bytes outside the mask are not touched.
        unsafe { _mm512_mask_storeu_epi8(destination.cast(), (1 << bytes) - 1, vector.into()) }
    }

    #[inline(always)]
    fn compiler_barrier(self, vector: Self::f32s) -> Self::f32s {
        /// # Safety
        ///
        /// The processor must have AVX-512.
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn barrier(mut vector: __m512) -> __m512 {
            // SAFETY: There is no instruction.
            unsafe { asm!("/* {} */", inout(zmm_reg) vector, options(nostack, preserves_flags)) };
            vector
        }
        // SAFETY: The token proves AVX-512.
        unsafe { barrier(vector.into()) }.simd_into(self)
    }

    #[inline(always)]
    unsafe fn store_streaming(self, destination: *mut f32, values: Self::f32s) {
        // SAFETY: The token proves the instruction, and the caller vouches for the rest.
        unsafe { _mm512_stream_ps(destination, values.into()) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        prefetch(address);
    }
}

#[inline(always)]
fn prefetch(address: *const u8) {
    // SAFETY: Every x86-64 processor has the instruction, and it never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
}
