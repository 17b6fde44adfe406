//! The parameters of convolutions.

use super::{Divisor, Operand, Space};

/// How the weight moves along one axis of `x`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SweptAxis {
    pub taps: Divisor,
    pub positions: Divisor,
    pub size: i32,
    pub stride: i32,
    pub padding: i32,
    pub dilation: i32,
}

/// Each of `x` and the weight has its first three axes as row strides. Offsets within the weight,
/// and within a plane of `x`, fit in 32 bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Convolution {
    pub x: Operand,
    pub weight: Operand,
    pub bias: Operand,
    pub down: SweptAxis,
    pub across: SweptAxis,
    pub groups: Divisor,
    pub group_channels: i32,
    pub group_filters: i32,
}

/// A thread takes a bundle of neighbouring filters, at positions that are `slots` apart.
#[repr(C)]
pub struct DirectConvolutionCall {
    pub convolution: Convolution,
    /// Its row strides are those of the batch and the filter, and its columns are the positions.
    pub y: Operand,
    pub slots: Divisor,
    /// In one group.
    pub bundles: Divisor,
    pub threads: i64,
}

/// Writes the two factors of a convolution as dense stacks of matrices, whose rows are whole chunks.
/// After the taps, their common axis has the bias against ones, and then zeros.
#[repr(C)]
pub struct UnfoldCall {
    pub convolution: Convolution,
    /// A row for each step of the common axis in each group of each image, and a column for each
    /// position.
    pub patch_space: Space,
    pub patches: u64,
    /// A row for each filter, perhaps once for each image. It has no rows if the weight serves as it is.
    pub filter_space: Space,
    pub filters: u64,
    pub padded_depth: Divisor,
    pub all_filters: Divisor,
    /// The taps of a filter, over all its channels.
    pub depth: i32,
}
