//! The records that cross the boundary. Their comments are also the header's.

use std::ffi::{c_char, c_void};

use super::{TH_MAX_RANK, TH_MESSAGE_BYTES, ThStatus};

/// Why a call failed. The caller owns it and clears it; the callee fills in what it knows.
#[repr(C)]
#[derive(Clone, Debug)]
pub struct ThError {
    /// The size of this record.
    pub size: u32,
    /// 1 if `vendor_code` and `vendor_message` are set.
    pub has_vendor_code: u32,
    /// The status that a vendor's library returned.
    pub vendor_code: i64,
    /// UTF-8, ending at a NUL.
    pub message: [c_char; TH_MESSAGE_BYTES],
    /// The message of the vendor's library, likewise.
    pub vendor_message: [c_char; TH_MESSAGE_BYTES],
    /// 1 if a failing `launch` has written no output, and would fail again for the same `ThOp`. The
    /// host then goes on as if `prepare` had declined. Set it only if `size` reaches this far.
    pub is_refusal: u32,
    /// Zero.
    pub reserved: u32,
}

/// What a device is and what it supports. The caller owns it and clears it.
#[repr(C)]
#[derive(Clone, Debug)]
pub struct ThDeviceInfo {
    /// The size of this record.
    pub size: u32,
    /// The revision that the plugin was written for, such as `TH_REVISION_FIRST`. It is offered
    /// nothing newer.
    pub revision: u32,
    /// A description of the hardware. Valid until the device is closed.
    pub name: *const c_char,
    /// The device's memory, or 0 if unknown.
    pub memory_bytes: u64,
    /// Bit `TH_DTYPE_x` is set for each type that its kernels take.
    pub dtypes: u64,
    /// Bit `TH_FORMAT_x` is set for each format that its kernels take.
    pub formats: u64,
    /// Bit `TH_FUSION_x` is set for each fusion that it has kernels for.
    pub fusions: u64,
    /// The largest block that `alloc` can give, or 0 if only the memory limits it. Set this and
    /// what follows only if `size` reaches that far.
    pub max_block_bytes: u64,
    /// 1 if it emulates an accelerator on the CPU.
    pub is_software: u32,
    /// Zero.
    pub reserved: u32,
}

/// A range of bytes within a block from `alloc`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ThRegion {
    /// The size of this record.
    pub size: u32,
    /// Zero.
    pub reserved: u32,
    /// The address that `alloc` gave.
    pub block_address: u64,
    /// The size that `alloc` was asked for.
    pub block_bytes: u64,
    /// How far into the block the region begins.
    pub offset_bytes: u64,
    /// The size of the region.
    pub bytes: u64,
}

/// An operand without its address. It is never empty.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ThTensor {
    /// The size of this record.
    pub size: u32,
    /// A `TH_DTYPE_x`.
    pub dtype: u32,
    /// A `TH_FORMAT_x`.
    pub format: u32,
    /// The number of axes, which may be 0.
    pub rank: u32,
    /// The logical size of each axis.
    pub shape: [u64; TH_MAX_RANK],
    /// In elements, and only for `TH_FORMAT_ND`. A stride of 0 repeats elements.
    pub strides: [u64; TH_MAX_RANK],
    /// From the first element to the end of the last, gaps and padding included.
    pub span_bytes: u64,
    /// A power of two, at most `TH_ALIGNMENT`, that divides the first element's address.
    pub alignment: u32,
    /// The id that `packing` gave, and only for `TH_FORMAT_PACKED`.
    pub packing_id: u32,
    /// 1 if it is a weight in blocks, in `TH_FORMAT_QUANTIZED` or packed from that. This and what
    /// follows came with `TH_REVISION_QUANTIZED_WEIGHTS`: read them only if `size` reaches that
    /// far.
    pub is_quantized: u32,
    /// A `TH_QUANTIZATION_x`, if it is quantised.
    pub quantization: u32,
}

/// An operation, its options and its operands. Options that it does not have are zero.
///
/// The comment on each `TH_OP_x` gives that operation's formula, operands, options and edge cases.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ThOp {
    /// The size of this record.
    pub size: u32,
    /// A `TH_OP_x`.
    pub kind: u32,
    /// The number of input slots.
    pub input_count: u32,
    /// The number of outputs.
    pub output_count: u32,
    /// By slot. An absent optional input is a null pointer, or is left off the end.
    pub inputs: *const *const ThTensor,
    /// By slot. An absent optional output is left off the end.
    pub outputs: *const *const ThTensor,
    /// A `TH_UNARY_x`, `TH_BINARY_x`, `TH_REDUCTION_x` or `TH_FUNCTION_x`, for unary, binary,
    /// reduce and math.
    pub function: u32,
    /// A `TH_ACTIVATION_x`, for linear, both activations and their gradient.
    pub activation: u32,
    /// For reduce, both gathers, both scatters, softmax, sort and the cumulative sum.
    pub axis: u32,
    /// For matmul: 1 if `b` is `[.., N, K]`.
    pub transpose_b: u32,
    /// For both rope operations: 1 if each pair is two adjacent features.
    pub interleaved: u32,
    /// A `TH_CAUSAL_x`, for attention and its gradient.
    pub causal: u32,
    /// For the residual add.
    pub ranks: u64,
    /// For fill.
    pub value: f64,
    /// For both norms and their gradients.
    pub eps: f64,
    /// For attention, paged attention and attention's gradient.
    pub scale: f64,
    /// The probability of dropping, for random keep, dropout, attention and its gradient.
    pub dropout: f64,
    /// A `TH_PRECISION_x`. Always full for a device of `TH_REVISION_FIRST`.
    pub precision: u32,
    /// Zero.
    pub reserved: u32,
    /// For the same three as `scale`, or 0 for none. This and what follows came with
    /// `TH_REVISION_CONVOLUTION_AND_SORT`: read them only if `size` reaches that far.
    pub window: u64,
    /// For the same three as `scale`, or 0 for none.
    pub soft_cap: f64,
    /// For convolution: along the height, then along the width.
    pub stride: [u64; 2],
    /// Likewise.
    pub padding: [u64; 2],
    /// Likewise.
    pub dilation: [u64; 2],
    /// For convolution.
    pub groups: u64,
    /// For sort: 1 if the largest come first.
    pub descending: u64,
}

/// The memory of one launch, slot for slot as in its `ThOp`. Valid until `launch` returns.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ThLaunch {
    /// The size of this record.
    pub size: u32,
    /// The number of input slots.
    pub input_count: u32,
    /// The number of outputs.
    pub output_count: u32,
    /// Zero.
    pub reserved: u32,
    /// By slot, with a null pointer for an absent optional input.
    pub inputs: *const *const ThRegion,
    /// The outputs.
    pub outputs: *const *const ThRegion,
    /// The first argument of `scratch`.
    pub scratch_context: *mut c_void,
    /// Fills `region`, whose `size` the caller sets, with working memory that is valid for the work
    /// this launch queues. It may call `alloc`, `free` and `synchronize` before it returns.
    pub scratch: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            bytes: u64,
            region: *mut ThRegion,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Null, or by input slot: the bytes of that region in host memory, at any alignment, or a null
    /// pointer if the host does not know them. Read it only if `size` reaches this far.
    pub host_copies: *const *const c_void,
}

/// The launches of a graph, which have all run once already. Valid until the call that it was
/// passed to returns.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ThSteps {
    /// The size of this record.
    pub size: u32,
    /// Zero.
    pub reserved: u32,
    /// How many steps there are.
    pub count: u64,
    /// The first argument of `launch`.
    pub context: *mut c_void,
    /// Calls the plugin's own `launch` for one step, on this thread, with the operands and scratch
    /// that it had before.
    pub launch: Option<
        unsafe extern "C" fn(context: *mut c_void, step: u64, error: *mut ThError) -> ThStatus,
    >,
}

/// The `size` of a record of this release.
pub const fn record_size<T>() -> u32 {
    size_of::<T>() as u32
}
