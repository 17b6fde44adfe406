//! The bytes of quantised weights. They are random, not made by a quantiser, so every bit of a
//! block is used.

use tensorhal::f16;

use crate::block_format::BlockFormat;
use crate::noise::noise;

/// What a weight's blocks hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Filling {
    /// Random numbers, under scales of either sign that keep the values within ±2.
    Ordinary,
    /// The same, but every third scale is 0 or -0.
    SomeZeroScales,
    SubnormalScales,
    /// Scales up to the largest `f16`, so that most values are beyond it.
    HugeScales,
    /// Each row repeats one byte: the least or the greatest number, signed or not.
    Extremes,
    /// Scales too are random bits, so some are NaN or infinite.
    AnyBits,
}

impl Filling {
    /// The blocks of a weight `[rows, depth]`.
    pub(crate) fn bytes(
        self,
        blocks: BlockFormat,
        [rows, depth]: [usize; 2],
        salt: u64,
    ) -> Vec<u8> {
        let row_bytes = depth / blocks.elements * blocks.bytes;
        let byte = |at: usize| match self {
            Self::Extremes => [0x80, 0xff, 0x00, 0x7f][at / row_bytes % 4],
            _ => (128.0 * (noise(salt, at) + 1.0)) as u8,
        };
        let mut bytes: Vec<_> = (0..rows * row_bytes).map(byte).collect();
        for (number, block) in bytes.chunks_mut(blocks.bytes).enumerate() {
            for (which, &(at, largest_factor)) in blocks.scales.iter().enumerate() {
                let unit = noise(salt + 1, 2 * number + which);
                // No block is so small beside the others that a fault in it would go unseen.
                let unit = (0.5 + unit.abs() / 2.0).copysign(unit);
                let scale = match self {
                    Self::AnyBits => continue,
                    Self::SomeZeroScales if (number + which) % 3 == 1 => 0.0 * unit,
                    Self::SubnormalScales => unit * f16::MAX_SUBNORMAL.to_f64(),
                    Self::HugeScales => unit * f16::MAX.to_f64(),
                    Self::Extremes => unit.abs() / largest_factor / (1 + 3 * which) as f64,
                    Self::Ordinary | Self::SomeZeroScales => unit / largest_factor,
                };
                block[at..at + 2].copy_from_slice(&f16::from_f32_const(scale as f32).to_le_bytes());
            }
        }
        bytes
    }
}
