//! Block quantisation: GGUF's schemes for storing a weight in a few bits an element.

crate::named_enum! {
    /// How the elements of a weight are stored, block by block along each row.
    ///
    /// A block has exactly GGUF's bytes. Below, its fields are listed in order: `d` and `m` are
    /// `f16`, and the others are bytes. `q` is an element's stored integer. Its value is computed
    /// in `f32`, with every product exact, and then rounded to the tensor's type.
    "quantization" pub enum Quantization {
        /// `d`, `q[32]` (signed). The value is `d * q`.
        Q8_0 = "q8_0" since QUANTIZED_WEIGHTS,
        /// `d`, `low[16]`, for 32 elements. Byte `i` holds element `i` in its low four bits, and
        /// `i + 16` in its high four. The value is `d * (q - 8)`.
        Q4_0 = "q4_0" since QUANTIZED_WEIGHTS,
        /// `d`, `m`, `low[16]` as in [`Q4_0`](Self::Q4_0). The value is `d * q + m`.
        Q4_1 = "q4_1" since QUANTIZED_WEIGHTS,
        /// `d`, `high[4]`, `low[16]` as in [`Q4_0`](Self::Q4_0). Bit `i` of `high`, read as a
        /// little-endian word, is the fifth bit of element `i`. The value is `d * (q - 16)`.
        Q5_0 = "q5_0" since QUANTIZED_WEIGHTS,
        /// `d`, `m`, `high[4]`, `low[16]` as in [`Q5_0`](Self::Q5_0). The value is `d * q + m`.
        Q5_1 = "q5_1" since QUANTIZED_WEIGHTS,
        /// `d`, `m`, `factors[12]`, `low[128]`, for eight groups of 32. Each 32 bytes of `low` hold
        /// one group in their low four bits and the next in their high four. The value is
        /// `d * scale * q - m * minimum`, where group `g` takes six bits for each from
        /// `f = factors`:
        ///
        /// - For `g < 4`, `scale = f[g] & 63` and `minimum = f[g + 4] & 63`.
        /// - Otherwise `scale = (f[g + 4] & 15) + 16 * (f[g - 4] >> 6)` and
        ///   `minimum = (f[g + 4] >> 4) + 16 * (f[g] >> 6)`.
        Q4K = "q4_k" since QUANTIZED_WEIGHTS,
        /// `d`, `m`, `factors[12]`, `high[32]`, `low[128]`, as in [`Q4K`](Self::Q4K). Bit `g` of
        /// byte `i` of `high` is the fifth bit of element `i` of group `g`.
        Q5K = "q5_k" since QUANTIZED_WEIGHTS,
        /// `low[128]`, `high[64]`, `scale[16]` (signed), `d`, for sixteen groups of 16. Each half
        /// of the block has 64 bytes of `low` and 32 of `high`. Within a half, element `i` has the
        /// four bits `(low[i % 64] >> 4 * (i / 64)) & 15`, and above them the two bits
        /// `(high[i % 32] >> 2 * (i / 32)) & 3`. The value is `d * scale * (q - 32)`.
        Q6K = "q6_k" since QUANTIZED_WEIGHTS,
    }
}

impl Quantization {
    /// The elements in a block. A weight's rows are whole blocks.
    pub const fn block_elements(self) -> usize {
        match self {
            Self::Q8_0 | Self::Q4_0 | Self::Q4_1 | Self::Q5_0 | Self::Q5_1 => 32,
            Self::Q4K | Self::Q5K | Self::Q6K => 256,
        }
    }

    /// The size of a block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
            Self::Q4_1 => 20,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q4K => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
        }
    }

    /// The size of the blocks that hold `elements`, or `usize::MAX` if that is more.
    pub const fn bytes_for(self, elements: usize) -> usize {
        elements.div_ceil(self.block_elements()).saturating_mul(self.block_bytes())
    }
}
