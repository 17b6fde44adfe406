//! Reads each scheme's blocks from a strip, 32 elements of every row at a time.

use std::ops::Range;

use half::f16;
use tensorhal_hal::Quantization;

use crate::simd::*;

/// The elements in a group, which is a whole block of the simpler schemes.
pub(super) const GROUP: usize = 32;
/// A quad is four neighbouring elements, a byte each, which fill a lane.
pub(super) const QUADS: usize = GROUP / 4;
/// The most strips that any instruction set has in a panel, for the lengths of arrays.
pub(super) const MAX_PANEL_STRIPS: usize = 4;

/// A group of each row in a strip. An element is `scale · (byte - ZERO) + offset`.
#[derive(Clone, Copy)]
pub(super) struct Group<S: Isa> {
    pub(super) quads: [S::u32s; QUADS],
    /// A scale for each half of the group.
    pub(super) scales: [S::f32s; 2],
    pub(super) offset: S::f32s,
}

pub(super) trait Scheme {
    const NAME: Quantization;
    const BYTES: usize = Self::NAME.block_bytes();
    const GROUPS: usize = Self::NAME.block_elements() / GROUP;
    /// Every byte of a quad fits in this many bits.
    const BITS: u32;
    /// The zero point: the byte that stands for 0. A scheme has either this or an offset.
    const ZERO: i32;
    const HAS_OFFSET: bool = Self::ZERO == 0;
    /// Whether the halves of a group have different scales.
    const HAS_HALVES: bool = false;
    /// The bytes of a block that are not 16-bit floats.
    const WORDS: Range<usize>;
    /// Where a block has a word with a bit for each element.
    const FIFTH_BITS: Option<usize> = None;

    /// `index` counts the groups within a block.
    fn group<S: Isa>(blocks: StripBlocks<'_, S>, index: usize) -> Group<S>;
}

/// Where in a panel the rows of a `strip` have their blocks of number `block`.
#[inline(always)]
pub(super) fn block_bytes_in_panel<S: Isa, Q: Scheme>(strip: usize, block: usize) -> Range<usize> {
    let start = (block * S::TILE_VECTORS + strip) * S::LANES * Q::BYTES;
    start..start + S::LANES * Q::BYTES
}

/// The group of number `index` along the rows of one of a `panel`'s strips.
#[inline(always)]
pub(super) fn load_group<S: Isa, Q: Scheme>(
    simd: S,
    panel: &[u8],
    strip: usize,
    index: usize,
) -> Group<S> {
    let bytes = &panel[block_bytes_in_panel::<S, Q>(strip, index / Q::GROUPS)];
    Q::group(StripBlocks { simd, bytes }, index % Q::GROUPS)
}

/// Prefetches as many bytes as one group of a strip takes, further on in the weight. Without this,
/// the schemes with large blocks get a third of the memory bandwidth.
#[inline(always)]
pub(super) fn prefetch_group<S: Isa, Q: Scheme>(simd: S, panel: &[u8], strip: usize, index: usize) {
    const DISTANCE_BYTES: usize = 4096;
    let group_bytes = S::LANES * Q::BYTES / Q::GROUPS;
    // The first group of a block already reads from every part of it.
    let distance = S::PANEL_WIDTH * Q::BYTES + DISTANCE_BYTES;
    let start =
        panel.as_ptr().wrapping_add((index * S::TILE_VECTORS + strip) * group_bytes + distance);
    for line in 0..group_bytes.div_ceil(CACHE_LINE) {
        simd.prefetch_l1(start.wrapping_add(line * CACHE_LINE));
    }
}

/// One block of each row in a strip. Offsets are in bytes, as in one block of GGUF's layout.
#[derive(Clone, Copy)]
pub(super) struct StripBlocks<'a, S> {
    simd: S,
    bytes: &'a [u8],
}

impl<S: Isa> StripBlocks<'_, S> {
    #[inline(always)]
    fn float(self, at: usize) -> S::f32s {
        let halves = &self.bytes[at * S::LANES..][..2 * S::LANES];
        // SAFETY: That is a vector's worth, at an even distance into an aligned panel.
        unsafe { f16::load(self.simd, halves.as_ptr().cast()) }
    }

    #[inline(always)]
    fn word(self, at: usize) -> S::u32s {
        S::u8s::from_slice(self.simd, &self.bytes[at * S::LANES..][..4 * S::LANES]).bitcast()
    }

    /// From each byte of a word, `count` bits that start at `first`, moved to start at `to`.
    #[inline(always)]
    fn bits(self, at: usize, first: usize, count: usize, to: usize) -> S::u32s {
        let word = self.word(at);
        let mask = (0x0101_0101 * ((1 << count) - 1)) << to;
        // A rotation would do, but only AVX-512 has one.
        ((word << to.saturating_sub(first) as u32) >> first.saturating_sub(to) as u32) & mask
    }

    /// A group of nothing but zeros, with `scale`.
    #[inline(always)]
    fn scaled(self, scale: S::f32s) -> Group<S> {
        let quads = [S::u32s::splat(self.simd, 0); QUADS];
        Group { quads, scales: [scale; 2], offset: self.simd.splat(0.0) }
    }
}

pub(super) struct Q8_0;

impl Scheme for Q8_0 {
    const NAME: Quantization = Quantization::Q8_0;
    const BITS: u32 = 8;
    const ZERO: i32 = 128;
    const WORDS: Range<usize> = 2..Self::BYTES;

    #[inline(always)]
    fn group<S: Isa>(blocks: StripBlocks<'_, S>, _: usize) -> Group<S> {
        let mut group = blocks.scaled(blocks.float(0));
        for (index, quad) in group.quads.iter_mut().enumerate() {
            *quad = blocks.word(2 + 4 * index) ^ SIGN_OF_EACH_BYTE;
        }
        group
    }
}

/// What `requantize` makes, and no file has: an `f32` scale, and bytes that are already unsigned.
pub(super) struct Requantized;

impl Scheme for Requantized {
    const NAME: Quantization = Q8_0::NAME;
    const BYTES: usize = 4 + GROUP;
    const BITS: u32 = Q8_0::BITS;
    const ZERO: i32 = Q8_0::ZERO;
    const WORDS: Range<usize> = 0..Self::BYTES;

    #[inline(always)]
    fn group<S: Isa>(blocks: StripBlocks<'_, S>, _: usize) -> Group<S> {
        let mut group = blocks.scaled(blocks.word(0).bitcast());
        for (index, quad) in group.quads.iter_mut().enumerate() {
            *quad = blocks.word(4 + 4 * index);
        }
        group
    }
}

/// `Q4_0`, `Q4_1`, `Q5_0` and `Q5_1`.
pub(super) struct Simple<const BITS: u32, const HAS_OFFSET: bool>;

const SYMMETRIC: bool = false;
const WITH_OFFSET: bool = true;
pub(super) type Q4_0 = Simple<4, SYMMETRIC>;
pub(super) type Q4_1 = Simple<4, WITH_OFFSET>;
pub(super) type Q5_0 = Simple<5, SYMMETRIC>;
pub(super) type Q5_1 = Simple<5, WITH_OFFSET>;

impl<const BITS: u32, const HAS_OFFSET: bool> Scheme for Simple<BITS, HAS_OFFSET> {
    const NAME: Quantization = match (BITS, HAS_OFFSET) {
        (4, false) => Quantization::Q4_0,
        (4, true) => Quantization::Q4_1,
        (_, false) => Quantization::Q5_0,
        (_, true) => Quantization::Q5_1,
    };
    const BITS: u32 = BITS;
    const ZERO: i32 = if HAS_OFFSET { 0 } else { 1 << (BITS - 1) };
    const WORDS: Range<usize> = if HAS_OFFSET { 4 } else { 2 }..Self::BYTES;
    const FIFTH_BITS: Option<usize> = if BITS == 5 { Some(Self::WORDS.start) } else { None };

    #[inline(always)]
    fn group<S: Isa>(blocks: StripBlocks<'_, S>, _: usize) -> Group<S> {
        let mut group = blocks.scaled(blocks.float(0));
        if HAS_OFFSET {
            group.offset = blocks.float(2);
        }
        for (index, quad) in group.quads.iter_mut().enumerate() {
            *quad = blocks.bits(Self::BYTES - 16 + index % 4 * 4, index / 4 * 4, 4, 0);
            if let Some(at) = Self::FIFTH_BITS {
                *quad |= blocks.bits(at, index, 1, 4);
            }
        }
        group
    }
}

/// `Q4_K` and `Q5_K`.
pub(super) struct KQuant<const BITS: u32>;

pub(super) type Q4K = KQuant<4>;
pub(super) type Q5K = KQuant<5>;

impl<const BITS: u32> Scheme for KQuant<BITS> {
    const NAME: Quantization = if BITS == 4 { Quantization::Q4K } else { Quantization::Q5K };
    const BITS: u32 = BITS;
    const ZERO: i32 = 0;
    const WORDS: Range<usize> = 4..Self::BYTES;

    #[inline(always)]
    fn group<S: Isa>(blocks: StripBlocks<'_, S>, index: usize) -> Group<S> {
        let scale = blocks.float(0) * six_bit_factor(blocks, index, 0);
        let mut group = blocks.scaled(scale);
        group.offset = -blocks.float(2) * six_bit_factor(blocks, index, 1);
        for (place, quad) in group.quads.iter_mut().enumerate() {
            let low = Self::BYTES - 128 + index / 2 * 32 + 4 * place;
            *quad = blocks.bits(low, index % 2 * 4, 4, 0);
            if BITS == 5 {
                *quad |= blocks.bits(16 + 4 * place, index, 1, 4);
            }
        }
        group
    }
}

/// A group's scale (`which` is 0) or minimum (1). The first four groups have the low six bits of
/// the bytes in that word. The others have its top two, above half of a byte in the third word.
#[inline(always)]
fn six_bit_factor<S: Isa>(blocks: StripBlocks<'_, S>, group: usize, which: usize) -> S::f32s {
    let four = match group {
        0..4 => blocks.bits(4 + 4 * which, 0, 6, 0),
        _ => blocks.bits(12, 4 * which, 4, 0) | blocks.bits(4 + 4 * which, 6, 2, 4),
    };
    ((four >> (group % 4 * 8) as u32) & 0xff).bitcast::<S::i32s>().to_float()
}

pub(super) struct Q6K;

impl Scheme for Q6K {
    const NAME: Quantization = Quantization::Q6K;
    const BITS: u32 = 6;
    const ZERO: i32 = 32;
    const HAS_HALVES: bool = true;
    const WORDS: Range<usize> = 0..Self::BYTES - 2;

    #[inline(always)]
    fn group<S: Isa>(blocks: StripBlocks<'_, S>, index: usize) -> Group<S> {
        let mut group = blocks.scaled(blocks.float(Self::WORDS.end));
        let four_scales = blocks.word(192 + index / 2 * 4).bitcast::<S::i32s>();
        for (half, scale) in group.scales.iter_mut().enumerate() {
            let bits_above = 24 - 8 * (index % 2 * 2 + half) as u32;
            *scale *= ((four_scales << bits_above) >> 24).to_float::<S::f32s>();
        }
        let half = index / 4;
        let run = index % 4;
        for (place, quad) in group.quads.iter_mut().enumerate() {
            *quad = blocks.bits(half * 64 + run % 2 * 32 + 4 * place, run / 2 * 4, 4, 0)
                | blocks.bits(128 + half * 32 + 4 * place, 2 * run, 2, 4);
        }
        group
    }
}

/// Evaluates `$body` with `$scheme` naming the reader for a [`Quantization`].
macro_rules! with_scheme {
    ($name:expr, |$scheme:ident| $body:expr) => {
        with_scheme!($name, $scheme, $body; Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4K Q5K Q6K)
    };
    ($name:expr, $scheme:ident, $body:expr; $($variant:ident)+) => {{
        match $name {
            $(tensorhal_hal::Quantization::$variant => {
                type $scheme = $crate::kernels::quantized::schemes::$variant;
                $body
            })+
            other => unreachable!("`prepare` declines {other}, which is of a later revision"),
        }
    }};
}
pub(super) use with_scheme;

/// Unrolls `$body` for each `$index` of a group's quads, or of a block's groups. The compiler may
/// not unroll a loop this long, and would then keep its vectors in memory.
macro_rules! unroll_8 {
    (|$index:ident| $body:block) => { unroll_8!($index, $body, 0 1 2 3 4 5 6 7) };
    ($index:ident, $body:block, $($value:literal)+) => {$({
        const $index: usize = $value;
        $body
    })+};
}
pub(super) use unroll_8;
