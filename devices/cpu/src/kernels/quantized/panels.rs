//! The packed layout of a quantised weight, and its conversion from and to GGUF's layout.
//!
//! A panel is its rows' first blocks, strip by strip, then their second, and so on, so a product
//! reads the whole weight as one stream. Among a strip's blocks, a field that is `n` bytes into a
//! block is `n · LANES` bytes in, with one value for each row: 16 bits of a scale, or 32 of
//! anything else. So one load brings the same four bytes of every row, which is what the
//! processors' dot products of bytes take. Rows of zeros fill the last panel.

use std::ops::Range;

use tensorhal_hal::{Format, Packing, Quantization, TensorDesc};

use super::schemes::{Scheme, block_bytes_in_panel, with_scheme};
use crate::layout::Operand;
use crate::simd::Isa;

/// The packing's id is the number of rows in a panel.
pub(crate) fn packing<S: Isa>(weight: &TensorDesc) -> Option<Packing> {
    let scheme = weight.quantization()?;
    let &[rows, depth] = weight.shape() else { return None };
    let bytes = rows.checked_next_multiple_of(S::PANEL_WIDTH)?.checked_mul(scheme.bytes_for(depth));
    Some(Packing::new(S::PANEL_WIDTH as u32, bytes?))
}

/// A quantised operand, whose layout is a row of bytes.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    pub(super) scheme: Quantization,
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) is_packed: bool,
}

impl Weight {
    pub(super) fn of(desc: &TensorDesc) -> Self {
        let scheme = desc.quantization().expect("the operand is quantised");
        let rows = desc.shape()[0];
        let depth = desc.shape()[1];
        Self { scheme, rows, depth, is_packed: desc.format() == Format::Packed }
    }

    pub(super) fn row_bytes(self) -> usize {
        self.scheme.bytes_for(self.depth)
    }

    /// The byte range of a panel's rows. Only a packed weight pads its last panel with rows of
    /// zeros.
    pub(super) fn bytes_of<S: Isa>(self, panel: usize) -> Range<usize> {
        let first = panel * S::PANEL_WIDTH;
        let end = (panel + 1) * S::PANEL_WIDTH;
        let end = if self.is_packed { end } else { end.min(self.rows) };
        first * self.row_bytes()..end * self.row_bytes()
    }

    /// The `f32`s of scratch that [`panel`](Self::panel) needs.
    pub(super) fn scratch_length<S: Isa>(self) -> usize {
        let rows = if self.is_packed { 0 } else { S::PANEL_WIDTH };
        self.row_bytes().saturating_mul(rows) / size_of::<f32>()
    }

    /// A panel in the packed layout: in place, or else packed into `buffer`.
    #[inline]
    pub(super) fn panel<'a, S: Isa>(
        self,
        operand: Operand<'a>,
        index: usize,
        buffer: &'a mut [f32],
    ) -> &'a [u8] {
        self.part_of_panel::<S>(operand, index, &(0..self.depth), buffer)
    }

    /// As [`panel`](Self::panel), but only the blocks that hold `columns` are sure to be there.
    #[inline]
    pub(super) fn part_of_panel<'a, S: Isa>(
        self,
        operand: Operand<'a>,
        index: usize,
        columns: &Range<usize>,
        buffer: &'a mut [f32],
    ) -> &'a [u8] {
        let stored = operand.bytes(self.bytes_of::<S>(index));
        if self.is_packed {
            return stored;
        }
        let panel = bytemuck::cast_slice_mut(&mut buffer[..self.scratch_length::<S>()]);
        self.pack::<S>(stored, columns, panel);
        panel
    }

    /// Fills the blocks of `panel` that hold `columns` with the `rows` in GGUF's layout, and then
    /// with zeros.
    pub(super) fn pack<S: Isa>(self, rows: &[u8], columns: &Range<usize>, panel: &mut [u8]) {
        let each = self.scheme.block_elements();
        let blocks = columns.start / each..columns.end.div_ceil(each);
        if rows.len() < panel.len() {
            let bytes = S::PANEL_WIDTH * self.scheme.block_bytes();
            panel[blocks.start * bytes..blocks.end * bytes].fill(0);
        }
        with_scheme!(self.scheme, |Q| pack::<S, Q>(rows, self.row_bytes(), blocks, panel));
    }

    /// Unpacks the first rows of `panel` into `rows`, in GGUF's layout.
    pub(super) fn unpack<S: Isa>(self, panel: &[u8], rows: &mut [u8]) {
        with_scheme!(self.scheme, |Q| unpack::<S, Q>(panel, self.row_bytes(), rows));
    }
}

fn pack<S: Isa, Q: Scheme>(rows: &[u8], row_bytes: usize, indices: Range<usize>, panel: &mut [u8]) {
    for (strip, rows) in rows.chunks(S::LANES * row_bytes).enumerate() {
        let count = (rows.len() / row_bytes).min(S::LANES);
        for index in indices.clone() {
            let blocks = &mut panel[block_bytes_in_panel::<S, Q>(strip, index)];
            for lane in 0..count {
                let block = &rows[lane * row_bytes + index * Q::BYTES..][..Q::BYTES];
                each_field::<S, Q>(lane, |own, packed| blocks[packed].copy_from_slice(&block[own]));
            }
            if let Some(at) = Q::FIFTH_BITS {
                reorder_bits(&mut blocks[at * S::LANES..][..4 * S::LANES], TO_QUADS);
            }
        }
    }
}

fn unpack<S: Isa, Q: Scheme>(panel: &[u8], row_bytes: usize, rows: &mut [u8]) {
    for (number, row) in rows.chunks_exact_mut(row_bytes).enumerate() {
        let strip = number / S::LANES;
        let lane = number % S::LANES;
        for (index, block) in row.chunks_exact_mut(Q::BYTES).enumerate() {
            let blocks = &panel[block_bytes_in_panel::<S, Q>(strip, index)];
            each_field::<S, Q>(lane, |own, packed| block[own].copy_from_slice(&blocks[packed]));
            if let Some(at) = Q::FIFTH_BITS {
                reorder_bits(&mut block[at..][..4], FROM_QUADS);
            }
        }
    }
}

/// Gives each field's bytes in a block of its own, and in `lane` of a strip's blocks.
#[inline(always)]
fn each_field<S: Isa, Q: Scheme>(lane: usize, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
    let mut fields = |within: Range<usize>, bytes: usize| {
        for field in 0..within.len() / bytes {
            let own = within.start + field * bytes;
            let packed = own * S::LANES + lane % S::LANES * bytes;
            visit(own..own + bytes, packed..packed + bytes);
        }
    };
    fields(0..Q::WORDS.start, 2);
    fields(Q::WORDS, 4);
    fields(Q::WORDS.end..Q::BYTES, 2);
}

/// Swaps that move bit `4 · quad + byte` of a word to `8 · byte + quad`, from where one shift takes
/// a quad's four. Each swap exchanges two bits of the 5-bit index of a position.
const TO_QUADS: [[u32; 2]; 4] = [[0, 2], [1, 3], [2, 4], [3, 4]];
const FROM_QUADS: [[u32; 2]; 4] = [TO_QUADS[3], TO_QUADS[2], TO_QUADS[1], TO_QUADS[0]];

#[inline(always)]
fn reorder_bits(words: &mut [u8], swaps: [[u32; 2]; 4]) {
    const POSITIONS_WITH_BIT: [u32; 5] =
        [0xaaaa_aaaa, 0xcccc_cccc, 0xf0f0_f0f0, 0xff00_ff00, 0xffff_0000];
    for bytes in words.as_chunks_mut().0 {
        let mut word = u32::from_le_bytes(*bytes);
        for [low, high] in swaps {
            let moving = POSITIONS_WITH_BIT[low as usize] & !POSITIONS_WITH_BIT[high as usize];
            let distance = (1 << high) - (1 << low);
            let differing = (word ^ word >> distance) & moving;
            word ^= differing | differing << distance;
        }
        *bytes = word.to_le_bytes();
    }
}
