//! What a shader is told about its dispatch. `shaders/include/call.glsl` has the same structs, and
//! says what each field means.

use bytemuck::{Pod, Zeroable};
use tensorhal_hal::MAX_RANK;

pub(crate) const MAX_OPERANDS: usize = 10;
const MAX_OPTIONS: usize = 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Operand {
    pub(crate) address: u64,
    pub(crate) element: u32,
    pub(crate) is_wide: u32,
    pub(crate) column_stride: u32,
    pub(crate) strip_shift: u32,
    pub(crate) strip_stride: u32,
    pub(crate) row_stride: u32,
    pub(crate) outer_strides: [u32; MAX_RANK],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Parameters {
    pub(crate) operands: [Operand; MAX_OPERANDS],
    pub(crate) outer_sizes: [u32; MAX_RANK],
    pub(crate) outer_rank: u32,
    pub(crate) row_count: u32,
    pub(crate) width: u32,
    pub(crate) padding: u32,
    /// The shader's own `Options`, field by field.
    pub(crate) options: [u32; MAX_OPTIONS],
}

// No card asks for a uniform buffer's offset to be aligned to more.
const _: () = assert!(size_of::<Parameters>().is_multiple_of(256));
