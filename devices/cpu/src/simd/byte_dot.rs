//! Dot products of unsigned bytes by signed ones, in each 32-bit lane.

use super::*;

/// Flipping these turns signed bytes into unsigned ones that are 128 more, and back.
pub(crate) const SIGN_OF_EACH_BYTE: u32 = 0x8080_8080;

/// The accumulator of a dot product. Everything but its vectors is known when the code is compiled.
#[derive(Clone, Copy)]
pub(crate) struct ByteDot<S: Isa> {
    /// What the instruction set is adding to, in its own representation.
    running: S::i32s,
    terms: u32,
    /// Where `running` is flushed when one more term could overflow it.
    earlier: S::i32s,
    bits: u32,
}

impl<S: Isa> ByteDot<S> {
    /// For unsigned bytes of this many `bits`. If that is 8, `start` must be -128 times the sum of
    /// the signed ones, which an instruction set may instead subtract term by term.
    #[inline(always)]
    pub(crate) fn new(simd: S, start: i32, bits: u32) -> Self {
        let zero = S::i32s::splat(simd, 0);
        let start = if bits == 8 && S::CENTRES_BYTES { zero } else { S::i32s::splat(simd, start) };
        let (running, earlier) = if S::HAS_NARROW_DOTS { (zero, start) } else { (start, zero) };
        Self { running, terms: 0, earlier, bits }
    }

    /// Adds the products of each lane's four `unsigned` bytes and the same four `signed` ones, none
    /// of which may be -128.
    #[inline(always)]
    pub(crate) fn add(&mut self, simd: S, unsigned: S::u32s, signed: i32) {
        // A 16-bit sum holds 16 products of four bits by eight, and half as many for each bit more.
        if S::HAS_NARROW_DOTS && self.terms == (128u32 >> self.bits).max(1) {
            self.earlier += simd.finish_byte_dot(self.running);
            (self.running, self.terms) = (S::i32s::splat(simd, 0), 0);
        }
        let signed = S::i32s::splat(simd, signed);
        let sums = simd.add_byte_products(self.running, unsigned, signed, self.bits);
        self.running = simd.compiler_barrier(sums.bitcast()).bitcast();
        self.terms += 1;
    }

    #[inline(always)]
    pub(crate) fn total(self, simd: S) -> S::f32s {
        (self.earlier + simd.finish_byte_dot(self.running)).to_float()
    }
}
