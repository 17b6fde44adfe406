//! Decodes GGUF's quantised blocks, one element at a time.
//!
//! It follows the format's definition and shares nothing with any device, not even the blocks'
//! sizes. A test compares it with the values that the `gguf` Python package gives.

use tensorhal::{Quantization, f16};

use crate::{Error, Result};

/// The block layout and the decoder of one quantisation scheme.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockFormat {
    pub(crate) scheme: Quantization,
    pub(crate) elements: usize,
    pub(crate) bytes: usize,
    /// Where each `f16` of a block lies, and the largest whole number that it is multiplied by.
    pub(crate) scales: &'static [(usize, f64)],
    value: fn(&[u8], usize) -> f32,
}

impl BlockFormat {
    pub(crate) const ALL: [Self; 8] = [
        Self::new(Quantization::Q8_0, 32, 34, &[(0, 128.0)], q8_0),
        Self::new(Quantization::Q4_0, 32, 18, &[(0, 8.0)], q4_0),
        Self::new(Quantization::Q4_1, 32, 20, &[(0, 15.0), (2, 1.0)], q4_1),
        Self::new(Quantization::Q5_0, 32, 22, &[(0, 16.0)], q5_0),
        Self::new(Quantization::Q5_1, 32, 24, &[(0, 31.0), (2, 1.0)], q5_1),
        Self::new(Quantization::Q4K, 256, 144, &[(0, 63.0 * 15.0), (2, 63.0)], q4_k),
        Self::new(Quantization::Q5K, 256, 176, &[(0, 63.0 * 31.0), (2, 63.0)], q5_k),
        Self::new(Quantization::Q6K, 256, 210, &[(208, 128.0 * 32.0)], q6_k),
    ];

    const fn new(
        scheme: Quantization,
        elements: usize,
        bytes: usize,
        scales: &'static [(usize, f64)],
        value: fn(&[u8], usize) -> f32,
    ) -> Self {
        Self { scheme, elements, bytes, scales, value }
    }

    pub(crate) fn of(scheme: Quantization) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|blocks| blocks.scheme == scheme);
        known.ok_or_else(|| Error::Invalid(format!("{scheme} is newer than this kit")))
    }

    /// The element at the row-major `index` of a weight, before it is rounded to the weight's type.
    pub(crate) fn decode(self, weight: &[u8], index: usize) -> f32 {
        let block = &weight[index / self.elements * self.bytes..][..self.bytes];
        (self.value)(block, index % self.elements)
    }
}

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const()
}

/// Element `at` of fields that are `width` bits wide. They fill the lowest bits of `run` bytes,
/// then the next bits of the same bytes, and move to the next run when those are full.
fn field(bytes: &[u8], run: usize, width: usize, at: usize) -> u8 {
    let layer = at / run;
    let layers = 8 / width;
    (bytes[layer / layers * run + at % run] >> (layer % layers * width)) & ((1 << width) - 1)
}

fn q8_0(block: &[u8], at: usize) -> f32 {
    half(block, 0) * f32::from(block[2 + at].cast_signed())
}

fn q4_0(block: &[u8], at: usize) -> f32 {
    half(block, 0) * (f32::from(field(&block[2..], 16, 4, at)) - 8.0)
}

fn q4_1(block: &[u8], at: usize) -> f32 {
    half(block, 0) * f32::from(field(&block[4..], 16, 4, at)) + half(block, 2)
}

/// From four bytes of fifth bits, and then the low bits.
fn five_bits(bytes: &[u8], at: usize) -> f32 {
    f32::from(16 * field(bytes, 1, 1, at) + field(&bytes[4..], 16, 4, at))
}

fn q5_0(block: &[u8], at: usize) -> f32 {
    half(block, 0) * (five_bits(&block[2..], at) - 16.0)
}

fn q5_1(block: &[u8], at: usize) -> f32 {
    half(block, 0) * five_bits(&block[4..], at) + half(block, 2)
}

/// The value of the whole number `q` in one of the eight groups of a Q4_K or Q5_K block.
fn in_group(block: &[u8], group: usize, q: u8) -> f32 {
    // The first four groups have the low six bits of a byte each. The others have that byte's top
    // two bits, above four from the last four bytes.
    let six_bits = |bytes: &[u8], shift: u8| match group.checked_sub(4) {
        None => bytes[group] % 64,
        Some(later) => 16 * (bytes[later] / 64) + (block[12 + later] >> shift) % 16,
    };
    let scale = six_bits(&block[4..8], 0);
    let minimum = six_bits(&block[8..12], 4);
    half(block, 0) * f32::from(scale) * f32::from(q) - half(block, 2) * f32::from(minimum)
}

fn q4_k(block: &[u8], at: usize) -> f32 {
    in_group(block, at / 32, field(&block[16..], 32, 4, at))
}

fn q5_k(block: &[u8], at: usize) -> f32 {
    in_group(block, at / 32, 16 * field(&block[16..], 32, 1, at) + field(&block[48..], 32, 4, at))
}

fn q6_k(block: &[u8], at: usize) -> f32 {
    let q = 16 * field(&block[128..], 32, 2, at) + field(block, 64, 4, at);
    half(block, 208) * f32::from(block[192 + at / 16].cast_signed()) * (f32::from(q) - 32.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kit_knows_every_scheme_and_agrees_on_its_sizes() {
        let ours = BlockFormat::ALL.map(|it| (it.scheme, it.elements, it.bytes));
        let theirs =
            Quantization::ALL.iter().map(|&it| (it, it.block_elements(), it.block_bytes()));
        assert_eq!(ours[..], Vec::from_iter(theirs));
    }
}
