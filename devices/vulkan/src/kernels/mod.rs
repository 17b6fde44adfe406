//! The plan for each operation: which shaders run, on what grid and with what parameters.
//!
//! No thread loops for long. That keeps every dispatch short, and Mesa's software driver silently
//! ends a thread's loops once they have gone round 65,535 times in all.

mod attention;
mod copy;
mod elementwise;
mod matmul;
mod random;
mod reduce;
mod rope;
mod rows;

use std::sync::{Arc, Mutex};

use tensorhal_hal::{Fusion, Fusions, Offer, Op, OpDesc, Probability, Result};

use crate::gpu::Gpu;
use crate::sequence::{Planner, Planning, Stop};
use crate::stream::VulkanStream;

const UNKNOWN: Stop = Stop::Declined("it has no kernel for this");

/// The runtime builds the others from primitives.
pub(crate) fn fusions() -> Fusions {
    use Fusion::*;
    let offered = [
        Attention,
        LinearEpilogue,
        Norm,
        ResidualNorm,
        ResidualAdd,
        Activation,
        GatedActivation,
        Softmax,
        Rope,
        Dropout,
        GatherElements,
        PagedAttention,
        RopeAndCache,
    ];
    offered.into_iter().fold(Fusions::none(), Fusions::with)
}

pub(crate) fn prepare(
    desc: &OpDesc,
    gpu: &Gpu,
    stream: &Arc<Mutex<VulkanStream>>,
) -> Result<Offer> {
    let mut planner = Planner::new(desc, gpu);
    match plan(&mut planner) {
        Ok(()) => Ok(Offer::Kernel(Box::new(planner.finish(stream.clone())))),
        Err(Stop::Declined(reason)) => Ok(Offer::Declined(reason.to_owned())),
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn plan(planner: &mut Planner<'_>) -> Planning {
    match *planner.desc.op() {
        Op::Copy => copy::copy(planner),
        Op::Fill { value, .. } => copy::fill(planner, value.get()),
        Op::Arange => copy::arange(planner),
        Op::Gather { axis, .. } => copy::gather(planner, axis),
        Op::GatherElements { axis, .. } => copy::gather_elements(planner, axis),
        Op::Scatter { axis, .. } => copy::scatter(planner, axis),
        Op::Unary(function) => elementwise::unary(planner, function),
        Op::Binary(function) => elementwise::binary(planner, function),
        Op::Select => elementwise::select(planner),
        Op::Activation(activation) | Op::GatedActivation(activation) => {
            elementwise::activate(planner, activation)
        }
        Op::ResidualAdd { ranks, .. } => elementwise::residual_add(planner, ranks),
        Op::RandomUniform => random::draw(planner, Probability::ZERO),
        Op::RandomKeep(p) => random::draw(planner, p),
        Op::Dropout(p) => random::dropout(planner, p),
        Op::Rope { interleaved, .. } => rope::rope(planner, interleaved),
        Op::RopeAndCache { interleaved, .. } => rope::rope_and_cache(planner, interleaved),
        Op::Reduce { reduction, axis, .. } => reduce::reduce(planner, reduction, axis),
        Op::Softmax { axis, .. } => rows::softmax(planner, axis),
        Op::LayerNorm { eps, .. } | Op::RmsNorm { eps, .. } => rows::norm(planner, eps.get()),
        Op::Matmul { transpose_b, .. } => matmul::matmul(planner, transpose_b),
        Op::Linear { activation, .. } => matmul::linear(planner, activation),
        Op::Attention { scale, causal, dropout, window, soft_cap, .. } => attention::attention(
            planner,
            attention::Scoring { scale, causal, dropout, window, soft_cap },
        ),
        Op::PagedAttention { scale, window, soft_cap, .. } => {
            attention::paged_attention(planner, scale, window, soft_cap)
        }
        _ => Err(UNKNOWN),
    }
}

/// The number by which a shader knows `value`, given the shader's list.
fn code_of<T: PartialEq>(value: T, known: &[T]) -> Planning<u32> {
    known.iter().position(|each| *each == value).map(|code| code as u32).ok_or(UNKNOWN)
}
