//! `x · weight`, as a backward pass needs it, for a weight that CANN cannot take that way round
//! into `f32`: its quantised product wants groups along the summed axis, and its NZ one rounds.
//! Bands of the weight's columns are turned into plain floats, so that the whole of it is never
//! held twice.

use std::ops::Range;

use tensorhal_hal::DType;

use super::Operands;
use super::copy::Nz;
use super::cube::{cube_math_type, rows_of};
use super::packed_weight::PackedWeight;
use super::weight_only::{fill_columns, on_normalized_rows};
use crate::fast_paths::FastPath;
use crate::operators::Matmul;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::{AscendView, Buffer};

/// With this many, one band and the temporaries of decoding it take about as much memory as the
/// whole weight does in four bits.
const BANDS: usize = 8;
/// A band is whole tiles of the cube unit, and so whole blocks and strips too.
const TILE_COLUMNS: usize = 256;

#[derive(Clone, Copy)]
enum Weight {
    Blocks(PackedWeight),
    Nz(Nz),
    /// Of 16 bits, on a release that would round their product.
    Nd(AscendView),
}

impl Weight {
    fn band(self, planner: &mut Planner, columns: Range<usize>, dtype: DataType) -> AscendView {
        match self {
            Self::Blocks(weight) => weight.columns(planner, columns).decoded(planner, dtype),
            Self::Nz(weight) => weight.read_columns(planner, columns, dtype),
            Self::Nd(weight) => planner.cast(weight.sliced(1, columns), dtype),
        }
    }
}

/// The product in `f32`, or `None` if it needs no bands.
pub(super) fn product(
    planner: &mut Planner,
    operands: Operands<'_>,
) -> Result<Option<AscendView>, Reason> {
    let x = operands.input(0)?;
    let desc = operands.input_desc(1)?;
    let &[depth, width] = desc.shape() else { return Ok(None) };
    let is_quantized = operands.is_quantized(1);
    if !is_quantized && operands.output(0)?.dtype != DataType::F32 {
        return Ok(None);
    }
    // As in the forward pass, reduced precision multiplies by blocks in `f16`.
    let is_narrowed = is_quantized && operands.is_reduced() && x.dtype != DataType::F16;
    let factors = if is_narrowed { DType::F16 } else { desc.dtype() };
    let is_unrounded = factors != DType::F32
        && depth.min(width) > 1
        && planner.try_fast_path(FastPath::UnroundedProduct(factors));
    let nz = Nz::of(Buffer::Input(1), desc)?;
    let weight = if is_quantized {
        Weight::Blocks(PackedWeight::of(planner, operands, 1)?)
    } else if let Some(weight) = nz {
        Weight::Nz(weight)
    } else if is_unrounded || factors == DType::F32 {
        return Ok(None);
    } else {
        Weight::Nd(operands.input(1)?)
    };

    let in_bands = |planner: &mut Planner, this: AscendView| {
        let y = planner.temporary(DataType::F32, &[this.shape[0], width]);
        let step = width.div_ceil(BANDS).next_multiple_of(TILE_COLUMNS);
        let cube_math_type = cube_math_type(operands, this);
        for columns in (0..width).step_by(step).map(|first| first..width.min(first + step)) {
            fill_columns(planner, y.sliced(1, columns.clone()), |planner, out| {
                let mat2 = weight.band(planner, columns, this.dtype);
                planner.push(Matmul { this, mat2, out, cube_math_type });
            });
        }
        y
    };
    let x = rows_of(planner, x, depth);
    let x = if is_unrounded && !is_narrowed { x } else { planner.widen(x) };
    Ok(Some(match is_unrounded && is_narrowed {
        true => on_normalized_rows(planner, x, in_bands),
        false => in_bands(planner, x),
    }))
}
