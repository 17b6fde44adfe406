//! The parameters of the kernels for quantised weights. A *line* is a row of the weight, which makes
//! one column of a product.

use super::{ActivationFunction, Divisor, Operand, Space};

/// The neighbours in a line that share a scale, or two in Q6_K.
pub const GROUP: usize = 32;
/// The lines that a packed weight keeps together, which are the rows of one `mma`.
pub const STRIP_LINES: usize = 16;
/// The groups of a strip that a warp fetches at a time. They are whole blocks of every scheme.
pub const STAGE_GROUPS: usize = 8;
/// The most warps that share a strip.
pub const STRIP_WARPS: usize = 8;
/// The rows that a block of a product takes, and those that a block of a wide one does.
pub const NARROW_ROWS: usize = 8;
pub const WIDE_ROWS: usize = 32;

/// Schemes whose blocks are arranged alike.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum SchemeFamily {
    /// A block is one group.
    Simple,
    /// Q4_K and Q5_K, with a six-bit scale and minimum for each group.
    Nested,
    /// Q6_K, with a scale for each half of a group.
    Halved,
}

/// An element is `scale · (quant - zero) + offset`. Eight-bit quants are signed instead.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Scheme {
    pub family: SchemeFamily,
    pub bits: i32,
    pub zero: i32,
    pub has_offset: bool,
    /// A block has 2 to this power groups.
    pub group_shift: i32,
    pub block_bytes: i32,
    /// The part of a block that is not quants.
    pub header_bytes: i32,
}

/// A quantised weight.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Blocks {
    pub address: u64,
    pub scheme: Scheme,
    pub lines: i64,
    /// Of one line.
    pub groups: i32,
    pub line_bytes: i64,
    /// In strips, and not as GGUF has it.
    pub is_packed: bool,
}

/// A copy between the two layouts, in either direction.
#[repr(C)]
pub struct RearrangeCall {
    pub plain: Blocks,
    pub packed: Blocks,
    /// The groups of a line for packing, and its blocks for unpacking.
    pub units: Divisor,
}

/// Row `r` of `y` is the line `indices[r]`, or if there are no indices, `first_line + r`.
#[repr(C)]
pub struct DecodeCall {
    pub space: Space,
    pub weight: Blocks,
    pub indices: Operand,
    pub y: Operand,
    pub first_line: i64,
}

/// `function(x * weight^T + bias)`, in the space of `y`. The rows of `x` have just one stride.
#[repr(C)]
pub struct QuantizedProductCall {
    pub space: Space,
    pub x: Operand,
    pub weight: Blocks,
    pub bias: Operand,
    pub y: Operand,
    pub function: ActivationFunction,
    pub stage_bytes: i32,
    /// Each warp's share of the shared memory.
    pub warp_bytes: i32,
}
