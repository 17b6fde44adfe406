//! Between GGUF's blocks and the two planes, on the host. Both directions are lossless.

use std::array::from_fn;
use std::iter::zip;

use tensorhal_hal::Quantization;

use super::{GROUP, Planes, SCALE_BYTES};

const HALF: usize = GROUP / 2;
/// What a `Q4_0` element has added to make it unsigned, and so the bit in which it differs from
/// two's complement.
const Q4_ZERO: u8 = 8;
const Q5_ZERO: u8 = 16;
const Q5_HIGH_BYTES: usize = 4;

impl Planes {
    /// The quants and the scales of some `blocks`.
    pub(super) fn split(self, blocks: &[u8]) -> [Vec<u8>; 2] {
        let blocks = blocks.chunks_exact(self.scheme.block_bytes());
        let [mut quants, mut scales] = self.sizes(blocks.len()).map(Vec::with_capacity);
        for block in blocks {
            let (scale, codes) = block.split_at(SCALE_BYTES);
            scales.extend_from_slice(scale);
            match self.scheme {
                Quantization::Q4_0 => quants.extend(signed_q4(codes)),
                Quantization::Q5_0 => quants.extend(signed_q5(codes)),
                _ => quants.extend_from_slice(codes),
            }
        }
        [quants, scales]
    }

    /// The blocks that were [split](Self::split).
    pub(super) fn join(self, [quants, scales]: &[Vec<u8>; 2]) -> Vec<u8> {
        let groups = zip(quants.chunks_exact(self.group_bytes()), scales.chunks_exact(SCALE_BYTES));
        let mut blocks = Vec::with_capacity(groups.len() * self.scheme.block_bytes());
        for (quants, scale) in groups {
            blocks.extend_from_slice(scale);
            match self.scheme {
                Quantization::Q4_0 => {
                    blocks.extend(low_bits(|at| (quants[at / 2] >> (at % 2 * 4)) ^ Q4_ZERO));
                }
                Quantization::Q5_0 => {
                    let code = |at: usize| quants[at].wrapping_add(Q5_ZERO);
                    let high: u32 = (0..GROUP).map(|at| u32::from(code(at) >> 4 & 1) << at).sum();
                    blocks.extend(high.to_le_bytes().into_iter().chain(low_bits(code)));
                }
                _ => blocks.extend_from_slice(quants),
            }
        }
        blocks
    }

    /// The bytes that this many `blocks` take in each plane.
    pub(super) fn sizes(self, blocks: usize) -> [usize; 2] {
        [blocks * self.group_bytes(), blocks * SCALE_BYTES]
    }
}

/// The low four bits of an element. GGUF pairs each with the one that is half a block further on.
fn low_bits_of(low: &[u8], element: usize) -> u8 {
    low[element % HALF] >> (element / HALF * 4) & 0xF
}

fn low_bits(code_of: impl Fn(usize) -> u8) -> [u8; HALF] {
    from_fn(|at| code_of(at) & 0xF | code_of(at + HALF) << 4)
}

fn signed_q4(low: &[u8]) -> [u8; HALF] {
    let quant = |element| low_bits_of(low, element) ^ Q4_ZERO;
    from_fn(|at| quant(2 * at) | quant(2 * at + 1) << 4)
}

fn signed_q5(codes: &[u8]) -> [u8; GROUP] {
    let (high, low) = codes.split_at(Q5_HIGH_BYTES);
    let fifth_bit = |at: usize| high[at / 8] >> (at % 8) & 1;
    from_fn(|at| (low_bits_of(low, at) | fifth_bit(at) << 4).wrapping_sub(Q5_ZERO))
}
