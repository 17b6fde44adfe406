//! Layer and RMS norms. At full precision they run in `f32`, because CANN rounds a 16-bit sum
//! before normalising it.

use super::Operands;
use crate::arguments::Integers;
use crate::operators::{AddLayerNorm, AddRmsNorm, LayerNorm, RmsNorm};
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

/// The only epsilon that `aclnnAddLayerNorm` is documented to take.
const FIXED_EPSILON: f64 = 1e-5;

/// The operands in the type that the norm runs in, with the leading axes merged.
struct Inputs {
    x: AscendView,
    gamma: AscendView,
    beta: Option<AscendView>,
    bias: Option<AscendView>,
    residual: Option<AscendView>,
}

impl Inputs {
    fn new(planner: &mut Planner, operands: Operands<'_>) -> Result<Self, Reason> {
        let x = operands.input(0)?;
        let gamma = operands.input(1)?;
        let matrix = [x.elements() / gamma.elements(), gamma.elements()];
        let vector = gamma.shape;
        let dtype = operands.working_dtype(x);
        let mut prepare = |view, shape: &[usize]| {
            let cast = planner.cast(view, dtype);
            planner.reshape(cast, shape)
        };
        Ok(Self {
            x: prepare(x, &matrix),
            gamma: prepare(gamma, &vector),
            beta: operands.optional(2)?.map(|beta| prepare(beta, &vector)),
            bias: operands.optional(3)?.map(|bias| prepare(bias, &vector)),
            residual: operands.optional(4)?.map(|residual| prepare(residual, &matrix)),
        })
    }

    fn new_result(&self, planner: &mut Planner) -> AscendView {
        planner.temporary(self.x.dtype, &self.x.shape)
    }

    /// Room for a number for each row, which the operators always write.
    fn new_statistic(&self, planner: &mut Planner) -> AscendView {
        planner.temporary(DataType::F32, &self.x.shape.with(1, 1))
    }
}

pub(super) fn layer_norm(
    planner: &mut Planner,
    operands: Operands<'_>,
    eps: f64,
) -> Result<(), Reason> {
    let inputs @ Inputs { x, gamma, beta, bias, residual } = Inputs::new(planner, operands)?;
    let y = inputs.new_result(planner);
    let sum = match residual {
        Some(residual) if eps as f32 == FIXED_EPSILON as f32 => {
            let sum = inputs.new_result(planner);
            let fused = AddLayerNorm {
                x1: x,
                x2: residual,
                gamma,
                beta: beta.unwrap_or_else(|| planner.full(x.dtype, &gamma.shape, 0.0)),
                bias,
                epsilon: FIXED_EPSILON,
                additional_output: true,
                y_out: y,
                mean_out: inputs.new_statistic(planner),
                rstd_out: inputs.new_statistic(planner),
                x_out: sum,
            };
            planner.push(fused);
            sum
        }
        _ => {
            let sum =
                [bias, residual].into_iter().flatten().fold(x, |sum, term| planner.add(sum, term));
            planner.push(LayerNorm {
                input: sum,
                normalized_shape: Integers(gamma.shape.to_vec()),
                weight: gamma,
                bias: beta,
                eps,
                out: y,
                mean_out: None,
                rstd_out: None,
            });
            sum
        }
    };
    write_outputs(planner, operands, [y, sum])
}

pub(super) fn rms_norm(
    planner: &mut Planner,
    operands: Operands<'_>,
    epsilon: f64,
) -> Result<(), Reason> {
    let inputs @ Inputs { x, gamma, residual, .. } = Inputs::new(planner, operands)?;
    let y_out = inputs.new_result(planner);
    let rstd_out = inputs.new_statistic(planner);
    let sum = match residual {
        Some(x2) => planner.map(x, |x1, x_out| AddRmsNorm {
            x1,
            x2,
            gamma,
            epsilon,
            y_out,
            rstd_out,
            x_out,
        }),
        None => {
            planner.push(RmsNorm { x, gamma, epsilon, y_out, rstd_out });
            x
        }
    };
    write_outputs(planner, operands, [y_out, sum])
}

/// The sum has an output only if it was asked for.
fn write_outputs(
    planner: &mut Planner,
    operands: Operands<'_>,
    results: [AscendView; 2],
) -> Result<(), Reason> {
    for (slot, result) in results.into_iter().enumerate().take(operands.0.outputs().len()) {
        planner.write_output(result, operands.output(slot)?);
    }
    Ok(())
}
