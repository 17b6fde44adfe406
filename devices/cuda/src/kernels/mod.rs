//! Plans each operation: which kernels run, on what grid and with what parameters.

mod attention;
mod convolution;
mod copy;
mod elementwise;
mod gradients;
mod index;
mod matmul;
mod norm;
mod quantized;
mod random;
mod reduce;
mod rope;
mod scan;
mod scatter_add;
mod sort;

use std::sync::Arc;

use tensorhal_hal::{Activation, Offer, Op, OpDesc, Real, Result};

use crate::decline::{Planning, Stop};
use crate::parameters::ActivationFunction;
use crate::sequence::{Limits, Planner};
use crate::stream::CudaStream;
use norm::NormKind;
pub(crate) use quantized::strip_packing;

const UNKNOWN: Stop = Stop::Declined("it has no kernel for this");

pub(crate) fn prepare(desc: &OpDesc, stream: &Arc<CudaStream>, limits: Limits) -> Result<Offer> {
    let mut planner = Planner::new(desc, stream.bind()?, limits);
    match plan(&mut planner) {
        Ok(()) => Ok(Offer::Kernel(Box::new(planner.finish(stream.clone())))),
        Err(Stop::Declined(reason)) => Ok(Offer::Declined(reason.to_owned())),
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn plan(planner: &mut Planner<'_>) -> Planning {
    if planner.desc.operands().any(|operand| operand.quantization().is_some()) {
        return quantized::plan(planner);
    }
    match *planner.desc.op() {
        Op::Copy => copy::copy(planner),
        Op::Fill { value, .. } => copy::fill(planner, value.get()),
        Op::Arange => copy::arange(planner),
        Op::Select => copy::select(planner),
        Op::Gather { axis, .. } => index::gather(planner, axis),
        Op::GatherElements { axis, .. } => index::gather_elements(planner, axis),
        Op::Scatter { axis, .. } => index::scatter(planner, axis),
        Op::Unary(function) => elementwise::unary(planner, function),
        Op::Binary(function) => elementwise::binary(planner, function),
        Op::Activation(activation) | Op::GatedActivation(activation) => {
            let x = planner.input(0)?;
            let up = planner.optional(1)?;
            let y = planner.output(0)?;
            elementwise::activate(planner, function_of(activation)?, &x, [None, up.as_ref()], &y)
        }
        Op::ResidualAdd { ranks, .. } => elementwise::residual_add(planner, ranks),
        Op::Rope { interleaved, .. } => rope::rope(planner, interleaved),
        Op::RandomUniform => random::uniform(planner),
        Op::RandomKeep(p) => random::keep(planner, p),
        Op::Dropout(p) => random::dropout(planner, p),
        Op::Reduce { reduction, axis, .. } => reduce::reduce(planner, reduction, axis),
        Op::Softmax { axis, .. } => reduce::softmax(planner, axis),
        Op::LayerNorm { eps, .. } => norm::norm(planner, eps.get(), NormKind::Layer),
        Op::RmsNorm { eps, .. } => norm::norm(planner, eps.get(), NormKind::Rms),
        Op::Matmul { transpose_b, .. } => matmul::matmul(planner, transpose_b),
        Op::Linear { activation, .. } => matmul::linear(planner, function_of(activation)?),
        Op::Attention { scale, causal, dropout, window, soft_cap, .. } => {
            let limits = attention::ScoreLimits { window, soft_cap: soft_cap.map(Real::get) };
            attention::attention(planner, scale.get(), causal, dropout, limits)
        }
        Op::PagedAttention { scale, window, soft_cap, .. } => {
            let limits = attention::ScoreLimits { window, soft_cap: soft_cap.map(Real::get) };
            attention::paged_attention(planner, scale.get(), limits)
        }
        Op::RopeAndCache { interleaved, .. } => rope::rope_and_cache(planner, interleaved),
        Op::Math(function) => elementwise::math(planner, function),
        Op::Convolution { sweeps, groups, .. } => convolution::convolution(planner, sweeps, groups),
        Op::Sort { axis, descending, .. } => sort::sort(planner, axis, descending),
        Op::CumulativeSum { axis, .. } => scan::cumulative_sum(planner, axis),
        Op::ScatterAdd { axis, .. } => scatter_add::scatter_add(planner, axis),
        Op::ActivationGradient(activation) => {
            gradients::activation(planner, function_of(activation)?)
        }
        Op::LayerNormGradient { eps, .. } => gradients::norm(planner, eps.get(), NormKind::Layer),
        Op::RmsNormGradient { eps, .. } => gradients::norm(planner, eps.get(), NormKind::Rms),
        Op::CrossEntropy => gradients::cross_entropy(planner),
        _ => Err(UNKNOWN),
    }
}

fn function_of(activation: Activation) -> Planning<ActivationFunction> {
    Ok(match activation {
        Activation::None => ActivationFunction::None,
        Activation::Relu => ActivationFunction::Relu,
        Activation::Gelu => ActivationFunction::Gelu,
        Activation::GeluTanh => ActivationFunction::GeluTanh,
        Activation::Silu => ActivationFunction::Silu,
        Activation::Tanh => ActivationFunction::Tanh,
        _ => return Err(UNKNOWN),
    })
}
