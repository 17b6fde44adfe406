//! Products by a quantised weight. CANN's takes `f16` rows, as our scales are `f16`, and rounds its
//! result to `f16`.

use tensorhal_hal::Activation;

use super::Operands;
use super::cube::{KEEP_DTYPE, rows_of};
use super::packed_weight::PackedWeight;
use crate::arguments::Quants;
use crate::operators::{Abs, Matmul, WeightQuantBatchMatmulV2};
use crate::quantized::GROUP;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

/// The limit on K and on N.
const LONGEST_AXIS: usize = 65_535;
/// The most rows in a piece of a weight that has too many.
const PIECE_ROWS: usize = LONGEST_AXIS / Quants::ALIGNMENT * Quants::ALIGNMENT;

/// `activation(x · weightᵀ + bias)`, of a linear layer or a matrix product.
pub(super) fn product(
    planner: &mut Planner,
    operands: Operands<'_>,
    bias: Option<AscendView>,
    activation: Activation,
) -> Result<AscendView, Reason> {
    let weight = PackedWeight::of(planner, operands, 1)?;
    let x = operands.input(0)?;
    let [_, depth] = weight.sizes();
    let is_reduced = operands.is_reduced();
    if depth > LONGEST_AXIS {
        return Err(format!("CANN takes quantised rows of at most {LONGEST_AXIS} values").into());
    }
    if x.dtype != DataType::F16 && !is_reduced {
        return Err("CANN multiplies by blocks only in f16; use f16, or reduced precision".into());
    }
    let x = rows_of(planner, x, depth);
    if operands.output(0)?.dtype == DataType::F16 && activation == Activation::None {
        return Ok(in_f16(planner, x, weight, bias));
    }
    let x = planner.widen(x);
    let mut sum = match is_reduced {
        true => on_normalized_rows(planner, x, |planner, normalized| {
            in_f16(planner, normalized, weight, None)
        }),
        false => in_f32_bands(planner, x, weight),
    };
    if let Some(bias) = bias {
        let bias = planner.widen(bias);
        sum = planner.add(sum, bias);
    }
    planner.activation(activation, sum)
}

fn in_f16(
    planner: &mut Planner,
    x: AscendView,
    weight: PackedWeight,
    bias: Option<AscendView>,
) -> AscendView {
    let x = planner.contiguous(x);
    let bias = bias.map(|bias| planner.contiguous(bias));
    let [width, depth] = weight.sizes();
    // A group must be shorter than a row, so a row of one block is scaled as a channel.
    let antiquant_group_size = if depth == GROUP { 0 } else { GROUP as i32 };
    let operator = |piece: PackedWeight, bias, y| WeightQuantBatchMatmulV2 {
        x,
        weight: Quants { is_transposed: true, ..piece.quants },
        antiquant_scale: piece.scales.transposed(0, 1),
        antiquant_offset: None,
        quant_scale: None,
        quant_offset: None,
        bias,
        antiquant_group_size,
        y,
    };
    let y = planner.temporary(DataType::F16, &[x.shape[0], width]);
    if width <= LONGEST_AXIS {
        planner.push(operator(weight, bias, y));
        return y;
    }
    for (rows, piece) in weight.pieces(width.div_ceil(PIECE_ROWS)) {
        let bias = bias.map(|bias| bias.sliced(0, rows.clone()));
        fill_columns(planner, y.sliced(1, rows), |planner, out| {
            planner.push(operator(piece, bias, out))
        });
    }
    y
}

/// The product of `f32` rows, which `multiply` gets in `f16`. Each is divided by its largest
/// magnitude first, so that neither it nor its sums leave the range of `f16` because it is large or
/// small.
pub(super) fn on_normalized_rows(
    planner: &mut Planner,
    x: AscendView,
    multiply: impl FnOnce(&mut Planner, AscendView) -> AscendView,
) -> AscendView {
    let magnitudes = planner.map(x, |this, out| Abs { this, out });
    let maxima = planner.max(magnitudes, 1);
    // This keeps a row of zeros from being divided by zero.
    let tiny = planner.constant(DataType::F32, f32::MIN_POSITIVE.into());
    let maxima = planner.add(maxima, tiny);
    let normalized = planner.div(x, maxima);
    let normalized = planner.cast(normalized, DataType::F16);
    let sums = multiply(planner, normalized);
    let sums = planner.widen(sums);
    planner.mul(sums, maxima)
}

/// The unrounded product of `f32` rows, by one decoded band of the weight after another.
fn in_f32_bands(planner: &mut Planner, this: AscendView, weight: PackedWeight) -> AscendView {
    let y = planner.temporary(DataType::F32, &[this.shape[0], weight.sizes()[0]]);
    for (rows, band) in weight.bands() {
        fill_columns(planner, y.sliced(1, rows), |planner, out| {
            let mat2 = band.decoded(planner, DataType::F32).transposed(0, 1);
            planner.push(Matmul { this, mat2, out, cube_math_type: KEEP_DTYPE });
        });
    }
    y
}

/// A product writes only a contiguous result, which some `columns` of a wider one are not.
pub(super) fn fill_columns(
    planner: &mut Planner,
    columns: AscendView,
    multiply: impl FnOnce(&mut Planner, AscendView),
) {
    planner.with_scoped_temporaries(|planner| {
        let product = planner.temporary(columns.dtype, &columns.shape);
        multiply(planner, product);
        planner.copy(columns, product);
    });
}
