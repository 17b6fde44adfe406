//! Plans each operation. Most of these modules add methods to [`Planner`].

mod attention;
mod banded;
mod convolution;
mod copy;
mod cube;
mod elementwise;
mod gated;
mod index;
mod math;
mod matmul;
mod norm;
mod packed_weight;
mod reduce;
mod rope;
mod sort;
mod weight_only;

use std::sync::Arc;

use tensorhal_hal::{Activation, Format, Op, OpDesc, Precision, Reduction, TensorDesc};

use crate::fast_paths::AllowedPaths;
use crate::sequence::{OperatorSequence, Planner, Precondition, Resources};
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::{AscendView, Buffer};
use attention::inference::{self, Pages};

/// The sequence for a valid descriptor, or why there is none.
pub(crate) fn plan(
    desc: &OpDesc,
    resources: &Arc<Resources>,
    paths: AllowedPaths,
) -> Result<OperatorSequence, Reason> {
    let mut general = Planner::new(paths);
    let mut short = Planner::new(paths);
    let general = add_steps(&mut general, desc).and_then(|()| general.finish(desc, resources));
    let short = add_shortcut(&mut short, desc).and_then(|precondition| {
        short.finish(desc, resources).ok().map(|sequence| (sequence, precondition))
    });
    match (short, general) {
        (Some((short, precondition)), Ok(general)) => {
            Ok(short.with_alternative(precondition, general))
        }
        // Reading lengths back costs less than the decomposition would.
        (Some((short, Precondition::HasHostCopy(_))), Err(_)) => Ok(short),
        (_, general) => general,
    }
}

/// Adds a shorter sequence that only some launches can use, and gives its precondition.
fn add_shortcut(planner: &mut Planner, desc: &OpDesc) -> Option<Precondition> {
    let operands = Operands(desc);
    match *desc.op() {
        Op::GatedActivation(Activation::Silu) if operands.is_reduced() => {
            gated::swiglu(planner, operands).ok()
        }
        Op::Attention { scale, causal, window, soft_cap: None, .. } => {
            inference::with_lengths(planner, operands, scale.get(), causal, window).ok()
        }
        Op::PagedAttention { scale, window, soft_cap: None, .. } => {
            inference::paged(planner, operands, scale.get(), window, Pages::InPlace).ok()
        }
        _ => None,
    }
}

fn add_steps(planner: &mut Planner, desc: &OpDesc) -> Result<(), Reason> {
    let operands = Operands(desc);
    let result = match *desc.op() {
        Op::Copy if operands.is_quantized(0) => return packed_weight::decode(planner, operands),
        Op::Gather { axis, .. } if operands.is_quantized(0) => {
            packed_weight::gather(planner, operands, axis)?
        }
        Op::Matmul { transpose_b: true, .. } if operands.is_quantized(1) => {
            weight_only::product(planner, operands, None, Activation::None)?
        }
        Op::Linear { activation, .. } if operands.is_quantized(1) => {
            weight_only::product(planner, operands, operands.optional(2)?, activation)?
        }
        Op::Copy => return copy::copy(planner, operands),
        Op::Fill { value, .. } => return copy::fill(planner, operands, value.get()),
        Op::Scatter { axis, .. } => return index::scatter(planner, operands, axis),
        Op::ScatterAdd { axis, .. } => return index::scatter_add(planner, operands, axis),
        Op::LayerNorm { eps, .. } => return norm::layer_norm(planner, operands, eps.get()),
        Op::RmsNorm { eps, .. } => return norm::rms_norm(planner, operands, eps.get()),
        Op::Rope { interleaved, .. } => return rope::rope(planner, operands, interleaved),
        Op::RopeAndCache { interleaved, .. } => {
            return rope::rope_and_cache(planner, operands, interleaved);
        }
        Op::Attention { scale, causal, dropout, window, soft_cap: None, .. } => {
            return attention::attention(planner, operands, scale.get(), causal, dropout, window);
        }
        Op::PagedAttention { scale, window, soft_cap: None, .. } => {
            return inference::paged(planner, operands, scale.get(), window, Pages::Gathered)
                .map(drop);
        }
        Op::Attention { .. } | Op::PagedAttention { .. } => {
            return Err("CANN's attention takes only calls without a soft cap".into());
        }
        Op::Sort { axis, descending, .. } => {
            return sort::sort(planner, operands, axis, descending);
        }
        Op::Arange => {
            let output = operands.output(0)?;
            planner.computed_range(output.dtype, output.elements(), 1)
        }
        Op::Unary(function) => planner.unary(function, operands.input(0)?)?,
        Op::Activation(activation) => planner.activation(activation, operands.input(0)?)?,
        Op::GatedActivation(activation) => gated::gated(planner, operands, activation)?,
        Op::Binary(function) => planner.binary(function, operands.input(0)?, operands.input(1)?)?,
        Op::Math(function) => math::math(planner, operands, function)?,
        Op::Select => planner.select(operands.input(0)?, operands.input(1)?, operands.input(2)?),
        Op::Reduce { reduction: Reduction::ArgMax, axis, .. } => {
            planner.argmax(operands.input(0)?, operands.input_desc(0)?.dtype(), axis)
        }
        Op::Reduce { reduction, axis, .. } => {
            planner.reduce(reduction, operands.input(0)?, axis)?
        }
        Op::CumulativeSum { axis, .. } => planner.cumulative_sum(operands.input(0)?, axis),
        Op::Softmax { axis, .. } => planner.softmax(operands.input(0)?, axis),
        Op::GatherElements { axis, .. } => {
            planner.gather_elements(operands.input(0)?, axis, operands.input(1)?)
        }
        Op::Gather { axis, .. } => planner.gather(operands.input(0)?, axis, operands.input(1)?),
        Op::Matmul { transpose_b, .. } => matmul::matmul(planner, operands, transpose_b)?,
        Op::Linear { activation, .. } => matmul::linear(planner, operands, activation)?,
        Op::Convolution { sweeps, groups, .. } => {
            convolution::convolution(planner, operands, sweeps, groups)?
        }
        Op::RandomUniform | Op::RandomKeep(_) | Op::Dropout(_) => {
            return Err("CANN cannot reproduce our Philox stream".into());
        }
        _ => return Err(no_operator()),
    };
    planner.write_output(result, operands.output(0)?);
    Ok(())
}

fn no_operator() -> Reason {
    "CANN has no operator for it".into()
}

/// A descriptor's operands as views. One that is not ND is declined, so that the runtime converts
/// it and counts that.
#[derive(Clone, Copy)]
struct Operands<'a>(&'a OpDesc);

impl<'a> Operands<'a> {
    fn input_desc(self, slot: usize) -> Result<&'a TensorDesc, Reason> {
        self.0.input(slot).ok_or_else(|| format!("input {slot} is missing").into())
    }

    fn has_input(self, slot: usize) -> bool {
        self.0.input(slot).is_some()
    }

    fn is_reduced(self) -> bool {
        self.0.precision() == Precision::Reduced
    }

    /// The type for an operator that may round a 16-bit `x` on the way to its result.
    fn working_dtype(self, x: AscendView) -> DataType {
        if self.is_reduced() { x.dtype } else { DataType::F32 }
    }

    fn is_quantized(self, slot: usize) -> bool {
        self.0.input(slot).is_some_and(|desc| desc.quantization().is_some())
    }

    fn input(self, slot: usize) -> Result<AscendView, Reason> {
        strided(Buffer::Input(slot), self.input_desc(slot)?)
    }

    fn optional(self, slot: usize) -> Result<Option<AscendView>, Reason> {
        self.0.input(slot).map(|_| self.input(slot)).transpose()
    }

    fn output(self, slot: usize) -> Result<AscendView, Reason> {
        strided(Buffer::Output(slot), &self.0.outputs()[slot])
    }
}

fn strided(buffer: Buffer, desc: &TensorDesc) -> Result<AscendView, Reason> {
    let view = as_if_contiguous(buffer, desc)?;
    match desc.strides() {
        // An axis of size 1 may have any stride, and CANN gets the one that it expects.
        Some(_) if desc.is_contiguous() => Ok(view),
        Some(strides) => Ok(AscendView { strides: strides.into(), ..view }),
        None if desc.format() == Format::Nz => Err("CANN takes NZ only as a 16-bit weight".into()),
        None => Err(format!("an operand is {}", desc.format()).into()),
    }
}

fn as_if_contiguous(buffer: Buffer, desc: &TensorDesc) -> Result<AscendView, Reason> {
    let dtype = DataType::of(desc.dtype()).ok_or_else(|| format!("it has no {}", desc.dtype()))?;
    Ok(AscendView::new(buffer, dtype, desc.shape()))
}
