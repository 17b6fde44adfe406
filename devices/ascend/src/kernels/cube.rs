//! What the products on the cube unit have in common.

use super::Operands;
use crate::sequence::Planner;
use crate::sys::DataType;
use crate::view::AscendView;

/// The values of `cubeMathType`. The second lets `f32` inputs be rounded to HF32.
pub(super) const KEEP_DTYPE: i8 = 0;
const ALLOW_HF32: i8 = 1;

/// `x [.., depth]` with the leading axes merged.
pub(super) fn rows_of(planner: &mut Planner, x: AscendView, depth: usize) -> AscendView {
    if x.rank() == 2 { x } else { planner.reshape(x, &[x.elements() / depth, depth]) }
}

pub(super) fn cube_math_type(operands: Operands<'_>, x: AscendView) -> i8 {
    let is_allowed = operands.is_reduced() && x.dtype == DataType::F32;
    if is_allowed { ALLOW_HF32 } else { KEEP_DTYPE }
}
