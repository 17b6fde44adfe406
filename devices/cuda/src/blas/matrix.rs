//! A stack of matrices in the library's column-major terms, in which a row-major matrix is its own
//! transpose. So `y = a · b` is computed as `yᵀ = bᵀ · aᵀ`.

use crate::layout::{Axis, CudaView, Place};
use crate::parameters::Element;

#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(super) place: Place,
    pub(super) element: Element,
    alignment: usize,
    pub(super) count: i32,
    pub(super) stride: i64,
    /// The length of a contiguous line (a row or a column), the number of lines, and the leading
    /// dimension.
    pub(super) line: i32,
    pub(super) lines: i32,
    pub(super) leading: i32,
    is_row_major: bool,
}

impl Matrix {
    /// `None` unless either the rows or the columns are contiguous and do not overlap.
    pub(crate) fn new(view: &CudaView, stack: Axis, [down, across]: [Axis; 2]) -> Option<Self> {
        let with_lines = |line: Axis, lines: Axis, is_row_major| {
            let leading = if lines.size == 1 { line.size } else { lines.stride };
            ((line.size == 1 || line.stride == 1) && leading >= line.size).then_some(())?;
            Some(Self {
                place: view.place(),
                element: view.element,
                alignment: view.alignment(),
                // Some of its kernels put the stack on a grid axis that ends at 65,535.
                count: u16::try_from(stack.size).ok()?.into(),
                stride: stack.stride as i64,
                line: line.size.try_into().ok()?,
                lines: lines.size.try_into().ok()?,
                leading: leading.try_into().ok()?,
                is_row_major,
            })
        };
        with_lines(across, down, true).or_else(|| with_lines(down, across, false))
    }

    pub(crate) fn is_row_major(&self) -> bool {
        self.is_row_major
    }

    /// What every matrix of the stack is aligned to, in bytes.
    pub(super) fn common_alignment(&self) -> u32 {
        let strides = (self.stride as usize | self.leading as usize) * self.element.bytes();
        1 << (self.alignment | strides).trailing_zeros()
    }
}
