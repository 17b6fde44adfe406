//! The descriptors by which `wgmma` finds a matrix in shared memory.
//!
//! Only the 128-byte swizzle is known. Its atom is 8 rows of 128 bytes on a 1024-byte boundary, in
//! which row `r` keeps its 16-byte chunk `c` in place `c ^ r`.

use stand_in_cuda_bridge::Fault;

use crate::machine::{CHUNK, Executed, trap};

const ROW: usize = 128;
const ATOM: usize = 8 * ROW;

/// The side of a matrix that runs along the rows of an atom.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Major {
    K,
    /// M for A, and N for B.
    Mn,
}

/// A matrix of 16-bit elements, 16 along K, seen as 8 x 8 tiles. A row of a tile is one chunk.
pub(super) struct SharedMatrix {
    pub(super) major: Major,
    start: usize,
    leading_offset: usize,
    stride_offset: usize,
}

impl SharedMatrix {
    /// Decodes the descriptor of a matrix with this many `tiles` along M or N.
    pub(super) fn new(descriptor: u64, major: Major, tiles: usize) -> Executed<Self> {
        const SWIZZLE_128: u64 = 1;
        const BASE_OFFSET: u64 = 7 << 49;
        const DEFINED_BITS: u64 = 0xc00e_3fff_3fff_3fff;

        let [start, leading_offset, stride_offset] =
            [0, 16, 32].map(|shift| (descriptor >> shift & 0x3fff) as usize * CHUNK);
        let chunks_across = if major == Major::K { 2 } else { tiles };
        let uses_leading = chunks_across * CHUNK > ROW;
        let uses_stride = major == Major::Mn || tiles > 1;
        let flaw = if descriptor & !DEFINED_BITS != 0 {
            "has bits set outside its fields"
        } else if descriptor >> 62 != SWIZZLE_128 {
            "lacks the 128-byte swizzle, which is the only layout known"
        } else if descriptor & BASE_OFFSET != 0 {
            "has a base offset, which is not known"
        } else if start % ATOM + ROW.min(chunks_across * CHUNK) > ROW {
            "does not keep its first row within 128 bytes of a 1024-byte boundary"
        } else if uses_leading && !leading_offset.is_multiple_of(ATOM) {
            "has a leading byte offset that is not a whole number of atoms"
        } else if uses_stride && !stride_offset.is_multiple_of(ATOM) {
            "has a stride byte offset that is not a whole number of atoms"
        } else {
            return Ok(Self { major, start, leading_offset, stride_offset });
        };
        trap(Fault::InvalidDescriptor, 0, format!("the descriptor {descriptor:#018x} {flaw}"))
    }

    /// The address of a row of the tile that is `side` tiles along M or N, and `depth` along K.
    #[inline(always)]
    pub(super) fn row_address(&self, side: usize, depth: usize, row: usize) -> u64 {
        let tile = match self.major {
            Major::K => side * self.stride_offset + depth * CHUNK,
            Major::Mn => {
                side / 8 * self.leading_offset + side % 8 * CHUNK + depth * self.stride_offset
            }
        };
        ((self.start + tile + row * ROW) ^ (row * CHUNK)) as u64
    }
}
